"""The same agent on Temporal: the loop is a workflow, and all that it performs are activities."""

from ..util.extras import needs_extra

with needs_extra("temporal"):
    from .client import TemporalAgent
    from .worker import create_worker

__all__ = ["TemporalAgent", "create_worker"]
