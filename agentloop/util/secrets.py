"""The one scrubber: what must not reach a model, a journal, a span or a log.

A model's key is removed from any text. Errors lose more, since libraries quote connection strings
and settings in them. Results keep those: a tool that reads a file must not hand back another file.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import quote
from weakref import WeakValueDictionary

_SECRET_NAME = re.compile(
    r"(?:^|[_-])(?:(?:api|access|secret|private)?key|(?:auth|api)?token|secret|pass|pwd|pat"
    r"|credentials?|auth|authorization|cookie|signature|dsn|webhook)s?(?:$|[_-])|passw|passphrase",
    re.IGNORECASE,
)
_NAMES_A_PLACE = re.compile(r"^PWD$|_(?:FILE|PATH|DIR|SOCK|HOST|USER|USERNAME|NAME|TYPE|MODE)$")
# What people give to a server that wants no key. It may well stand in an honest text.
_PLACEHOLDER = re.compile(
    r"(?:sk-)?(?:lm.?studio|llama.?(?:cpp|server|file)|koboldcpp|not.?(?:needed|required|used)"
    r"|no.?key(?:.?(?:needed|required))?|placeholder|dummy(?:.?key)?|anything|password|changeme"
    r"|api.?key|localhost|whatever|required)",
    re.IGNORECASE,
)
# A password is often pasted in unescaped. But in `host:80/@name`, what follows the colon is a port.
_URL_USER = re.compile(
    r"""(?<=://)(?:[^\s/?#:"'<>]{0,128}:(?!\d+[/?#])[^\s"<>]{0,256}?|[^\s/?#:@"'<>]{1,256})"""
    r"(?=@[^@\s/]*(?:[/\s]|\Z))"
)
_URL_QUERY = re.compile(r"([?&;]([\w-]{1,40})=)[^\s&#;'\"<>]+")


class Secret:
    """A text that is scrubbed for as long as its owner keeps this object."""

    __slots__ = ("__weakref__", "text")

    def __init__(self, text: str) -> None:
        self.text = text


_keys: WeakValueDictionary[str, Secret] = WeakValueDictionary()
_doubtful: WeakValueDictionary[str, Secret] = WeakValueDictionary()


def keep_secret(text: str, *, is_key: bool = True) -> Secret | None:
    """Scrub this text from now on: everywhere if it is a key, and otherwise from errors."""
    if not _could_be_secret(text):
        return None
    return (_keys if is_key else _doubtful).setdefault(text, Secret(text))


def keep_settings(settings: Mapping[str, object]) -> list[Secret]:
    """Keep what is secret among some headers or variables. A server may quote any in an error."""
    kept = []
    for name, value in settings.items():
        text, is_key = value.strip() if isinstance(value, str) else "", is_secret_name(name)
        parts = [text]
        if name.lower() == "cookie":
            parts += [cookie.partition("=")[2].strip() for cookie in text.split(";")]
        elif is_key:
            parts += text.split()[-1:]  # what follows a scheme, as in "Bearer ..."
        kept += [keep_secret(part, is_key=is_key) for part in parts if is_key or " " not in part]
    return [secret for secret in kept if secret]


def is_secret_name(name: str) -> bool:
    """Whether a variable, header or parameter is named like one that holds a secret."""
    return bool(_SECRET_NAME.search(name)) and not _NAMES_A_PLACE.search(name)


def without_keys(text: str) -> str:
    """For any text."""
    return _without(text, _alive(_keys), "[key]") if _keys else text


def without_secrets(text: str) -> str:
    """For the text of an error."""
    text = _without(text, [*_alive(_keys), *_alive(_doubtful)], "[key]")
    text = _without(text, _secret_variables(), "[secret]")
    text = _URL_USER.sub("[secret]", text)
    return _URL_QUERY.sub(_without_value, text)


def _could_be_secret(text: str) -> bool:
    """A short word or number would be cut out of honest text."""
    is_mixed = any(map(str.isdigit, text)) and any(map(str.isalpha, text))
    return len(text) >= (5 if is_mixed else 8) and not _PLACEHOLDER.fullmatch(text)


def _alive(secrets: WeakValueDictionary[str, Secret]) -> Iterator[str]:
    # `valuerefs` is a copy, so another thread may add a key meanwhile.
    return (secret.text for reference in secrets.valuerefs() if (secret := reference()))


def _secret_variables() -> Iterator[str]:
    for name, value in list(os.environ.items()):
        if is_secret_name(name) and _could_be_secret(value := value.strip()):
            yield from (value, quote(value, safe="", errors="replace"), repr(value)[1:-1])


def _without(text: str, secrets: Iterable[str], mark: str) -> str:
    for secret in sorted(secrets, key=len, reverse=True):  # one may begin with another
        if secret.isalpha() and secret in text:  # "postgres" must not be cut out of "postgresql"
            text = re.sub(rf"(?<![^\W\d_]){secret}(?![^\W\d_])", mark, text)
        else:
            text = text.replace(secret, mark)
    return text


def _without_value(parameter: re.Match[str]) -> str:
    is_secret = is_secret_name(parameter[2]) or parameter[2] == "sig"
    return f"{parameter[1]}[secret]" if is_secret else parameter[0]
