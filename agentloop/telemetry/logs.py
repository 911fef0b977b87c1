"""structlog events, silent until the application configures structlog or `logging`."""

import logging
import sys
from contextlib import suppress
from typing import Any, Literal

Level = Literal["debug", "info", "warning"]
_LEVELS = {"debug": logging.DEBUG, "info": logging.INFO, "warning": logging.WARNING}
_standard = logging.getLogger("agentloop")


def is_on(level: Level) -> bool:
    return _structlog_is_configured() or (
        _standard.isEnabledFor(_LEVELS[level]) and _standard.hasHandlers()
    )


def log(level: Level, event: str, **fields: Any) -> None:
    if not is_on(level):
        return
    import structlog
    from opentelemetry import trace

    if (span := trace.get_current_span().get_span_context()).is_valid:
        fields |= {"trace_id": f"{span.trace_id:032x}", "span_id": f"{span.span_id:016x}"}
    if structlog.is_configured():
        logger = structlog.get_logger("agentloop")
    else:
        render = structlog.processors.KeyValueRenderer(key_order=["event"])
        logger = structlog.wrap_logger(_standard, [structlog.contextvars.merge_contextvars, render])
    with suppress(Exception):  # a broken log must not stop a run
        getattr(logger, level)(event, **{k: v for k, v in fields.items() if v is not None})


def _structlog_is_configured() -> bool:
    # Another thread may be half way through importing it.
    return bool(getattr(sys.modules.get("structlog"), "is_configured", bool)())
