"""Ready-made tools. Each toolkit goes in `tools=` as it is."""

from .citations import check_citations
from .files import Files
from .mcp.server import MCP
from .project.toolkit import Project
from .shell import Shell
from .skills import Skills
from .web import Web

__all__ = ["MCP", "Files", "Project", "Shell", "Skills", "Web", "check_citations"]
