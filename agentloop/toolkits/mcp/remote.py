"""A server's tool as one of ours: its name, its schema and its result."""

from __future__ import annotations

import hashlib
import json
import re
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from ...context import RunContext
from ...markup.arguments import fitted
from ...messages import Image
from ...request import ToolSchema
from ...tools.json_schema import inlined
from ...tools.tool import BaseTool, ToolError

_LONGEST_NAME = 64
Caller = Callable[[str, dict[str, Any]], Awaitable[Any]]


class RemoteTool(BaseTool):
    def __init__(self, name: str, listed: Any, call: Caller, **options: Any) -> None:
        parameters = inlined(listed.input_schema)
        parameters = parameters | {
            "type": "object",
            "properties": parameters.get("properties") or {},
        }
        super().__init__(ToolSchema(name, listed.description or "", parameters), **options)
        self._call = partial(call, listed.name)

    def bind(self, arguments: dict[str, Any], context: RunContext) -> partial[Any]:
        return partial(self._run, arguments=fitted(arguments, self.spec.schema.parameters))

    async def _run(self, arguments: dict[str, Any]) -> object:
        result = await self._call(arguments)
        parts = [_content(part) for part in result.content]
        texts = [part for part in parts if isinstance(part, str)]
        has_images = len(texts) < len(parts)
        if (data := result.structured_content) is not None and not _says_it_all(texts, data):
            texts.append(json.dumps(data, ensure_ascii=False))
            parts.append(texts[-1])
        if result.is_error:
            raise ToolError("\n".join(texts))
        return parts if has_images else "\n".join(texts)


def valid_names(names: list[str]) -> list[str]:
    """Names that any provider takes. One that is cut, or would match another, ends in a digest."""
    plain = [re.sub(r"[^A-Za-z0-9_-]", "_", name) for name in names]
    uses = Counter(plain)

    def valid(name: str, plain: str) -> str:
        if 0 < len(plain) <= _LONGEST_NAME and (plain == name or uses[plain] == 1):
            return plain
        digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:6]
        ends = plain if len(plain) < _LONGEST_NAME - 7 else f"{plain[:28]}_{plain[-28:]}"
        return f"{ends}_{digest}"

    return list(map(valid, names, plain))


def _says_it_all(texts: list[str], data: Any) -> bool:
    """Most servers send their data as text too. The SDK's wraps a plain value as `result`."""
    same = (
        [data, data["result"]] if isinstance(data, dict) and data.keys() == {"result"} else [data]
    )
    parsed = list(map(_parsed, texts))
    return any(each in (*texts, *parsed) or (texts and each in (texts, parsed)) for each in same)


def _parsed(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return text


def _content(part: Any) -> str | Image:
    if part.type == "image":
        return Image(f"data:{part.mime_type};base64,{part.data}")
    inner = getattr(part, "resource", part)
    text = getattr(inner, "text", None)
    return text if isinstance(text, str) else f"[{part.type} {getattr(inner, 'uri', '')}]"
