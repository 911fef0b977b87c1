"""Ready-made tools. Each toolkit goes in `tools=` as it is."""

from .citations import check_citations
from .files import Files
from .mcp.server import MCP
from .project.toolkit import Project
from .research import Research
from .shell import Shell
from .skills import Skills
from .web import Web

__all__ = ["MCP", "Files", "Project", "Research", "Shell", "Skills", "Web", "check_citations"]
