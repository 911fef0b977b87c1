"""One request over the network, watched as it streams. Faults come back as data."""

from __future__ import annotations

import asyncio
import errno
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from time import monotonic
from typing import TYPE_CHECKING, NamedTuple

from propcache import cached_property

from ..core.pace import TELLING_TOKENS, Pace, time_reserve
from ..messages import Usage
from ..request import Fault, Listener, Reply
from ..thinking import Stop, ThinkingPolicy, WatcherFailed
from ..util.secrets import without_secrets
from ..util.text import with_strings
from .apis.encoder import Outgoing
from .apis.reader import Reader
from .apis.sse import BadReply
from .http.base import Refused, Transport, Unreachable
from .link import Link
from .throttle import Throttle, Ticket

if TYPE_CHECKING:
    from .server_errors import DialectChange, Refusal

_GRACE_AFTER_THE_END = 2.0
_BAD_INPUT = (200, 400, 413, 415, 422, 451)
_TOO_FAST = (429, 503, 529)
_AWAY = (*_TOO_FAST, 502, 504)
_FILTERED = re.compile("filter|sensitive|safety|refusal|recitation|prohibited|blocklist")
_BROKEN = re.compile("error|insufficient|abort|cancel|repetition|malformed|timeout")


class AttemptSettings(NamedTuple):
    """What an attempt needs to know of its model."""

    base_url: str
    origin: str
    key_source: str
    timeout: float
    first_output_timeout: float
    throttle: Throttle
    is_patient: bool
    """Whether to wait for a server that has answered before, and is now away or closed."""
    has_answered: Callable[[], bool]
    priced: Callable[[Usage], Usage]
    note_key: Callable[[], object]
    """Tells the scrubber of a key that a user's client may only just have fetched."""


class _Alarm:
    """A timeout that is cheap to push back, as a stream does with every chunk."""

    def __init__(self, timeout: asyncio.Timeout) -> None:
        self._loop, self._timeout = asyncio.get_running_loop(), timeout
        self._timer: asyncio.TimerHandle | None = None
        self._rings_at = math.inf

    def move(self, deadline: float) -> None:
        self._deadline = deadline
        if deadline < self._rings_at:
            self.stop()
            # Set this soon, it serves every deadline of a quick reply.
            self._set(min(deadline, self._loop.time() + _GRACE_AFTER_THE_END))

    def _set(self, moment: float) -> None:
        self._rings_at, self._timer = moment, self._loop.call_at(moment, self._ring)

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _ring(self) -> None:
        now = self._loop.time()
        if now >= self._deadline:
            self._timeout.reschedule(now)
        else:
            self._set(min(self._deadline, now + 3600))


