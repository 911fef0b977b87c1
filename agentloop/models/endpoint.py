"""From what a user typed to a provider, a URL and the key that may go there."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from ..errors import ConfigError
from .providers import PROVIDERS, UNKNOWN, Provider

_BILLING = {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"}


@dataclass(frozen=True)
class Endpoint:
    name: str
    provider: Provider
    base_url: str
    key: str = field(default="", repr=False)
    key_source: str = "api_key="

    def check_key(self) -> None:
        """Checked late, so that a module can define an agent on a machine that has no key."""
        if not (self.key.isascii() and self.key.isprintable()):
            raise ConfigError(f"The key in {self.key_source} has a stray character. Copy it again.")
        if not self.key and self.provider.needs_key and self.base_url == self.provider.base_url:
            raise ConfigError(
                f"{self.provider.name} needs an API key for {self.name!r}. Set {self.key_source}, "
                "or use the model 'local', which needs none."
            )

    def headers(self) -> dict[str, str]:
        headers = {"content-type": "application/json", "user-agent": "agentloop"}
        if self.key:
            headers["authorization"] = f"Bearer {self.key}"
        for name, variable in _BILLING.items() if self.key_source == "OPENAI_API_KEY" else ():
            if value := os.environ.get(variable, "").strip():
                headers |= checked_headers({name: value})
        return headers


def checked_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """In lower case, so that a user's header replaces ours of the same name."""
    for name, value in headers.items():
        if not (isinstance(name, str) and re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII)):
            raise ConfigError("A name in headers is not one that HTTP allows, such as 'X-Team'.")
        if not (isinstance(value, str) and re.fullmatch(r"[\t -~]*", value)):
            raise ConfigError(f"The header {name!r} must be one line of ASCII text.")
    return {name.lower(): value for name, value in headers.items()}


def resolve(
    name: str, provider: Provider | str | None, base_url: str | None, key: str | None
) -> Endpoint:
    prefix, colon, rest = name.partition(":")
    if provider is None and colon:
        is_a_tag = base_url and re.match(r"\d|v\d|latest|instruct|text", rest)  # "mistral:7b"
        if prefix.lower() in PROVIDERS and not is_a_tag:
            provider, name = prefix, rest
        elif not (base_url or prefix == "ft" or os.environ.get("OPENAI_BASE_URL")):
            provider = prefix  # a misspelt provider must not send the prompt to OpenAI
    if not name.strip():
        raise ConfigError("The model's name is empty. Write it as 'provider:name'.")
    row = find_provider(provider)
    variable, openai = row.key_variable, PROVIDERS["openai"]
    if base_url is None and row in (UNKNOWN, openai):
        base_url, variable = os.environ.get("OPENAI_BASE_URL") or None, openai.key_variable
        if base_url is None or base_url.rstrip("/") == openai.base_url:
            row = openai
    elif row == openai and base_url and base_url.rstrip("/") != openai.base_url:
        variable = None  # "openai" is often said of servers that are only compatible
    url = _checked(row.base_url if base_url is None else base_url)
    if key is not None or variable is None:
        return Endpoint(name, row, url, (key or "").strip())
    return Endpoint(name, row, url, os.environ.get(variable, "").strip(), variable)


def find_provider(provider: Provider | str | None) -> Provider:
    if not isinstance(provider, str):
        return provider or UNKNOWN
    if provider.lower() not in PROVIDERS:
        raise ConfigError(
            f"Unknown provider {provider!r}. Use local, {', '.join(PROVIDERS)}, or give a base_url."
        )
    return PROVIDERS[provider.lower()]


def _checked(url: str) -> str:
    # The URL is never quoted, because a key may be in it.
    url = url.strip().rstrip("/").removesuffix("/chat/completions")
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            plain = url.isprintable() and " " not in url
            if plain and not (parts.username or parts.password or parts.query or parts.fragment):
                return url
    raise ConfigError(
        "base_url must look like https://host/v1 or http://127.0.0.1:8080/v1, with no user, "
        "password or query. Credentials go in api_key= or headers=."
    )
