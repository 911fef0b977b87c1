"""Test an agent with no server."""

from .recorded import RecordedModel
from .scripted import Scripted, ScriptedModel, call

__all__ = ["RecordedModel", "Scripted", "ScriptedModel", "call"]
