"""One timed operation: a span while the application traces, and a duration while it measures."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast

from ..util.secrets import without_secrets
from . import metrics, privacy
from .providers import meter_provider, once_for_each_provider, tracer_provider

if TYPE_CHECKING:
    from opentelemetry.trace import Span, Tracer


def tracer() -> Tracer | None:
    return None if (provider := tracer_provider()) is None else _tracer_of(provider)


@once_for_each_provider
def _tracer_of(provider: Any) -> Any:
    return provider.get_tracer("agentloop")


def context_of(traceparent: str) -> Any:
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    return TraceContextTextMapPropagator().extract({"traceparent": traceparent})


def current_traceparent() -> str:
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    carrier: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(carrier)
    return carrier.get("traceparent", "")


@contextmanager
def under(traceparent: str) -> Iterator[None]:
    """Make a span of another process the parent of those that start here."""
    from opentelemetry import context

    token = context.attach(context_of(traceparent) if traceparent else context.get_current())
    try:
        yield
    finally:
        context.detach(token)


def reserved_traceparent(name: str) -> str:
    """The ids of a span that another process will end. It is never exported from here."""
    from opentelemetry import trace

    active = tracer()
    assert active
    with trace.use_span(active.start_span(name), end_on_exit=False):
        return current_traceparent()


class Past(NamedTuple):
    """An operation that is reported only once it is over."""

    began: float
    traceparent: str = ""
    """The ids that its children were given as their parent's."""


def _giving_the_ids_of(traceparent: str, active: Any) -> Any:
    """The API has no way to choose a span's ids, but each of the SDK's tracers has a generator."""
    _, trace_id, span_id, _ = traceparent.split("-")
    twin = copy(getattr(active, "tracer", active))  # Logfire's wraps one of the SDK's
    twin.id_generator = SimpleNamespace(
        generate_trace_id=lambda: int(trace_id, 16),
        generate_span_id=lambda: int(span_id, 16),
        is_trace_id_random=lambda: False,
    )
    return twin


class Operation:
    """Enter and leave it in one coroutine. Its span is the current one in between."""

    span: Span | None = None
    """None unless it is being recorded."""
    error: str | None = None

    def __init__(
        self,
        name: str,
        subject: str,
        labels: dict[str, Any],
        earlier: str = "",
        past: Past | None = None,
    ) -> None:
        self._name, self._subject, self._earlier, self._past = name, subject, earlier, past
        self.labels = {"gen_ai.operation.name": name, **labels}
        self._opened: tuple[Span, Any] | None = None

    def __enter__(self) -> Self:
        self.started = int(self._past.began * 1e9) if self._past else time.time_ns()
        if active := tracer():
            from opentelemetry import context, trace

            if self._past and self._past.traceparent:
                active = cast("Tracer", _giving_the_ids_of(self._past.traceparent, active))
            # A resumed run links to its first part, and joins its trace unless it is in another.
            earlier = context_of(self._earlier) if self._earlier else None
            links = (
                [trace.Link(trace.get_current_span(earlier).get_span_context())] if earlier else []
            )
            span = active.start_span(
                f"{self._name} {self._subject}",
                None if trace.get_current_span().get_span_context().is_valid else earlier,
                trace.SpanKind.CLIENT if self._name == "chat" else trace.SpanKind.INTERNAL,
                self.labels,
                links,
                self.started,
            )
            self._opened = span, context.attach(trace.set_span_in_context(span))
            self.span = span if span.is_recording() else None
        return self

    def set(self, attributes: dict[str, Any]) -> None:
        if self.span:
            self.span.set_attributes({k: v for k, v in attributes.items() if v not in (None, "")})

    def fail(self, kind: str, message: str = "") -> None:
        self.error = kind
        if self.span:
            from opentelemetry.trace import StatusCode

            said = privacy.cleaned(message, 2000) if privacy.level() == "all" else None
            self.span.set_attribute("error.type", kind)
            self.span.set_status(StatusCode.ERROR, said)

    def __exit__(self, kind: type[BaseException] | None, error: object, _: object) -> None:
        if kind:
            self.fail(kind.__name__, without_secrets(str(error)))
        if self._opened:
            from opentelemetry import context

            context.detach(self._opened[1])
            self._opened[0].end()
        if meter_provider():
            name = "client.operation" if self._name == "chat" else self._name
            labels = self.labels | ({"error.type": self.error} if self.error else {})
            metrics.record(f"gen_ai.{name}.duration", (time.time_ns() - self.started) / 1e9, labels)
