"""The figures that decisions rest on."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass, field

from ..messages import FRAME_TOKENS, Cause
from ..request import PLAIN_TEMPLATE, ModelInfo, ToolSchema
from ..util.text import estimate_tokens
from .budget.ledger import Amount, Room
from .budget.limits import DEFAULT_CEILING
from .effort import allowance_for
from .pace import time_reserve
from .spec import FINAL_RESULT, AgentSpec
from .state import State

NOTE_TOKENS = 96
"""A note to the model, such as the one that stops its thinking."""
CLOSING_TOKENS = 40
"""The sentence that closes a thought, or the frame of a turn that quotes it."""
SHORTEST_ANSWER = 16
LEAST_ANSWER_RESERVE = 96
_KEPT_FROM_TOOLS = 0.75  # of the time reserve


@dataclass(slots=True)
class Snapshot:
    state: State
    spec: AgentSpec
    room: Room
    seconds: float = math.inf
    """Left on this run's clock, or on its parent's if that is sooner."""
    paused: Collection[str] = ()
    """The calls that must wait for a person: their own approval, or one inside a sub-agent."""
    has_waited: bool = False
    """The wait that the last fault called for is over."""
    waived: Collection[str] = ()
    """The calls that their tools' rules have said need no approval."""
    folder: str = ""
    """The working directory, while there are calls to attend to."""
    validated: Collection[str] = ()
    """The calls whose changed arguments have been found to fit."""
    model: ModelInfo = field(init=False)

    def __post_init__(self) -> None:
        self.model = self.state.model_info or self.spec.models[self.state.model]

    @property
    def window(self) -> float:
        return min(self.model.context_window or math.inf, self.state.window or math.inf)

    @property
    def ceiling(self) -> int:
        budget = self.state.budget
        ceiling = budget.ceiling or max(DEFAULT_CEILING, budget.max_tokens or 0)
        return min(ceiling, self.model.max_output_tokens or ceiling)

    @property
    def wanted_tokens(self) -> int:
        ceiling = self.ceiling
        return min(self.state.max_tokens or self.state.budget.max_tokens or ceiling, ceiling)

    @property
    def thinking_left(self) -> float:
        state = self.state
        allowance = state.budget.reasoning_tokens or math.inf
        if self.model.ignores_effort:
            allowance = min(allowance, allowance_for(state, self.spec))
        return allowance - state.turn.thinking_tokens

    @property
    def unwatched_tokens(self) -> float:
        """A limit that stands in for the watch on the stream, where there is no stream."""
        turn = self.state.turn
        if (
            self.model.streams
            or turn.hurried
            or turn.times("cut_in_answer")
            or turn.times("cut_in_call")
        ):
            return math.inf
        # Room for the answer too, unless an answer that is cut can simply be continued.
        return max(self.thinking_left, 0) + (32 if self.model.continues else 1024)

    @property
    def time_limit(self) -> float:
        return self.state.elapsed + self.seconds

    @property
    def working_seconds(self) -> float:
        """The time left before the last step must begin."""
        if self.seconds == math.inf:
            return math.inf
        return self.seconds - time_reserve(self.time_limit, self.state.pace)

    @property
    def tool_seconds(self) -> float:
        """Tools may run a little into the last step's time, or it would answer without them."""
        if self.seconds == math.inf:
            return math.inf
        return self.seconds - time_reserve(self.time_limit, self.state.pace) * _KEPT_FROM_TOOLS

    @property
    def tool_choice(self) -> str:
        state = self.state
        if state.stop_reason:
            return "none"
        choice = state.turn.tool_choice or state.forced or "auto"
        if choice != "auto":
            return choice if choice == "none" or self._can_obey(choice) else "auto"
        # Words alone cannot mend a failed check. Where a call can be begun, it is sure to come.
        must_act = state.owes_work and self.model.continues and self.spec.tools
        return "required" if must_act else "auto"

    @property
    def owes_a_call(self) -> bool:
        return self.state.owes_work and self.tool_choice == "required"

    def _can_obey(self, choice: str) -> bool:
        """The tool that is asked for may be switched off for this step."""
        if choice == "required":
            return bool(self.spec.schemas)
        return choice in self.spec.tools or choice == FINAL_RESULT

    @property
    def offered(self) -> tuple[ToolSchema, ...]:
        """Under "none" no tool is sent at all, because some servers ignore that choice."""
        if self.tool_choice == "none":
            return (self.spec.output,) if self.spec.output else ()
        named = self.spec.tools.get(self.tool_choice)
        return (
            (*self.spec.schemas, named.schema)
            if named and not named.is_loaded
            else self.spec.schemas
        )

    @property
    def can_only_answer(self) -> bool:
        return all(schema.name == FINAL_RESULT for schema in self.offered)

    @property
    def continues_answer(self) -> bool:
        return self.model.continues_answers and bool(self.state.turn.text)

    def prompt_tokens(self, extra_estimate: int) -> int:
        """The tokens in a prompt of the conversation and this much more, on the high side."""
        return self.state.context.estimate(extra_estimate, self.model.template_tokens)

    @property
    def prompt_doubt(self) -> int:
        return self.state.context.doubt(self.model.template_tokens)

    def window_left(self, extra_estimate: int) -> float:
        """The context that the prompt leaves. Unlike overspending, overflow can be mended."""
        return self.window - self.state.context.estimate(
            extra_estimate, PLAIN_TEMPLATE, hopeful=True
        )

    def carried_estimate(self, trace: str) -> int:
        """What this trace and the answer so far add to the next prompt."""
        turn = self.state.turn
        carried = trace + turn.text
        if turn.hurried:
            # A last step's note is counted with its others.
            ending = CLOSING_TOKENS if self.state.stop_reason else NOTE_TOKENS
            return estimate_tokens(carried) + ending
        is_sent = carried and (self.model.continues or self.continues_answer)
        return estimate_tokens(carried) + FRAME_TOKENS if is_sent else 0

    def amount(self, input_tokens: float, output_tokens: float) -> Amount:
        price = self.model.price
        cost = price.of(input_tokens, output_tokens) if price else 0
        return Amount(input_tokens + output_tokens, cost)

    def affordable(self, amount: Amount, input_tokens: float) -> float:
        """The output tokens that `amount` pays for, after this much input."""
        left, price = amount.minus(self.amount(input_tokens, 0)), self.model.price
        if price and price.output:
            return min(left.tokens, left.cost / price.output * 1e6)
        return left.tokens if left.cost >= 0 else -1

    def scarcest(self, prompt: int) -> Cause:
        share, need = self.room.share, self.amount(prompt, self.answer_reserve())
        by_cost = share.cost * need.tokens < share.tokens * need.cost
        return "cost" if need.cost and by_cost else "total_tokens"

    def answer_reserve(self) -> int:
        """The output to keep back for a last step: an eighth of the whole, within reason."""
        whole = self.affordable(self.room.share.plus(Amount.of(self.state.usage)), 0)
        return int(min(max(whole / 8, LEAST_ANSWER_RESERVE), 4096))
