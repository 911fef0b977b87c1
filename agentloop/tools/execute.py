"""Run one call. Whatever goes wrong becomes a result that the model can act on."""

from __future__ import annotations

import asyncio
import inspect
from functools import partial
from typing import Any

from ..context import RunContext
from ..core.facts import ToolFinished
from ..core.prompts import OUT_OF_TIME, UNKNOWN_OUTCOME
from ..messages import ToolCall
from ..util.aio import call_off_loop, call_on_loop
from ..util.secrets import without_secrets
from .json_schema import InvalidArguments
from .results import render
from .retry import with_retries
from .tool import BaseTool, ToolError


def bind(tool: BaseTool, call: ToolCall, context: RunContext) -> partial[Any] | ToolFinished:
    """The call with its validated values, or the result of one that cannot be made."""
    try:
        return tool.bind(call.copy().arguments, context)
    except Exception as error:  # a parameter's own validator may raise anything
        return _failure(call, error)


async def needs_approval(tool: BaseTool, bound: partial[Any]) -> bool:
    if not callable(rule := tool.requires_approval):
        return bool(rule)
    values = inspect.signature(bound.func).bind(*bound.args, **bound.keywords).arguments
    wanted = inspect.signature(rule).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in wanted.values()):
        values = {name: value for name, value in values.items() if name in wanted}
    return bool(await call_off_loop(rule, **values))


async def execute(
    tool: BaseTool, call: ToolCall, bound: partial[Any], seconds: float | None
) -> ToolFinished:
    if seconds is not None and seconds <= 0:
        return ToolFinished(call.id, OUT_OF_TIME, is_error=True)
    limit = min(filter(None, (tool.timeout, seconds)), default=None)
    attempt = partial(call_off_loop if tool.runs_in_thread else call_on_loop, bound)
    timeout = asyncio.timeout(limit)
    try:
        async with timeout:
            value = await (with_retries(tool.retry, attempt) if tool.retry else attempt())
            text, images = await render(value, tool.max_characters)
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        if _is_being_cancelled(error):
            raise
        if limit and timeout.expired():
            return ToolFinished(call.id, _timed_out(tool, limit), is_error=True)
        return _failure(call, error)
    return ToolFinished(call.id, text, images=images)


def _is_being_cancelled(error: BaseException) -> bool:
    """A tool may also raise CancelledError of its own, from a task that it awaited."""
    task = asyncio.current_task()
    return isinstance(error, asyncio.CancelledError) and bool(task and task.cancelling())


def _timed_out(tool: BaseTool, limit: float) -> str:
    after = f"it timed out after {limit:.3g} seconds"
    if tool.runs_in_thread:
        return UNKNOWN_OUTCOME.format(why=f"{after} and may still be running")
    return f"Error: {after}, and was stopped part way."


def _failure(call: ToolCall, error: BaseException) -> ToolFinished:
    while isinstance(error, ExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    is_invalid = isinstance(error, InvalidArguments)
    if is_invalid:
        problem = f"invalid arguments. {error}"
    elif isinstance(error, ToolError):
        problem = str(error)
    else:
        problem = f"{type(error).__name__}: {error}"
    return ToolFinished(call.id, without_secrets(f"Error: {problem}"), True, invalid=is_invalid)
