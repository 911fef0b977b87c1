"""Run one call. Whatever goes wrong becomes a result that the model can act on."""

from __future__ import annotations

import asyncio
import inspect
import traceback
from collections.abc import AsyncIterator
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple, cast

from ..context import RunContext
from ..core.facts import ToolFinished
from ..core.prompts import OUT_OF_TIME, UNKNOWN_OUTCOME
from ..messages import ToolCall
from ..telemetry import logs, privacy
from ..util.aio import call_off_loop
from ..util.secrets import without_secrets
from ..util.text import with_strings
from .json_schema import InvalidArguments
from .results import NeedsThread, Reading, Rendered, Unreadable, drained
from .retry import with_retries
from .tool import BaseTool, ToolError


def bind(tool: BaseTool, call: ToolCall, context: RunContext) -> partial[Any] | ToolFinished:
    """The call with its validated values, or the result of one that cannot be made."""
    try:
        return tool.bind(with_strings(call.arguments, str), context)
    except Exception as error:  # a parameter's own validator may raise anything
        return failure(call, error, context.run_id)


async def needs_approval(tool: BaseTool, bound: partial[Any]) -> bool:
    if not callable(rule := tool.requires_approval):
        return bool(rule)
    values = dict(zip(inspect.signature(bound.func).parameters, bound.args, strict=False))
    values |= bound.keywords
    wanted = inspect.signature(rule).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in wanted.values()):
        left_out = {name: None for name, each in wanted.items() if each.default is each.empty}
        values = left_out | {name: value for name, value in values.items() if name in wanted}
    return bool(await call_off_loop(rule, **values))


async def execute(
    tool: BaseTool, call: ToolCall, bound: partial[Any], seconds: float | None, run_id: str
) -> ToolFinished:
    if seconds is not None and seconds <= 0:
        return ToolFinished(call.id, OUT_OF_TIME, is_error=True)
    limit = min(filter(None, (tool.timeout, seconds)), default=None)
    timeout, reading = asyncio.timeout(limit) if limit else None, Reading()
    attempt = partial(_call, tool, bound, reading)
    try:
        async with timeout or nullcontext():
            text, images = await (with_retries(tool.retry, attempt) if tool.retry else attempt())
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        reading.is_stopped = True
        if _is_being_cancelled(error):
            raise
        if limit and timeout and timeout.expired():
            return ToolFinished(
                call.id, _timed_out(limit, tool.runs_in_thread or reading.has_begun), is_error=True
            )
        return failure(call, error, run_id)
    return ToolFinished(call.id, text, images=images)


async def _call(tool: BaseTool, bound: partial[Any], reading: Reading) -> Rendered:
    """A returned generator or cursor is the tool's own work, so it is read where the tool ran."""

    def call_and_read() -> Any:
        value = bound()
        is_async = inspect.isawaitable(value) or isinstance(value, AsyncIterator)
        return _Later(value) if is_async else reading.render(value)

    outcome = await call_off_loop(call_and_read) if tool.runs_in_thread else _Later(bound())
    if not isinstance(outcome, _Later):
        return cast(Rendered, outcome)
    value = await outcome.value if inspect.isawaitable(outcome.value) else outcome.value
    if isinstance(value, AsyncIterator):
        value = await drained(value)
    try:
        return Reading(on_loop=True).render(value)
    except NeedsThread:
        return cast(Rendered, await call_off_loop(reading.render, value))


class _Later(NamedTuple):
    """A value that only the event loop can finish."""

    value: Any


def _is_being_cancelled(error: BaseException) -> bool:
    """A tool may also raise CancelledError of its own, from a task that it awaited."""
    task = asyncio.current_task()
    return isinstance(error, asyncio.CancelledError) and bool(task and task.cancelling())


def _timed_out(limit: float, in_thread: bool) -> str:
    after = f"it timed out after {limit:.3g} seconds"
    if in_thread:
        return UNKNOWN_OUTCOME.format(why=f"{after} and may still be running")
    return f"Error: {after}, and was stopped part way."


def failure(call: ToolCall, error: BaseException, run_id: str) -> ToolFinished:
    while isinstance(error, ExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    is_invalid = isinstance(error, InvalidArguments)
    if is_invalid:
        problem = f"invalid arguments. {error}"
    elif isinstance(error, ToolError):
        problem = str(error)
    elif isinstance(error, Unreadable):
        problem = f"the call ran, but its result cannot be shown: {error}."
        logs.log(
            "warning", "tool_result_unreadable", run_id=run_id, tool=call.name, problem=str(error)
        )
    else:
        problem = f"{type(error).__name__}: {error}"
        _log_bug(call, error, run_id)
    return ToolFinished(call.id, without_secrets(f"Error: {problem}"), True, invalid=is_invalid)


def _log_bug(call: ToolCall, error: BaseException, run_id: str) -> None:
    """The error's own text may quote arguments, so it is logged only where text is captured."""
    if not logs.is_on("warning"):
        return
    if privacy.level() == "all":
        lines = traceback.format_exception(error)
    else:
        lines = [*traceback.format_tb(error.__traceback__), type(error).__name__]
    shown = privacy.cleaned(without_secrets("".join(lines)))
    logs.log(
        "warning",
        "tool_raised",
        run_id=run_id,
        tool=call.name,
        error=type(error).__name__,
        traceback=shown,
    )
