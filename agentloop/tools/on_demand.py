"""Show the model only the names of tools that it may never need, until it asks for them.

The tools that it has asked for are read from the conversation, so they outlast a resume.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from textwrap import shorten

from ..core.spec import LOAD_TOOLS
from .tool import BaseTool, Tool, ToolError

_MANY_TOOLS = 16
_MANY_TOKENS = 2500
_MOST_DESCRIBED = 100  # beyond this, the list holds only names


def loaded_on_demand(tools: Iterable[BaseTool]) -> dict[str, BaseTool]:
    """Those that ask to be, and those that leave it open if they are many."""
    tools = list(tools)
    undecided = [each for each in tools if each.on_demand is None]
    sizes = (each.spec.schema.estimated_tokens for each in undecided)
    are_many = len(undecided) > _MANY_TOOLS and sum(sizes) > _MANY_TOKENS
    return {t.name: t for t in tools if (are_many if t.on_demand is None else t.on_demand)}


def loader(tools: Mapping[str, BaseTool], others: Collection[str]) -> BaseTool:
    async def load_tools(names: list[str]) -> str:
        if unknown := [name for name in names if name not in tools and name not in others]:
            from difflib import get_close_matches

            like = ", ".join(get_close_matches(unknown[0], tools, 3, 0.4))
            hint = f" The nearest are: {like}." if like else ""
            raise ToolError(f"there is no tool named {unknown[0]!r}.{hint}")
        return f"You can now call: {', '.join(names)}."

    listing = ", ".join(tools)
    if len(tools) <= _MOST_DESCRIBED:
        listing = "\n".join(map(_line, tools.values()))
    description = f"Load any of these tools by name, so that you can call them:\n{listing}"
    return Tool(load_tools, LOAD_TOOLS, description, idempotent=True)


def _line(tool: BaseTool) -> str:
    purpose = shorten(tool.spec.schema.description[:200].partition(". ")[0], 50, placeholder="")
    return f"{tool.name}: {purpose}" if purpose else tool.name