class Attempt:
    def __init__(
        self,
        settings: AttemptSettings,
        sent: Outgoing,
        listener: Listener | None,
        policy: ThinkingPolicy | None = None,
    ) -> None:
        self._settings, self.sent = settings, sent
        self._listener, self._policy = listener, policy
        self._url = f"{settings.base_url}/{sent.api.path}"
        self._sent_at = monotonic()
        self._clock = asyncio.get_running_loop().time
        now, request = self._clock(), sent.request
        self._end = now + (math.inf if request.seconds is None else request.seconds)
        answer_by = request.seconds_to_answer
        self._answer_by = self._end if answer_by is None else now + answer_by
        self._stop: Stop | None = None
        self._out_of_time = False
        self._ticket: Ticket | None = None
        self._dispatched = False
        self.dialect_change: DialectChange = {}

    @cached_property
    def _reader(self) -> Reader:
        """Made only when needed, because thousands of attempts may be waiting for a first byte."""
        sent = self.sent
        return sent.api.reader(
            sent.request, sent.dialect, sent.tools, sent.calls_as_text, self._sent_at, self._policy
        )

    @property
    def rendered_prompt(self) -> str | None:
        return self._reader.rendered_prompt

    async def run(self, link: Link, body: bytes) -> Reply:
        http, fault = link.http, None
        if self._end <= self._clock():  # a hook has used it all
            self._out_of_time = True
            return self._reply(None)
        try:
            async with asyncio.timeout(None) as timeout:
                alarm = _Alarm(timeout)
                try:
                    alarm.move(self._answer_by)  # a wait in our own queue is no silent server
                    async with link.slots, http.room():
                        self._ticket = await self._settings.throttle.wait(link.line)
                        if self._listener:
                            await self._listener.sending()
                        first_output_by = self._clock() + self._settings.first_output_timeout
                        alarm.move(min(self._answer_by, first_output_by))
                        await self._exchange(http, body, alarm)
                finally:
                    alarm.stop()
        except Refused as refused:
            return self._refused(refused.status, refused.body, refused.headers)
        except BadReply as bad:
            fault = Fault("fatal" if bad.lasting else "transient", f"{self._url} sent {bad}.")
        except http.errors as error:
            if not self._reader.complete:
                fault = self._timed_out() if timeout.expired() else self._disconnected(error)
        except (asyncio.CancelledError, WatcherFailed):
            if self._listener:
                stopped = Fault("transient", "The run was stopped during a request.", 0)
                self._listener.interrupted(self._reply(stopped))
            raise
        reply = self._conclude(fault)
        if self._listener and (deltas := self._reader.last_deltas(reply)):
            await self._listener.on_deltas(deltas)
        return reply

    async def _exchange(self, http: Transport, body: bytes, alarm: _Alarm) -> None:
        self._dispatched = True
        response = await http.post(self.sent.api.path, body, self.sent.dialect.keep_alive)
        reader, listener, silence = self._reader, self._listener, self._settings.timeout
        try:
            async for data in response.aiter_bytes():
                before = reader.pieces
                deltas = reader.feed(data)
                if reader.pieces > before:
                    self._settings.throttle.admitted()
                if stop := reader.check_thinking():
                    deltas += reader.new_deltas()
                if deltas and listener:
                    alarm.move(math.inf)  # a slow reader is not a silent server
                    await listener.on_deltas(deltas)
                if reader.frames.done:
                    alarm.move(self._clock() + _GRACE_AFTER_THE_END)
                elif reader.pieces > before or deltas:
                    alarm.move(self._deadline(silence))
                if reader.error and not reader.complete:
                    return
                if stop:
                    self._stop = stop
                    return
        finally:
            await response.aclose()
        if reader.frames.done:
            return
        alarm.move(math.inf)
        deltas = reader.feed(None)
        if reader.pieces:
            self._settings.throttle.admitted()
        if deltas and listener:
            await listener.on_deltas(deltas)

    def _deadline(self, silence: float) -> float:
        if self._reader.answering:
            return min(self._end, self._clock() + silence)
        if silence < math.inf and (limit := self.sent.request.time_limit):
            self._follow_pace(limit)
        return min(self._answer_by, self._clock() + silence)

    def _follow_pace(self, limit: float) -> None:
        """Stop the thought when the time left is just enough for an answer at this speed."""
        reader = self._reader
        if reader.first_output is not None and reader.output_tokens >= TELLING_TOKENS:
            writing = monotonic() - self._sent_at - reader.first_output
            pace = Pace(reader.first_output, writing / reader.output_tokens)
            self._answer_by = self._end - time_reserve(limit, pace)

    def _timed_out(self) -> Fault | None:
        if self._deadline(math.inf) <= self._clock() + 0.01:
            self._out_of_time = True
            return None
        name = "timeout" if self._reader.pieces else "first_output_timeout"
        waited = getattr(self._settings, name)
        return Fault("transient", f"{self._url} was silent for {waited:g} s (Model's {name}).")

    def _disconnected(self, error: Exception) -> Fault:
        if not isinstance(error, Unreachable):
            why = " ".join(without_secrets(str(error)).split())[:200].rstrip(".")
            broke = f"The connection to {self._url} broke before the reply ended"
            return Fault("transient", f"{broke} ({why or type(error).__name__}).")
        self._dispatched = False
        if getattr(error.__cause__, "errno", None) == errno.EMFILE:
            advice = "Raise `ulimit -n`, or start fewer runs at once."
            return Fault("transient", f"This process has too many open files to connect. {advice}")
        # A server that has answered before may be restarting. Any other is probably not there.
        return Fault(
            "transient" if self._settings.has_answered() else "fatal",
            f"Could not connect to {self._url}: {error}. "
            "Check base_url, and that the server is up.",
            is_excused=self._may_come_back(),
        )

    def _conclude(self, fault: Fault | None) -> Reply:
        reader = self._reader
        if reader.error and reader.finish_reason != "length":
            return self._refused(200, reader.error, {})
        if fault or self._stop or self._out_of_time:
            return self._reply(fault)
        reply = self._reply(self._bad_ending())
        if reply.restarted:
            self.dialect_change = {"prefill": None}
        elif reader.rendered_prompt and self.sent.dialect.shows_prompt:
            self.dialect_change = {"prefill_checked": True}
        self.dialect_change |= self._learned_of_logprobs(reply)
        if reply.truncated and not reply.fault and (stop := reader.check_cut_thought()):
            return replace(reply, hung_up=stop.cause, hung_up_because=stop.reason)
        return reply

    def _learned_of_logprobs(self, reply: Reply) -> DialectChange:
        dialect = self.sent.dialect
        were_asked_for = self.sent.request.trial and dialect.auto_method == "probes"
        if not were_asked_for or reply.confidence is not None or reply.fault:
            return {}
        if reply.usage.output_tokens < 2 or reply.usage.totals_estimated:
            return {}  # too little to tell by
        return {"streams_logprobs" if dialect.streams else "gives_logprobs": False}

    def _bad_ending(self) -> Fault | None:
        reader = self._reader
        if reader.refusal or _FILTERED.search(reader.finish_reason):
            why = "".join(reader.refusal)[:500] or reader.finish_reason
            message = f"{self._url} declined to answer ({why}). Rephrase the request."
            return Fault("fatal", message, blames_the_input=True)
        if _BROKEN.search(reader.finish_reason) or not reader.complete:
            why = reader.finish_reason or "no finish reason"
            why = why if reader.frames.has_data else "it holds neither JSON nor events"
            return Fault("transient", f"The reply from {self._url} broke off ({why}).")
        return None

    def _refused(self, status: int, body: object, headers: Mapping[str, str]) -> Reply:
        from .server_errors import Refusal  # its many patterns are slow to compile

        self._settings.note_key()
        hidden = with_strings(body, without_secrets)  # before any of it is shortened
        refusal = Refusal.read(status, hidden, headers)
        if refusal.is_cut_off:
            self._reader.finish_reason = "length"
            return self._reply(None)
        self._dispatched = bool(self._reader.pieces or self._reader.usage or refusal.is_bad_call)
        message = f"{self._url} answered {refusal.status}: {refusal.message.rstrip('.')}."
        if refusal.is_bad_call:
            fault = Fault("bad_call", message)
        elif not self._reader.pieces and (change := refusal.dialect_change(self.sent)):
            self.dialect_change, fault = change, Fault("adapted", message)
        elif refusal.is_overflow:
            self.dialect_change = {"context_window": refusal.window} if refusal.window else {}
            fault = Fault("overflow", message, prompt_tokens=refusal.prompt_tokens)
        elif refusal.passes:
            fault = Fault(
                "transient", message, refusal.retry_after, is_excused=self._excuses(refusal)
            )
        else:
            is_the_input = refusal.status in _BAD_INPUT and not refusal.is_out_of_money
            message = f"{message} {self._advice(refusal)}"
            fault = Fault("fatal", message, blames_the_input=is_the_input)
        return self._reply(fault)

    def _excuses(self, refusal: Refusal) -> bool:
        throttle = self._settings.throttle
        if refusal.status in _TOO_FAST and self._ticket:
            throttle.refused(self._ticket)
            if throttle.has_admitted_since(self._sent_at - self.sent.request.waited):
                return True
        return refusal.status in _AWAY and self._may_come_back()

    def _may_come_back(self) -> bool:
        return self._settings.is_patient and self._settings.throttle.may_come_back()

    def _advice(self, refusal: Refusal) -> str:
        if refusal.is_out_of_money:
            return "The account is out of credit or quota, which no retry mends."
        if refusal.status in (401, 403):
            return f"Check the API key ({self._settings.key_source})."
        if refusal.status < 400:
            return "Redirects are not followed. Give the final address as base_url."
        if refusal.status in (404, 405) or "model" in refusal.text:
            return "Check the model's name (`agentloop models` lists them) and base_url."
        return "Run `agentloop doctor` to see what this server accepts."

    def _reply(self, fault: Fault | None) -> Reply:
        reply, stop = self._reader.reply(self._settings.origin), self._stop
        usage = self._settings.priced(reply.usage if self._dispatched else Usage())
        if not (fault or stop or self._out_of_time or usage is not reply.usage):
            return reply
        return replace(
            reply,
            usage=usage,
            fault=fault and replace(fault, message=without_secrets(fault.message)),
            hung_up=stop.cause if stop else "seconds" if self._out_of_time else None,
            hung_up_because=stop.reason if stop else "",
        )
