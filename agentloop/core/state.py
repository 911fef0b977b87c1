"""One agent's state, and the only code that changes it.

The state is a fold over the agent's facts, and nothing else goes into it. Whatever took judgement
is stored in a fact, so that an old journal folds the same under a release that would judge anew.

An agent is always in one of these phases. `decide` tells them apart in this order:

    phase      known by          left by
    ended      `ended`           Resumed, to the phase that it was in
    asking     `in_flight`       Replied, to judging
    judging    `reply`           Accepted, to calling or answered; Recovered or Compacted, to ready
    calling    `calls.open`      the last ToolFinished, to ready; Checked, to answered or ready
    answered   `answer`          Checked with an objection, to ready; Ended
    ready      none of these     Requested, to asking

`Heard` and `HandedOff` come between steps, and lead from answered or ready to ready.

A step runs from ready to the next Accepted, and may take several attempts. `turn` holds what those
have produced and been told, and starts afresh with each step. `stop_reason` cuts across the phases:
once it is set, the next step is the last.
"""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, get_args

from ..messages import NO_USAGE, ROUTINE, Cause, Message, Reasoning, Recovery, ToolCall
from ..request import ModelInfo, Reply, Trial
from ..thinking import Repetition
from ..util.text import clip, leaves
from . import facts, prompts
from .budget.limits import Budget, budget_of
from .pace import Pace, pace_after
from .spec import FINAL_RESULT, LOAD_TOOLS
from .step import Calls, Step, Turn
from .window.call_ids import unused_id
from .window.outgoing import Context
from .window.shrink import marked

# For a `Recovered` with no `trace_length`. These figures are part of the journal's format.
_FORMAT_1_REPETITION = Repetition(echo=2400, rounds=3, memory=32_768)
_TOOL_NAME = re.compile(r"[\w-]+")
_PADDING = re.compile(r"\A(?:\s*\n| (?! ))")  # but not the indentation of code


