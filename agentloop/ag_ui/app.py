"""The ASGI app.

A thread is a stored conversation, whose id names the agent, the user and the thread. Every route
reaches runs only through that conversation, so no request can name another user's.
"""

from __future__ import annotations

import logging
import secrets
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from typing import Any, get_args
from urllib.parse import quote

from ag_ui import core as ag
from pydantic_core import to_json, to_jsonable_python
from sse_starlette import EventSourceResponse
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ..agent import Agent
from ..conversation import Conversation
from ..errors import AgentError, BudgetExhausted, ConfigError, check_positive
from ..messages import Image
from ..result import Result
from ..run.runnable import DepsT
from ..run.stream import RunStream
from ..util.aio import call_off_loop
from .inputs import Approvals, Said, body_of, decisions_of, prompt_of
from .stored import as_shown, interrupts_of, words_of
from .translate import Translator

_LONGEST_THREAD_ID = 200
_log = logging.getLogger("agentloop.ag_ui")


def conversation_id(agent: str, user: str, thread_id: str) -> str:
    """The conversation that holds one of a user's threads with the agent of that name."""
    return f"{quote(agent, safe='')}/{quote(user, safe='')}/{thread_id}"


def create_app(
    agent: Agent[Any, DepsT],
    *,
    user: Callable[[Request], str | Awaitable[str | None] | None],
    deps: Callable[[Request], DepsT | Awaitable[DepsT]] | None = None,
    approvals: Approvals = "decide",
    max_request_bytes: int = 8 * 2**20,
) -> Starlette:
    """An app to mount in FastAPI or Starlette, or to serve by itself.

    Args:
        user: Says who has made a request. None refuses it.
        deps: Gives the `deps` for a request's run.
        approvals: Whether users may approve their own calls, also "edit" the arguments, or do
            "none" of that. They may always deny a call.
    """
    check_positive("max_request_bytes", max_request_bytes, whole=True)
    if approvals not in get_args(Approvals):
        raise ConfigError(f"approvals is one of {', '.join(get_args(Approvals))}.")
    if not callable(user) or not (callable(deps) or deps is None):
        raise ConfigError("user and deps are functions of the request.")
    if agent.config().who_needs_deps() and not deps:
        raise ConfigError("This agent has a deps_type, so pass deps= a function of the request.")
    server = _Server(agent, user, deps, approvals, max_request_bytes)
    return Starlette(
        routes=[
            Route("/", server.run, methods=["POST"]),
            Route("/threads/{thread:path}", server.read, methods=["GET"]),
            Route("/threads/{thread:path}/messages", server.steer, methods=["POST"]),
        ]
    )


