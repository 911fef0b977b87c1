"""Run agents over cases, to see what thinking, a budget or a model is worth on your task."""

from .cases import Case, read_cases
from .report import Outcome, Report, Row
from .runner import evaluate
from .scoring import is_right

__all__ = ["Case", "Outcome", "Report", "Row", "evaluate", "is_right", "read_cases"]