class State:
    def __init__(self, started: facts.Started, at: float, earlier: Sequence[Message] = ()) -> None:
        """`earlier` is the history that a stored conversation's earlier turns hold."""
        self.started = started
        self.agent, self.effort = started.agent, started.effort  # until a hand-off
        self.budget = budget_of(started.budget)

        # What has been said.
        self.messages = [*earlier, *started.messages]
        self.prompt_at = len(self.messages) - 1
        self.context = Context.of(self.messages, self.prompt_at)  # as they go out
        self.unheard: list[Message] = []  # sent by the user while the agent worked
        self.steps: list[Step] = []
        self.traces: list[str] = []
        self.recoveries: list[Recovery] = []
        self._older_recoveries = 0
        self._call_ids = {call.id for message in started.messages for call in message.tool_calls}

        # What has been spent, sub-agents included.
        self.usage = NO_USAGE
        self.elapsed = 0.0
        self.started_at = self.resumed_at = at
        self.clock = at  # when `elapsed` was last brought up to date

        # The phase.
        self.turn = Turn()
        self.request: facts.Requested | None = None
        self.in_flight = False
        self.reply: Reply | None = None
        self.prompt_dropped = False  # the server counted too few tokens for `reply`'s prompt
        self.calls = Calls()
        self.answer: str | dict[str, Any] | None = None
        self.answer_checked = False
        self._output: str | None = None
        self.stop_reason: Cause | None = None
        self.ended: facts.Ended | None = None

        # What has been learned of the model in use.
        self.model = 0  # its place among the fallbacks
        self.model_info: ModelInfo | None = None
        self.pace: Pace | None = None
        self.max_tokens: int | None = None  # raised by a recovery
        self.window: int | None = None  # inferred, where the server does not say
        self.repeated_prompt: Reply | None = None  # the last trial that could have been cached
        self.thinks_nothing = False  # it has been left to think, and never has

        # How the work is going.
        self.forced = started.tool_choice  # "auto" once a forced call has been made
        self.objections: list[str] = []
        self.failed_checks = 0
        self.owes_work = started.owes_work  # or a check has failed since the last step
        self.tools_asked_for: set[str] = set()
        self.stale_steps = 0  # in a row, with no call or result that was new
        self._seen_calls: set[int] = set()
        self.printed_calls = 0
        self.steps_missed = 0  # in a row, whose trials came to calls and none was kept
        self.handed_at = 0  # how many steps had been taken at the last hand-off

        for message in self.messages:
            self._note_tools_asked_for(message)

    def apply(self, fact: facts.Fact) -> None:
        match fact:
            case facts.Requested():
                self.request = fact
                self.in_flight = True
                self.turn.back_off = None
                self._older_recoveries = len(self.recoveries)
            case facts.Replied():
                self._take_reply(fact)
            case facts.Accepted():
                self._accept(fact)
            case facts.ToolStarted():
                self.calls.start(fact)
            case facts.ToolFinished():
                self._finish_call(fact)
            case facts.Ended():
                self.ended = fact
            case facts.Recovered():
                self._recover(fact)
            case facts.Compacted():
                self._compact(fact)
            case facts.Chosen():
                self.turn.choose(fact)
            case facts.Held():
                self.calls.hold(fact)
            case facts.Decided():
                self.calls.decide(fact)
            case facts.Checked():
                self._check(fact)
            case _:
                self._change_course(fact)

    def _change_course(self, fact: facts.Fact) -> None:
        match fact:
            case facts.Resumed(budget):
                self.reopen(budget_of(budget))
            case facts.Sent(text):
                self.unheard.append(Message("user", text))
            case facts.Heard():
                self._start_afresh(self.unheard)
                self.unheard, self.stale_steps = [], 0
            case facts.HandedOff(briefing=briefing):
                told = Message("user", prompts.BRIEFING.lstrip() + briefing)
                self._start_afresh([told] if briefing else [])
                self.agent, self.effort, self.forced = fact.agent, fact.effort, fact.tool_choice
                self.handed_at, self.max_tokens, self.thinks_nothing = len(self.steps), None, False
                self._use_model(0)

    def _start_afresh(self, news: list[Message]) -> None:
        """An answer or a thought so far did not know of this."""
        for message in news:
            self._say(message)
        self.turn, self.objections, self.owes_work = self.turn.afresh(), [], False
        self.answer, self.answer_checked, self._output = None, False, None

    def reopen(self, budget: Budget) -> None:
        """Let a run that was stopped go on, with a fresh count of its recoveries."""
        ended, self.ended = self.ended, None
        self.budget = budget
        if not ended or ended.status == "paused":
            return
        if ended.status == "wrapped_up":
            self._say(Message("user", prompts.GO_ON))
            self.answer = None
            self.answer_checked = False
        if self.stop_reason and self.answer is None:
            self.stop_reason = None
            self.stale_steps = 0
            self.turn.hurried = self.turn.thought_shut = False
            # The last step may have been squeezed hard.
            self.context = Context.of(self.messages, self.prompt_at)
        if self.reply and self.reply.fault:
            self.reply = None
        self.turn.tried.clear()
        self.turn.failures = self.turn.strikes = 0
        self.turn.back_off = None
        self.objections = []
        self.failed_checks = 0
        if self.model:
            self.context.forget_counts()
        self.model = 0
        self.model_info = self.window = self.max_tokens = None

    @property
    def output(self) -> Any:
        """The answer as JSON data, after any validation."""
        return json.loads(self._output) if self._output and self.answer_checked else self.answer

    @property
    def new_recoveries(self) -> list[Recovery]:
        """Those since the last request."""
        return self.recoveries[self._older_recoveries :]

    @property
    def overshoot(self) -> dict[str, float]:
        spent = {"total_tokens": self.usage.total_tokens, "cost": self.usage.cost or 0}
        limits = {name: getattr(self.budget, name) for name in spent}
        return {n: spent[n] - limit for n, limit in limits.items() if limit and spent[n] > limit}

    def as_tool_result(self, call_id: str) -> facts.ToolFinished | None:
        """What a parent is told of this sub-agent, once it has ended for good."""
        if not self.ended or self.ended.status in ("paused", "cancelled"):
            return None
        if self.ended.status == "failed":
            made = [call for step in self.steps for call in step.message.tool_calls]
            listed = "; ".join(f"{call.name} {clip(str(call.arguments), 200)}" for call in made)
            before = f" It had already made these calls: {listed}" if made else ""
            return facts.ToolFinished(
                call_id, f"Error: it failed. {self.ended.message}{before}", True
            )
        answer = self.output
        text = answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False)
        if self.stop_reason:
            text = f"[Unfinished: it had to stop early ({self.stop_reason}).]\n{text}"
        return facts.ToolFinished(call_id, text)

    def draft(self) -> tuple[str, str]:
        """The reasoning and text of the last reply, joined to what it went on from."""
        assert self.reply and self.request
        turn, reply = self.turn, self.reply
        if not self.request.continues or reply.restarted:
            return reply.reasoning, reply.text
        if reply.recanted:
            return turn.trace + turn.text + reply.reasoning, reply.text
        return turn.trace + reply.reasoning, turn.text + reply.text

    def _say(self, message: Message) -> None:
        self.messages.append(message)
        self.context.append(message)
        self._note_tools_asked_for(message)

    def _note_tools_asked_for(self, message: Message) -> None:
        for call in message.tool_calls:
            self.tools_asked_for.add(call.name)
            if call.name == LOAD_TOOLS:
                self.tools_asked_for.update(
                    _TOOL_NAME.findall(" ".join(map(str, leaves(call.arguments))))
                )

    def _take_reply(self, fact: facts.Replied) -> None:
        request, reply = self.request, fact.reply
        assert request
        self.reply = reply
        self.in_flight = self.prompt_dropped = False
        self.model_info = fact.traits or self.model_info
        self.turn.usage += reply.usage
        self.pace = pace_after(reply, self.pace)
        if request.summary_before is not None:
            return
        if not request.trial:
            self._add_to_traces(reply, is_joined=request.continues and not reply.restarted)
        elif self.turn.tried and not (reply.fault or reply.usage.totals_estimated):
            self.repeated_prompt = reply
        if reply.fault and reply.fault.prompt_tokens:
            self.context.calibrate(request, reply.fault.prompt_tokens)
        elif (count := reply.usage.input_tokens) and not reply.usage.totals_estimated:
            self.prompt_dropped = self.context.was_dropped(request, count)
            self.context.largest_count = max(self.context.largest_count, count)
            if not self.prompt_dropped:
                self.context.calibrate(request, count)

    def _add_to_traces(self, reply: Reply, is_joined: bool) -> None:
        if reply.recanted:
            self.traces.append(self.turn.text)
        if reply.reasoning:
            self.traces.append(("" if is_joined or not self.traces else "\n\n") + reply.reasoning)

    def _follow_trials(self, remedy: str) -> None:
        self.turn.trial = next((each for each in get_args(Trial) if each == remedy), None)
        if self.reply and self.request and self.request.trial:
            self.turn.trials.note(self.request.trial, self.reply)

    def _recover(self, fact: facts.Recovered) -> None:
        turn, cause, remedy = self.turn, fact.recovery.cause, fact.recovery.remedy
        if cause in ROUTINE:
            self._follow_trials(remedy)
        else:
            self.recoveries.append(fact.recovery)
        turn.tried[cause, remedy] += 1
        self._keep(fact.keep)
        turn.trace = fact.opening or turn.trace
        if remedy == "close_thought" or (remedy == "wrap_up" and turn.trace):
            self._close_thought(fact.trace_length)
        if remedy == "wrap_up":
            self.stop_reason = cause
        if remedy == "fall_back":
            self._use_model(self.model + 1)
        if remedy == "retry" and self.reply:
            turn.failures += 1
            turn.strikes = (
                0 if self.reply.fault and self.reply.fault.is_excused else turn.strikes + 1
            )
            turn.back_off = self.reply.fault
        else:
            turn.failures = turn.strikes = 0
            turn.back_off = None
        if fact.note is not None:
            turn.note = fact.note
        self.max_tokens = fact.max_tokens or self.max_tokens
        self.window = fact.window or self.window
        self.reply = None

    def trace_kept_by(self, keep: facts.Keep) -> str:
        if keep == "nothing":
            return ""
        return self.draft()[0] if self.reply and keep != "draft" else self.turn.trace

    def _keep(self, keep: facts.Keep) -> None:
        turn = self.turn
        if self.reply and keep in ("reply", "trace"):
            turn.trace, turn.text = self.draft()
            turn.form = self.reply.form or turn.form
            turn.thought_over = bool(turn.text or self.reply.tool_calls)
            turn.ended_by_itself = self.reply.finish_reason == "stop"
        if keep == "nothing":
            turn.trace = ""
            turn.thought_over = turn.thought_shut = False
        if keep in ("nothing", "trace"):
            turn.text = ""

    def _close_thought(self, length: int | None) -> None:
        turn = self.turn
        if length is None:
            length = _FORMAT_1_REPETITION.first_round_end(turn.trace)
        turn.trace = turn.trace[:length]
        turn.hurried = True
        turn.thought_shut |= not turn.thought_over

    def _use_model(self, place: int) -> None:
        self.model = place
        self.model_info = self.window = self.pace = self.repeated_prompt = None
        self.context.forget_counts()

    def _compact(self, fact: facts.Compacted) -> None:
        self.context.compact(fact)
        self.reply = None
        if fact.spared:
            self.messages[-fact.spared] = marked(self.messages[-fact.spared], fact)
        if fact.only_reasoning:
            return  # nothing had gone wrong
        done = {"mask": "masked old results", "summary": "replaced old steps with notes"}
        detail = done.get(fact.how, "shortened long results")
        recovery = Recovery(self.stop_reason or "context_full", "compact", detail)
        if recovery not in self.new_recoveries:
            self.recoveries.append(recovery)

    def _accept(self, fact: facts.Accepted) -> None:
        reply, (trace, text) = self.reply, self.draft()
        assert reply
        text = _PADDING.sub("", text if fact.text is None else fact.text).rstrip()
        calls = tuple(self._with_unique_id(call) for call in fact.printed or reply.tool_calls)
        self.printed_calls += len(fact.printed)
        if fact.cut_by:
            self.stop_reason = self.stop_reason or fact.cut_by
            detail = "The answer was cut off, and is kept up to its last whole sentence."
            self.recoveries.append(Recovery(fact.cut_by, "wrap_up", detail, reply.usage))
        message = Message(
            "assistant", text, reasoning=self._reasoning(trace, calls, fact), tool_calls=calls
        )
        self.context.sent = len(self.context.messages)
        self._say(message)
        self.steps.append(Step(message, self.turn.usage))
        choice = self.turn.tool_choice or self.forced or "auto"
        self.calls = Calls({call.id: call.copy() for call in calls}, choice)
        self.answer = None if calls else text
        self.owes_work = False
        self._learn_from_step()
        self.turn = Turn()
        self.reply = None

    def _learn_from_step(self) -> None:
        if self.request and self.request.trial:
            self.steps_missed = 0
            return
        self.steps_missed += bool(self.turn.trials.calls_made)
        self.thinks_nothing = not self.usage.reasoning_tokens

    def _reasoning(
        self, trace: str, calls: tuple[ToolCall, ...], fact: facts.Accepted
    ) -> Reasoning | None:
        reply = self.reply
        assert reply
        if not (trace or reply.opaque or any(call.signature for call in calls)):
            return None
        opaque = None if fact.printed else reply.opaque
        return Reasoning(trace, reply.form or self.turn.form, reply.origin, opaque)

    def _with_unique_id(self, call: ToolCall) -> ToolCall:
        call_id = unused_id(call.id, self._call_ids)
        return call if call_id == call.id else replace(call, id=call_id)

    def _finish_call(self, fact: facts.ToolFinished) -> None:
        calls = self.calls
        calls.finish(fact)
        if not fact.invalid and self.forced not in (None, "none"):
            self.forced = "auto"
        if len(calls.results) < len(calls.open):
            return
        results = self.steps[-1].results = [calls.results[call_id] for call_id in calls.open]
        for result in results:
            self._say(result)
        pairs = zip(calls.open.values(), results, strict=True)
        seen = {hash((c.name, str(c.arguments), r.content, r.images)) for c, r in pairs}
        self.stale_steps = self.stale_steps + 1 if seen <= self._seen_calls else 0
        self._seen_calls |= seen
        if any(call.name != FINAL_RESULT for call in calls.open.values()):
            self.objections = []
        self.calls = Calls()

    def _check(self, fact: facts.Checked) -> None:
        objection, self._output = fact.objection, fact.output
        unanswered = (c for c in self.calls.open.values() if c.id not in self.calls.results)
        if call := next(unanswered, None):
            self.answer = call.arguments
            self._finish_call(facts.ToolFinished(call.id, objection or "Done.", bool(objection)))
        elif objection:
            # In a stored conversation it is marked, so that no front end shows it as the user's.
            self._say(Message("user", objection, is_error=bool(self.started.turn)))
        self.answer_checked = not objection
        self.failed_checks += fact.check_failed
        if objection:
            self.answer, self.owes_work = None, fact.check_failed
            self.objections.append(objection)
            cause: Cause = "check_failed" if fact.check_failed else "invalid_answer"
            spent = self.steps[-1].usage
            self.recoveries.append(
                Recovery(cause, "ask_again", objection, spent, spent.total_tokens)
            )
        elif fact.check_failed:
            self.stop_reason = self.stop_reason or "check_failed"
            self.recoveries.append(Recovery("check_failed", "wrap_up", "The work is not done."))
