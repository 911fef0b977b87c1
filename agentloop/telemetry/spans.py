"""One timed operation: a span while the application traces, and a duration while it measures."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any, Self

from ..util.secrets import without_secrets
from . import metrics, privacy

if TYPE_CHECKING:
    from opentelemetry.trace import Span, Tracer


def tracer() -> Tracer | None:
    """An application that has a provider has imported the API, so we need not import it to look."""
    get = getattr(sys.modules.get("opentelemetry.trace"), "get_tracer_provider", None)
    found = get() if get else None
    return None if found is None or "Proxy" in type(found).__name__ else _tracer_of(found)


@cache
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


class Operation:
    """Enter and leave it in one coroutine. Its span is the current one in between."""

    span: Span | None = None
    """None unless it is being recorded."""
    error: str | None = None

    def __init__(self, name: str, subject: str, labels: dict[str, Any], earlier: str = "") -> None:
        self._name, self._subject, self._earlier = name, subject, earlier
        self.labels = {"gen_ai.operation.name": name, **labels}
        self._opened: tuple[Span, Any] | None = None

    def __enter__(self) -> Self:
        self.started = time.time_ns()
        if active := tracer():
            from opentelemetry import context, trace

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
        if metrics.provider():
            name = "client.operation" if self._name == "chat" else self._name
            labels = self.labels | ({"error.type": self.error} if self.error else {})
            metrics.record(f"gen_ai.{name}.duration", (time.time_ns() - self.started) / 1e9, labels)
