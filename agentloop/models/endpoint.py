"""From what a user typed to a provider, a URL and the key that may go there."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from ..errors import ConfigError
from .providers import PROVIDERS, UNKNOWN, Provider

_A_TAG = re.compile(r"\d|v\d|latest|instruct|text")  # as in "mistral:7b"


@dataclass(frozen=True)
class Endpoint:
    name: str
    provider: Provider
    base_url: str
    key: str = field(default="", repr=False)
    key_source: str = "api_key="
    uses_sdk: bool = False
    """The OpenAI SDK carries its requests."""
    takes_openai_settings: bool = False
    """It is OpenAI's server, or the one in OPENAI_BASE_URL, so OPENAI_* are meant for it."""

    def check_key(self) -> None:
        """Checked late, so that a module can define an agent on a machine that has no key."""
        if not (self.key.isascii() and self.key.isprintable()):
            raise ConfigError(f"The key in {self.key_source} has a stray character. Copy it again.")
        if not self.key and self.provider.needs_key and self.base_url == self.provider.base_url:
            raise ConfigError(
                f"{self.provider.name} needs an API key for {self.name!r}. Set {self.key_source}, "
                "or use the model 'local', which needs none."
            )


def openai_custom_headers() -> dict[str, str]:
    """Those that the SDK takes from the environment."""
    lines = (
        line.partition(":") for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")
    )
    return {name.strip().lower(): value.strip() for name, colon, value in lines if colon}


def checked_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """In lower case, so that a user's header replaces ours of the same name."""
    for name, value in headers.items():
        if not (isinstance(name, str) and re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII)):
            raise ConfigError("A name in headers is not one that HTTP allows, such as 'X-Team'.")
        if not (isinstance(value, str) and re.fullmatch(r"[\t -~]*", value)):
            raise ConfigError(f"The header {name!r} must be one line of ASCII text.")
    return {name.lower(): value.strip() for name, value in headers.items()}


def resolve(
    name: str, provider: Provider | str | None, base_url: str | None, key: str | None
) -> Endpoint:
    name, provider = split_name(name, provider, has_address=bool(base_url))
    row, openai = find_provider(provider), PROVIDERS["openai"]
    is_bare = row is UNKNOWN and base_url is None
    uses_sdk = takes_openai_settings = is_bare or row == openai
    variable = row.key_variable
    if uses_sdk and base_url is None:
        base_url, variable = os.environ.get("OPENAI_BASE_URL") or None, openai.key_variable
        if base_url is None or base_url.rstrip("/") == openai.base_url:
            row = openai
    elif uses_sdk and base_url and base_url.rstrip("/") != openai.base_url:
        # "openai" is often said of servers that are only compatible.
        variable, takes_openai_settings = None, False
    url, source = _checked(row.base_url if base_url is None else base_url), "api_key="
    if key is None and variable:
        key, source = os.environ.get(variable), variable
    return Endpoint(name, row, url, (key or "").strip(), source, uses_sdk, takes_openai_settings)


def of_client(name: str, provider: Provider | str | None, client: Any) -> Endpoint:
    """A user's own SDK client, which has the address and the key."""
    if not hasattr(client, "__aenter__"):
        raise ConfigError("client must be an AsyncOpenAI or AsyncAzureOpenAI.")
    name, provider = split_name(name, provider, has_address=True)
    url = str(client.base_url).rstrip("/")
    return Endpoint(name, find_provider(provider), url, key_source="client=", uses_sdk=True)


def split_name(
    name: str, provider: Provider | str | None, has_address: bool
) -> tuple[str, Provider | str | None]:
    """Take the provider from "provider:name", unless the colon is the name's own."""
    prefix, colon, rest = name.partition(":")
    if provider is None and colon:
        if prefix.lower() in PROVIDERS and not (has_address and _A_TAG.match(rest)):
            provider, name = prefix, rest
        elif not (has_address or prefix == "ft" or os.environ.get("OPENAI_BASE_URL")):
            provider = prefix  # a misspelt provider must not send the prompt to OpenAI
    if not name.strip():
        raise ConfigError("The model's name is empty. Write it as 'provider:name'.")
    return name, provider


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
