"""SGLang adds a prefill to the end of its prompt. That may have opened the trace already."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any

from ..errors import ModelError
from .link import Link

# Models whose own templates do, for where the server cannot be asked.
_KNOWN_TO_OPEN = re.compile(
    r"deepseek-r1(?!-0528)|qwq|qwen3.*thinking|qwen3\.[5-9]|glm-(?:4\.7|5)|minimax-m2|olmo.*think",
    re.IGNORECASE,
)
_LAST_TOKENS = 16


async def prompt_opens_trace(
    link: Link | None, model: str, opener: str, body: dict[str, Any]
) -> bool:
    """Ask the server to render a short prompt, which costs no tokens."""
    if link:
        switches = {"chat_template_kwargs": body.get("chat_template_kwargs")}
        asked = {"model": model, "messages": [{"role": "user", "content": "Hello"}], **switches}
        with suppress(ModelError, LookupError, TypeError):
            tokens = (await link.post("tokenize", asked))["tokens"][-_LAST_TOKENS:]
            as_text = {"model": model, "tokens": tokens, "skip_special_tokens": False}
            ending = (await link.post("detokenize", as_text))["text"]
            return str(ending).rstrip().endswith(opener.rstrip())
    return bool(_KNOWN_TO_OPEN.search(model))
