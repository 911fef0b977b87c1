"""The wire: requests out, replies in."""

from .model import Model
from .providers import Dialect, Provider, register

__all__ = ["Dialect", "Model", "Provider", "register"]