class _Server:
    def __init__(
        self,
        agent: Agent[Any, Any],
        user: Callable[..., Any],
        deps: Callable[..., Any] | None,
        approvals: Approvals,
        most_bytes: int,
    ) -> None:
        self._agent, self._user, self._deps = agent, user, deps
        self._approvals, self._most_bytes = approvals, most_bytes
        self._streams: dict[str, list[RunStream[Any]]] = {}  # by conversation, the oldest first

    async def run(self, request: Request) -> Response:
        user = await self._user_of(request)
        asked = await body_of(request, ag.RunAgentInput, self._most_bytes)
        conversation, prompt = self._conversation(user, asked.thread_id), prompt_of(asked)
        deps = await call_off_loop(self._deps, request) if self._deps else None
        latest = await call_off_loop(lambda: conversation.latest) if asked.resume else None
        if latest and _repeats(prompt, latest):
            prompt = []
        if asked.resume and not (prompt and _moves_on(asked.resume, latest)):
            if not latest:
                raise HTTPException(409, "This thread has no run to resume.")
            run_id = latest.run_id
            stream = self._resumed(run_id, asked.resume, prompt, deps)
        elif prompt:
            run_id = secrets.token_hex(8)
            stream = conversation.stream(prompt, deps=deps, user_id=user, run_id=run_id)
        else:
            raise HTTPException(422, "The last message must be the user's, and say something.")
        frames = self._frames(conversation.id, stream, asked, Translator(run_id, asked.messages))

        async def stop() -> None:
            await frames.aclose()  # where the client has left, this stops the run

        return EventSourceResponse(frames, sep="\n", background=BackgroundTask(stop))

    async def read(self, request: Request) -> Response:
        conversation = self._conversation(
            await self._user_of(request), request.path_params["thread"]
        )

        def thread() -> bytes:
            latest = conversation.latest
            messages = list(as_shown(conversation.messages, latest))
            found = {"messages": messages, "interrupts": interrupts_of(latest)}
            return to_json(found, by_alias=True)

        headers = {"Cache-Control": "no-store"}
        return Response(await call_off_loop(thread), 200, headers, "application/json")

    async def steer(self, request: Request) -> Response:
        conversation = self._conversation(
            await self._user_of(request), request.path_params["thread"]
        )
        said = await body_of(request, Said, self._most_bytes)
        for stream in self._streams.get(conversation.id, ()):
            with suppress(ConfigError):
                stream.send(said.text)
                return Response(status_code=202)
        raise HTTPException(409, "No run is under way in this thread. Start one.")

    def _resumed(
        self, run_id: str, entries: list[ag.ResumeEntry], prompt: list[str | Image], deps: Any
    ) -> RunStream[Any]:
        decisions = decisions_of(entries, run_id, self._approvals)
        stream = self._agent.resume_stream(run_id, deps=deps, **decisions)
        for said in prompt:
            if isinstance(said, Image):
                raise HTTPException(422, "Send an image by itself, after the approval.")
            stream.send(said)
        return stream

    async def _user_of(self, request: Request) -> str:
        if not (user := await call_off_loop(self._user, request)):
            raise HTTPException(401)
        if not isinstance(user, str):
            raise ConfigError(f"The user function returns an id as text, not a {type(user)}.")
        return user

    def _conversation(self, user: str, thread_id: str) -> Conversation[Any, Any]:
        if not (0 < len(thread_id) <= _LONGEST_THREAD_ID and thread_id.isprintable()):
            raise HTTPException(422, f"A thread's id is 1 to {_LONGEST_THREAD_ID} characters.")
        return self._agent.conversation(conversation_id(self._agent.name, user, thread_id))

    async def _frames(
        self, key: str, stream: RunStream[Any], asked: ag.RunAgentInput, translator: Translator
    ) -> AsyncGenerator[str]:
        self._streams.setdefault(key, []).append(stream)
        try:
            async with aclosing(_told(stream, asked, translator)) as events:
                async for event in events:
                    yield event.model_dump_json(by_alias=True)
        finally:
            self._streams[key].remove(stream)
            if not self._streams[key]:
                del self._streams[key]


async def _told(
    stream: RunStream[Any], asked: ag.RunAgentInput, translator: Translator
) -> AsyncGenerator[ag.BaseEvent]:
    yield ag.RunStartedEvent(thread_id=asked.thread_id, run_id=asked.run_id)
    ending: ag.BaseEvent
    try:
        async with stream:
            async for event in stream:
                for each in translator.events_for(event):
                    yield each
        ending = _finished(stream.result, asked)
    except AgentError as error:
        ending = _failed(error)
    for each in (*translator.end_step(), ending):
        yield each


def _finished(result: Result[Any], asked: ag.RunAgentInput) -> ag.RunFinishedEvent:
    waiting = interrupts_of(result)
    return ag.RunFinishedEvent(
        thread_id=asked.thread_id,
        run_id=asked.run_id,
        result=to_jsonable_python(result.output, fallback=str),
        outcome=ag.RunFinishedInterruptOutcome(interrupts=waiting)
        if waiting
        else ag.RunFinishedSuccessOutcome(),
    )


def _failed(error: AgentError) -> ag.RunErrorEvent:
    """An error's words are for the developer, and may name servers and files."""
    if error.result and error.result.status == "paused":
        return ag.RunErrorEvent(code="approval", message=str(error))
    _log.error("A run failed: %s", error)
    if isinstance(error, BudgetExhausted):
        return ag.RunErrorEvent(
            code="budget", message="The run reached a limit, and is unfinished."
        )
    return ag.RunErrorEvent(code="failed", message="The run failed.")


def _repeats(prompt: list[str | Image], latest: Result[Any]) -> bool:
    """Whether the last message that came with a decision is one that the run already has."""
    text = "\n".join(part for part in prompt if isinstance(part, str)).strip()
    said = [each for each in latest.messages if each.role == "user" and not each.is_error]
    return bool(said) and words_of(said[-1]) == text


def _moves_on(entries: list[ag.ResumeEntry], latest: Result[Any] | None) -> bool:
    """A client must answer each interrupt before it may say something new."""
    is_over = not latest or latest.status in ("completed", "wrapped_up")
    return is_over or all(entry.status == "cancelled" for entry in entries)
