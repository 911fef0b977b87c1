"""What the core asks the loop to do."""

from dataclasses import dataclass
from typing import Any, Literal

from ..messages import ToolCall
from ..request import Request
from .budget.ledger import Amount
from .facts import Fact, Requested


@dataclass
class Ask:
    request: Request
    fact: Requested
    worst_case: Amount
    reserve: Amount
    """Kept back for the last step."""
    keep: Amount
    """Still held afterwards, as far as the reply leaves it: the reserve, and room for results."""


@dataclass
class Choose:
    """Ask the user's function for this step's `tool_choice` or effort."""

    what: Literal["tool_choice", "effort"]


@dataclass
class Review:
    """Find out whether a call may run."""

    call: ToolCall
    folder: str
    """Where it would act."""


@dataclass
class CheckArguments:
    """Validate those that an approval gave in place of the model's."""

    call: ToolCall


@dataclass
class HandOff:
    """Describe the agent that takes over."""

    agent: str


@dataclass
class RunTools:
    """Run these calls side by side."""

    calls: list[ToolCall]
    approved: set[str]
    """The ids of those that someone approved. Any other must need no approval when it runs."""
    seconds: float | None
    reserve: Amount
    """What sub-agents must leave for their parent."""


@dataclass
class Check:
    """Validate an answer: text, or the arguments of `final_result`."""

    answer: str | dict[str, Any]


@dataclass
class BackOff:
    """Wait before the next attempt."""

    seconds: float


@dataclass
class AwaitRoom:
    """Wait for other runs' requests to settle."""


Command = (
    Ask | Choose | Review | CheckArguments | RunTools | HandOff | Check | BackOff | AwaitRoom | Fact
)
