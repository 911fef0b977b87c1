"""One line to turn tracing on."""

from __future__ import annotations

import atexit
import os
import threading
import time
from collections.abc import Callable
from importlib import import_module
from typing import Any

from ..errors import ConfigError
from ..util.extras import needs_extra
from . import spans
from .privacy import Capture, policy
from .providers import meter_provider

_FLUSH_SECONDS = 3
_PROTOCOLS = {"http/protobuf": ("http", "otlp"), "grpc": ("grpc", "otlp-grpc")}  # package, extra
_lock = threading.Lock()


def instrument(capture: Capture = "all", *, redact: Callable[[str], str] | None = None) -> None:
    """Record text in spans and logs, and export them if the application does not already.

    With no provider set, spans and metrics go by OTLP to where the standard `OTEL_*` variables
    say, if they name an endpoint. A later call replaces `capture` and `redact`.

    Args:
        capture: "all", only "reasoning", or "none".
        redact: Applied to every text before it is recorded.
    """
    if capture not in ("all", "reasoning", "none"):
        raise ConfigError(f"capture must be 'all', 'reasoning' or 'none', not {capture!r}.")
    if redact is not None and not callable(redact):
        raise ConfigError("redact must be a function from text to text.")
    with _lock:
        policy.capture, policy.redact = capture, redact
        if spans.tracer():
            return
        providers = [_export_traces()] if _is_wanted("TRACES") else []
        if _is_wanted("METRICS") and not meter_provider():
            providers.append(_export_metrics())
        _flush_at_exit(providers)


def _setting(signal: str, name: str) -> str | None:
    specific = os.environ.get(f"OTEL_EXPORTER_OTLP_{signal}_{name}")
    return specific or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}")


def _is_wanted(signal: str) -> bool:
    exporter = os.environ.get(f"OTEL_{signal}_EXPORTER", "")
    return "otlp" in exporter or bool(_setting(signal, "ENDPOINT") and not exporter)


def _exporters(signal: str, module: str) -> Any:
    protocol = (_setting(signal, "PROTOCOL") or "http/protobuf").strip().lower()
    if protocol not in _PROTOCOLS:
        raise ConfigError(
            f"instrument() exports by http/protobuf or grpc, not {protocol}. Choose one of those, "
            "or set your own TracerProvider first."
        )
    package, extra = _PROTOCOLS[protocol]
    with needs_extra(extra):
        return import_module(f"opentelemetry.exporter.otlp.proto.{package}.{module}")


def _resource() -> Any:
    from opentelemetry.sdk.resources import Resource

    found = Resource.create()
    unnamed = str(found.attributes.get("service.name")).startswith("unknown_service")
    return Resource.create({"service.name": "agentloop"}) if unnamed else found


def _export_traces() -> Any:
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    exporter = _exporters("TRACES", "trace_exporter").OTLPSpanExporter()
    provider = TracerProvider(resource=_resource(), shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    return provider


def _export_metrics() -> Any:
    from opentelemetry.metrics import set_meter_provider
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

    exporter = _exporters("METRICS", "metric_exporter").OTLPMetricExporter()
    reader = PeriodicExportingMetricReader(exporter)
    provider = MeterProvider([reader], _resource(), shutdown_on_exit=False)
    set_meter_provider(provider)
    return provider


def _flush_at_exit(providers: list[Any]) -> None:
    """Send what is left, but do not let a dead collector hold up the exit."""
    exiting = threading.Event()

    def shut_down(provider: Any) -> None:
        exiting.wait()
        provider.shutdown()

    def wait_briefly() -> None:
        exiting.set()
        deadline = time.monotonic() + _FLUSH_SECONDS
        for thread in threads:
            thread.join(max(deadline - time.monotonic(), 0))

    # They start now, because some Python versions start no thread during exit.
    threads = [threading.Thread(target=shut_down, args=[each], daemon=True) for each in providers]
    for thread in threads:
        thread.start()
    atexit.register(wait_briefly)
