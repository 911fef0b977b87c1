"""The wire: requests out, replies in."""

from ..markup import grammars
from ..markup.families import Family
from .model import Model
from .providers import Dialect, Provider, register

__all__ = ["Dialect", "Family", "Model", "Provider", "grammars", "register"]
