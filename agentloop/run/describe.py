"""An agent as it stands for one step: its tools and instructions may depend on the run."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from ..context import RunContext
from ..core.spec import AgentSpec
from ..errors import ConfigError
from ..tools.on_demand import loaded_on_demand, loader
from ..tools.tool import BaseTool, by_name
from ..tools.toolkit import Toolkit, overrides
from ..util.aio import call_on_loop
from ..util.text import encodable
from .config import AgentConfig, confidence_of, level_of
from .options import checked_choice


class LiveAgent:
    def __init__(self, config: AgentConfig) -> None:
        self.config = config
        self.tools = config.tools
        """Those that are switched off too."""
        self.toolkits = [each for each in config.tool_sources if isinstance(each, Toolkit)]
        self.models = list(config.models())
        self._found: list[BaseTool] = []
        self._unpriced: tuple[str, ...] = ()

    async def get_ready(self, need_price: bool) -> None:
        """Connect to what it uses. This runs none of the user's functions."""
        config = self.config
        listed = [tool for source in config.tool_sources for tool in await source.list_tools()]
        self._found = [*config.tools.values(), *listed]
        self._offer(self._found)
        await config.model.get_ready()
        if need_price or config.budget.cost:
            models = [model for member in config.family() for model in member.models()]
            for model in models:
                await model.get_ready(need_price=True)
            self._unpriced = tuple(model.name for model in models if not model.price)

    async def spec(self, context: RunContext, asked_for: Collection[str]) -> AgentSpec:
        config, may_change = self.config, self._may_change()
        if may_change:  # only then does any function see it
            context = replace(context, agent=config.name)
        off = {tool.name for tool in self._found if may_change and await _is_off(tool, context)}
        unloaded = self._offer([t for t in self._found if t.name not in off]) - set(asked_for)
        choice, allowances = config.tool_choice, [kit.reasoning_tokens for kit in self.toolkits]
        return AgentSpec(
            config.name,
            await self._instructions(context),
            unpriced=self._unpriced,
            models=tuple(model.info for model in self.models),
            tools={
                name: replace(tool.spec, is_loaded=False) if name in unloaded else tool.spec
                for name, tool in self.tools.items()
                if name not in off
            },
            output=config.output.schema,
            budget=config.budget.settings,
            tool_choice=self.checked_choice(choice) if isinstance(choice, str) else None,
            effort=level_of(config.effort),
            checks_answers=config.output.is_checked,
            has_hooks=bool(config.hooks),
            allows_empty_answer=config.allow_empty_answer,
            confidence=confidence_of(config.effort),
            has_briefing=any(overrides(each, "briefing") for each in self.toolkits),
            checks_work=any(overrides(each, "check") for each in self.toolkits),
            usual_allowance=max(filter(None, allowances), default=None),
            tools_may_change=bool(unloaded) or may_change,
        )

    def checked_choice(self, choice: object) -> str:
        output = self.config.output.schema
        return checked_choice(choice, [*self.tools, *([output.name] if output else [])])

    def _may_change(self) -> bool:
        has_switches = any(tool.enabled for tool in self._found)
        return bool(self.config.tool_sources) or has_switches or callable(self.config.instructions)

    def _offer(self, tools: list[BaseTool]) -> set[str]:
        """Returns the names of those that are loaded on demand."""
        on_demand = loaded_on_demand(tools)
        loading = [loader(on_demand, [each.name for each in self._found])] if on_demand else []
        self.tools = by_name([*self._found, *loading], self.config.output.schema)
        return set(on_demand)

    async def _instructions(self, context: RunContext) -> str:
        own = self.config.instructions
        if callable(own) and not isinstance(own := await call_on_loop(own, context), str | None):
            raise ConfigError(f"An instructions function returns text, not {own!r:.40}.")
        added = [await each.instructions() for each in self.toolkits]
        return encodable("\n\n".join(filter(None, [own, *added])))


async def _is_off(tool: BaseTool, context: RunContext) -> bool:
    return bool(tool.enabled and not await call_on_loop(tool.enabled, context))
