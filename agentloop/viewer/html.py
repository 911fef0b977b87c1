"""Build HTML in which text stays text."""

import html

from ..util.text import printable

POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
"""Nothing on a page can reach the network."""


class Html(str):
    """Markup that we made. Any other string is text, and is escaped."""


def tag(name: str, css: str = "", *children: object, **attributes: object) -> Html:
    pairs = ({"class": css} if css else {}) | {k.rstrip("_"): v for k, v in attributes.items()}
    opening = "".join(
        f' {k.replace("_", "-")}="{html.escape(str(v))}"' for k, v in pairs.items() if v is not None
    )
    inner = (c if isinstance(c, Html) else html.escape(printable(str(c))) for c in children if c)
    closing = "" if name in ("img", "input") else f"</{name}>"
    return Html(f"<{name}{opening}>{''.join(inner)}{closing}")
