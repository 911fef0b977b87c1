"""Check a request's body against the OpenAI SDK's own types."""

from functools import cache

from openai.types.chat import completion_create_params as chat
from openai.types.responses import response_create_params as responses
from pydantic import TypeAdapter


@cache
def _adapter(is_chat, streams):
    module, name = (chat, "Completion") if is_chat else (responses, "Response")
    return TypeAdapter(getattr(module, f"{name}CreateParams{'' if streams else 'Non'}Streaming"))


def type_fault(body):
    """Why the SDK's types refuse it, or None. A server's own extra fields are allowed."""
    try:
        _drain(_adapter("messages" in body, bool(body.get("stream"))).validate_python(body))
    except ValueError as error:
        return str(error)[:1500]
    return None


def _drain(value):
    """pydantic checks an `Iterable` only as it is read."""
    if hasattr(value, "__iter__") and not isinstance(value, str):
        for item in value.values() if isinstance(value, dict) else value:
            _drain(item)
