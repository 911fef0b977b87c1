"""A real model's replies, kept in a file and played back."""

from __future__ import annotations

import difflib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from ..errors import ConfigError, ModelError
from ..messages import Message
from ..models import Model
from ..models.apis.encoder import Encoder
from ..request import Listener, ModelInfo, Reply, Request, deltas_of
from ..thinking import ThinkingPolicy
from ..util.secrets import without_keys
from ..util.text import clip

_LONGEST_DIFF = 4000


@dataclass
class _Exchange:
    """One line of the file."""

    request: list[str]
    reply: Reply
    before: ModelInfo
    after: ModelInfo
    """What the attempt taught of the model decides what is asked next."""


_LINE = TypeAdapter(_Exchange)


class RecordedModel(Model):
    """Plays back the file at `path`. Given a real model to `record`, it writes that file afresh.

    Each request gets the first unplayed reply that was given to the same one, so runs may overlap.
    Any other raises `ModelError`, which shows how it differs from the nearest in the file.
    """

    def __init__(self, path: str | os.PathLike[str], *, record: Model | str | None = None) -> None:
        super().__init__("recorded", base_url="http://recorded.invalid")
        self.path = Path(path)
        self._real = Model(record) if isinstance(record, str) else record
        self._unplayed = [] if self._real else _read(self.path)
        self._known = self._real.info if self._real else self._unplayed[0].before
        self._has_written, self._unwritten = False, list[str]()
        self.name, self.price = self._known.name, self._known.price

    @property
    def info(self) -> ModelInfo:
        return self._real.info if self._real else self._known

    async def get_ready(self, need_price: bool = False) -> None:
        if self._real:
            await self._real.get_ready(need_price)
            self.price = self._real.price

    async def attempt(
        self,
        request: Request,
        listener: Listener | None = None,
        encoder: Encoder | None = None,
        policy: ThinkingPolicy | None = None,
    ) -> Reply:
        if self._real:
            before = self._real.info
            reply = await self._real.attempt(request, listener, encoder, policy)
            self._write(_Exchange(_essence(request), replace(reply, origin=""), before, self.info))
            return reply
        if listener:
            await listener.sending()
        exchange = self._take(_essence(request))
        self._known, reply = exchange.after, exchange.reply
        if listener:
            await listener.on_deltas(deltas_of(reply))
        # A fault is played back too, but not the wait that followed it.
        return replace(reply, fault=reply.fault and replace(reply.fault, wait=0, retry_after=0))

    def _write(self, exchange: _Exchange) -> None:
        self._unwritten.append(
            without_keys(_LINE.dump_json(exchange, exclude_defaults=True).decode())
        )
        if exchange.reply.fault and not self._has_written and self.path.exists():
            return  # a server that refuses everything must not cost the old recording
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a" if self._has_written else "w", encoding="utf-8") as file:
            print(*self._unwritten, sep="\n", file=file)
        self._has_written, self._unwritten = True, []

    def _take(self, asked: list[str]) -> _Exchange:
        for position, exchange in enumerate(self._unplayed):
            if exchange.request == asked:
                return self._unplayed.pop(position)
        advice = "If the change is meant, record it again with record=."
        if not self._unplayed:
            raise ModelError(f"All the replies in {self.path} have been played. {advice}")
        nearest = min(self._unplayed, key=lambda each: len(set(each.request) ^ set(asked)))
        lines = difflib.unified_diff(nearest.request, asked, "recorded", "now", n=1, lineterm="")
        difference = clip("\n".join(lines), _LONGEST_DIFF)
        raise ModelError(f"A request is not as it was in {self.path}. {advice}\n{difference}")


def _read(path: Path) -> list[_Exchange]:
    try:
        lines = path.read_text("utf-8-sig").split("\n")
        exchanges = [_LINE.validate_json(line) for line in lines if line.strip()]
    except FileNotFoundError:
        exchanges = []
    except (ValidationError, UnicodeDecodeError):
        raise ConfigError(f"{path} is not a recording in UTF-8, or is damaged.") from None
    if not exchanges:
        raise ConfigError(
            f"{path} holds no recording. Make one: RecordedModel(path, record=model)."
        )
    return exchanges


def _essence(request: Request) -> list[str]:
    """What a request says, in lines to compare. Limits are left out: they follow from estimates."""
    lines = [f"tool {t.name}: {t.description} {json.dumps(t.parameters)}" for t in request.tools]
    lines += [f"tool_choice: {request.tool_choice}", f"effort: {request.effort}"]
    lines += ["thinking: off"] * request.hurried + [f"trial: {request.trial}"] * bool(request.trial)
    lines += [line for message in request.messages for line in _lines(message)]
    if prefill := request.prefill:
        lines.append(f"prefill: {prefill.reasoning}{prefill.text}")
    return without_keys("\n".join(lines)).split("\n")


def _lines(message: Message) -> Iterator[str]:
    yield f"{message.role}: {message.content}"
    for image in message.images:
        yield f"image: {clip(image.url, 200)} ({len(image.url)} characters)"
    for call in message.tool_calls:
        yield f"call: {call.name} {json.dumps(call.arguments, ensure_ascii=False)}"
