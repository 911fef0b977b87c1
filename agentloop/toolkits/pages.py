"""Size a tool's result, so that it leaves the model room to work."""

from collections.abc import Iterable

from ..context import RunContext
from ..util.text import encodable, estimate_tokens

_LARGEST_PAGE = 16_000
_LEAST_PAGE = 400
_PAGES_IN_A_WINDOW = 4


def page_tokens(context: RunContext | None) -> int:
    if not (context and context.context_window):
        return _LARGEST_PAGE
    return max(min(context.context_window // _PAGES_IN_A_WINDOW, _LARGEST_PAGE), _LEAST_PAGE)


def first_page(lines: Iterable[str], tokens: int, most: int) -> tuple[list[str], bool]:
    """The lines that fit, which are at least one, and whether more follow."""
    page: list[str] = []
    for line in lines:
        tokens -= estimate_tokens(encodable(line)) + 1
        if page and (tokens < 0 or len(page) == most):
            return page, True
        page.append(line)
    return page, False


def characters_within(text: str, tokens: int) -> int:
    """About how much of the start of a text fits."""
    sample = text[: 3 * tokens]  # no text is estimated at more than three characters a token
    return min(len(sample), len(sample) * tokens // max(estimate_tokens(sample), 1))
