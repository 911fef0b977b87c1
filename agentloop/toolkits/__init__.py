"""Ready-made tools. Each toolkit goes in `tools=` as it is."""

from .citations import check_citations
from .files import Files
from .mcp import MCP
from .shell import Shell
from .web import Web

__all__ = ["MCP", "Files", "Shell", "Web", "check_citations"]
