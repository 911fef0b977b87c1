"""Read a journalled run: as a page, or in the terminal."""

from .page import render_page

__all__ = ["render_page"]
