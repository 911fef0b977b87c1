"""What text may leave the process, and in what state."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from ..util.secrets import without_keys
from ..util.text import clip, encodable

Capture = Literal["all", "reasoning", "none"]
LONGEST_TEXT = 32_768
LONGEST_TRACE = 300_000  # a whole default thinking allowance
_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


@dataclass
class _Policy:
    capture: Capture | None = None
    redact: Callable[[str], str] | None = None


policy = _Policy()


def level() -> Capture:
    variable = os.environ.get(_VARIABLE, "").strip().upper()
    if variable in ("NO_CONTENT", "FALSE"):
        return "none"
    return policy.capture or ("all" if variable in ("SPAN_ONLY", "SPAN_AND_EVENT") else "none")


def cleaned(value: Any, limit: int = LONGEST_TEXT) -> Any:
    """JSON data with every string redacted, and only then shortened, so no secret is cut in two."""
    if isinstance(value, dict):
        return {cleaned(key): cleaned(item, limit) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [cleaned(item, limit) for item in value]
    if not isinstance(value, str):
        is_plain = not policy.redact or value is None or cleaned(str(value)) == str(value)
        return value if is_plain else cleaned(str(value))
    text = without_keys(value)
    try:
        return encodable(clip(policy.redact(text) if policy.redact else text, limit))
    except Exception:  # a broken redactor must neither leak the text nor fail the run
        return "[redaction failed]"
