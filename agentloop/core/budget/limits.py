"""The limits that a user sets."""

from __future__ import annotations

from dataclasses import InitVar, dataclass, fields, replace
from functools import lru_cache
from typing import Any, Literal, Self

from propcache import cached_property

from ...errors import ConfigError, check_positive
from .ledger import Pool

DEFAULT_CEILING = 32_768


# A default of one of these types was left out. The same value in a plain type was given.
class _DefaultNumber(int):
    pass


class _DefaultText(str):
    pass


_THINKING, _STEPS = _DefaultNumber(65_536), _DefaultNumber(100)
_ON_BY_DEFAULT = ("reasoning_tokens", "steps")
_RAISE: Any = _DefaultText("raise")


@dataclass(frozen=True, kw_only=True)
class Budget:
    """Limits for requests and for a whole run. None means no limit."""

    max_tokens: int | None = None
    """The output limit that requests start with. By default, as much as there is room for."""
    ceiling: int | None = None
    """The most that one request may ask for. By default 32,768, or `max_tokens` if higher."""
    reasoning_tokens: int | None = _THINKING
    """Thinking allowed in one step, after which the model is made to answer."""
    total_tokens: int | None = None
    cost: float | None = None
    seconds: float | None = None
    steps: int | None = _STEPS
    pool: Pool | None = None
    on_limit: Literal["raise", "return"] = _RAISE
    _given: InitVar[frozenset[str]] = frozenset()
    """The fields that were set on purpose. `dataclasses.replace` hands it on to a copy."""

    def __new__(cls, *_: Any, **values: Any) -> Self:
        # An override must tell a field that was left out from one set to its default.
        budget, names = super().__new__(cls), {each.name for each in fields(cls)}
        given = {
            n
            for n in names & values.keys()
            if not isinstance(values[n], _DefaultNumber | _DefaultText)
        }
        if (
            names <= values.keys()
        ):  # a copy, which is passed a None for each limit that was left out
            lifted = {name for name in given if values[name] is None and name not in _ON_BY_DEFAULT}
            given -= lifted.difference(values.get("_given", ()))
        vars(budget)["_given"] = frozenset(given)
        return budget

    def __post_init__(self, _given: frozenset[str]) -> None:
        for name in ("max_tokens", "ceiling", "reasoning_tokens", "total_tokens", "steps"):
            check_positive(name, getattr(self, name), whole=True)
        for name in ("cost", "seconds"):
            check_positive(name, getattr(self, name), whole=False)
        if self.max_tokens and self.ceiling and self.max_tokens > self.ceiling:
            raise ConfigError(
                f"max_tokens ({self.max_tokens}) is above ceiling ({self.ceiling}). "
                "Lower the first or raise the second."
            )
        if self.on_limit not in ("raise", "return"):
            raise ConfigError(f"on_limit must be 'raise' or 'return', not {self.on_limit!r}.")
        if not isinstance(self.pool, Pool | None):
            raise ConfigError(f"pool must be a Pool, not {self.pool!r}.")

    def overridden_by(self, other: Budget | None) -> Budget:
        """This budget, with the fields that were given to `other` in place of its own."""
        if not isinstance(other, Budget | None):
            raise ConfigError(f"budget must be a Budget, not {other!r}.")
        if not other:
            return self
        return replace(self, **{name: getattr(other, name) for name in vars(other)["_given"]})

    def sets(self, name: str) -> bool:
        """Whether a field was given, if only as its default."""
        return name in vars(self)["_given"]

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The fields that a journal can hold: all but the pool."""
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name != "pool"}


def budget_of(settings: dict[str, Any]) -> Budget:
    """The budget that a journal holds. Most runs have the same one, which is checked once."""
    return _checked(**settings)


_checked = lru_cache(64, typed=True)(Budget)
