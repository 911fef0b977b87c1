"""A run's events as AG-UI's, in which all that starts must end before its step does."""

from __future__ import annotations

import secrets
from collections.abc import Iterator, Sequence

from ag_ui import core as ag

from .. import events
from ..core.spec import FINAL_RESULT
from .stored import as_call, call_id

_Events = Iterator[ag.BaseEvent]


class Translator:
    def __init__(self, run_id: str, shown: Sequence[ag.Message]) -> None:
        self._run_id = run_id
        # The protocol can withdraw a message only by sending all the others again.
        self._shown = [each for each in shown if each.role not in ("reasoning", "activity")]
        self._step_began_at = len(self._shown)
        self._step: str | None = None
        self._steps = 0
        self._step_has_results = False
        self._thought: str | None = None
        self._text: list[str] | None = None  # the pieces of the last message, while it is open

    def events_for(self, event: events.Event) -> _Events:
        """A sub-agent shows only as its call and result."""
        match event:
            case _ if event.path:
                return
            case events.ReasoningDelta(text) if text:
                yield from self._think(text, event.agent)
            case events.TextDelta(text) if text:
                yield from self._say(text, event.agent)
            case events.ToolCalled():
                yield from self._call(event)
            case events.ToolResult():
                yield from self._result(event)
            case events.Discard():
                yield from self._end_message()
                del self._shown[self._step_began_at :]
                yield ag.MessagesSnapshotEvent(messages=[*self._shown])
            case events.Heard(text):
                yield from self.end_step()
                self._shown.append(said := ag.UserMessage(id=_new_id(), content=text))
                yield ag.TextMessageStartEvent(message_id=said.id, role="user")
                yield ag.TextMessageContentEvent(message_id=said.id, delta=text)
                yield ag.TextMessageEndEvent(message_id=said.id)
            case events.HandedOff():
                yield from self.end_step()
                yield ag.CustomEvent(name="handoff", value={"agent": event.agent})

    def end_step(self) -> _Events:
        yield from self._end_message()
        if self._step:
            yield ag.StepFinishedEvent(step_name=self._step)
        self._step, self._step_has_results = None, False

    def _be_in_a_step(self, agent: str) -> _Events:
        if self._step_has_results:
            yield from self.end_step()
        if not self._step:
            self._steps += 1
            self._step, self._step_began_at = f"{agent} {self._steps}", len(self._shown)
            yield ag.StepStartedEvent(step_name=self._step)

    def _think(self, text: str, agent: str) -> _Events:
        if not self._thought:
            yield from self._end_message()
            yield from self._be_in_a_step(agent)
            self._thought = _new_id()
            yield ag.ReasoningStartEvent(message_id=self._thought)
            yield ag.ReasoningMessageStartEvent(message_id=self._thought, role="reasoning")
        yield ag.ReasoningMessageContentEvent(message_id=self._thought, delta=text)

    def _say(self, text: str, agent: str) -> _Events:
        if self._text is None:
            yield from self._end_message()
            yield from self._be_in_a_step(agent)
            self._text = []
            self._shown.append(ag.AssistantMessage(id=_new_id()))
            yield ag.TextMessageStartEvent(message_id=self._shown[-1].id, role="assistant")
        self._text.append(text)
        yield ag.TextMessageContentEvent(message_id=self._shown[-1].id, delta=text)

    def _call(self, event: events.ToolCalled) -> _Events:
        yield from self._end_message()
        yield from self._be_in_a_step(event.agent)
        if len(self._shown) == self._step_began_at:
            self._shown.append(ag.AssistantMessage(id=_new_id()))
        message, call = self._shown[-1], as_call(self._run_id, event.call)
        assert isinstance(message, ag.AssistantMessage)
        message.tool_calls = [*(message.tool_calls or ()), call]
        yield ag.ToolCallStartEvent(
            tool_call_id=call.id, tool_call_name=call.function.name, parent_message_id=message.id
        )
        yield ag.ToolCallArgsEvent(tool_call_id=call.id, delta=call.function.arguments)
        yield ag.ToolCallEndEvent(tool_call_id=call.id)

    def _result(self, event: events.ToolResult) -> _Events:
        if event.call.name == FINAL_RESULT:  # whose call is not shown
            return
        answered = call_id(self._run_id, event.call.id)
        told = ag.ToolMessage(id=_new_id(), tool_call_id=answered, content=event.content)
        self._shown.append(told)
        self._step_has_results, self._step_began_at = True, len(self._shown)
        yield ag.ToolCallResultEvent(
            message_id=told.id, tool_call_id=answered, content=event.content, role="tool"
        )

    def _end_message(self) -> _Events:
        if self._thought:
            yield ag.ReasoningMessageEndEvent(message_id=self._thought)
            yield ag.ReasoningEndEvent(message_id=self._thought)
        if self._text is not None and isinstance(message := self._shown[-1], ag.AssistantMessage):
            message.content = "".join(self._text)
            yield ag.TextMessageEndEvent(message_id=message.id)
        self._thought = self._text = None


def _new_id() -> str:
    return secrets.token_hex(8)
