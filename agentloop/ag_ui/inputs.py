"""What is taken from a client: its newest message, and its decisions. All else is ignored."""

from __future__ import annotations

from typing import Any, Literal, TypeVar

from ag_ui import core as ag
from pydantic import BaseModel, Field, StrictBool, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request

from ..messages import Image

Body = TypeVar("Body", bound=BaseModel)
Approvals = Literal["decide", "edit", "none"]
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


class Decision(BaseModel):
    approved: StrictBool
    reason: str | None = None
    arguments: dict[str, Any] | None = Field(None, alias="editedArgs")


class Said(BaseModel):
    text: str = Field(pattern=r"\S")


async def body_of(request: Request, kind: type[Body], most_bytes: int) -> Body:
    # Another site's page cannot send this type without the browser asking first.
    if (
        request.headers.get("content-type", "").partition(";")[0].strip().lower()
        != "application/json"
    ):
        raise HTTPException(415, "Send application/json.")
    data = bytearray()
    async for chunk in request.stream():
        if len(data) + len(chunk) > most_bytes:
            raise HTTPException(413, f"A request may have at most {most_bytes:,} bytes.")
        data += chunk
    try:
        return kind.model_validate_json(data)
    except ValidationError as error:
        raise _invalid(error) from None


def prompt_of(asked: ag.RunAgentInput) -> list[str | Image]:
    """Empty unless the last message is the user's."""
    last = asked.messages[-1] if asked.messages else None
    if not isinstance(last, ag.UserMessage):
        return []
    parts = [last.content] if isinstance(last.content, str) else map(_part, last.content)
    return [part for part in parts if isinstance(part, Image) or part.strip()]


def _part(part: object) -> str | Image:
    match part:
        case ag.TextPart(text=text):
            return str(text)
        # Not by URL, which the model's server would fetch from wherever it pointed.
        case ag.ImagePart(source=ag.DataSource(value=data, mime_type=kind)) if kind in _IMAGE_TYPES:
            return Image(f"data:{kind};base64,{data}")
    raise HTTPException(422, "A message holds text, and PNG, JPEG, GIF or WebP images as data.")


def decisions_of(entries: list[ag.ResumeEntry], run_id: str, allowed: Approvals) -> dict[str, Any]:
    """As the options of a resume."""
    approve, deny = dict[str, Any](), dict[str, str]()
    for entry in entries:
        of_run, _, call_id = entry.interrupt_id.partition(":")
        if of_run != run_id:
            raise HTTPException(409, "That interrupt is not open in this thread.")
        decision = _decision(entry)
        if not decision.approved:
            deny[call_id] = decision.reason or ""
        elif allowed == "none" or (decision.arguments is not None and allowed != "edit"):
            raise HTTPException(403, "This application does not let its users do that to a call.")
        else:
            approve[call_id] = True if decision.arguments is None else decision.arguments
    return {"approve": approve, "deny": deny}


def _decision(entry: ag.ResumeEntry) -> Decision:
    try:
        return Decision.model_validate(
            {"approved": False} if entry.status == "cancelled" else entry.payload
        )
    except ValidationError as error:
        raise _invalid(error) from None


def _invalid(error: ValidationError) -> HTTPException:
    first = error.errors(include_input=False)[0]
    return HTTPException(422, f"{'.'.join(map(str, first['loc'])) or 'body'}: {first['msg']}"[:500])
