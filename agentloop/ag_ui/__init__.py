"""Serve an agent to front ends that speak AG-UI."""

from ..util.extras import needs_extra

with needs_extra("ag-ui"):
    from .app import conversation_id, create_app

__all__ = ["conversation_id", "create_app"]
