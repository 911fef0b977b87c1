"""What type checkers must refuse is marked "wrong". All else must pass."""

from dataclasses import dataclass
from typing import assert_type

from agentloop import Agent, RunContext


@dataclass
class Cat:
    lives: int


@dataclass
class Dog:
    name: str


@dataclass
class Shop:
    city: str


def has_lives(cat: Cat) -> None: ...
def is_in_stock(context: RunContext[Shop], cat: Cat) -> None: ...
def is_short(text: str) -> None: ...
def greeting(context: RunContext[Shop]) -> str:
    return context.deps.city


plain = Agent("m", validators=[is_short], reasoning_effort="auto")
assert_type(plain.run_sync("?").output, str)
plain.run_sync("?", deps="anything")
assert_type(Agent("m", output_type=Cat | Dog).run_sync("?").output, Cat | Dog)
assert_type(Agent("m", output_type=list[Cat]).run_sync("?").output, list[Cat])
assert_type(plain.clone(output_type=Dog).run_sync("?").output, Dog)

shop = Agent("m", output_type=Cat, deps_type=Shop, validators=[has_lives, is_in_stock])
assert_type(shop.run_sync("?", deps=Shop("Oslo")).output, Cat)
assert_type(shop.clone(model="n").conversation("a").run_sync("?", deps=Shop("Oslo")).output, Cat)
Agent("m", deps_type=Shop, instructions=lambda context: context.deps.city)
Agent("m", reasoning_effort=lambda run: "high" if run.step else None)

shop.run_sync("?")  # wrong
shop.run_sync("?", deps=Dog("Rex"))  # wrong
shop.stream("?")  # wrong
shop.conversation("a").run_sync("?")  # wrong
shop.resume_sync("id", deps=Dog("Rex"))  # wrong
Agent("m", instructions=greeting).run_sync("?")  # wrong
Agent("m", deps_type=Dog, instructions=greeting)  # wrong
Agent("m", reasoning_effort="hihg")  # wrong
plain.run_sync("?", reasoning_effort="hihg")  # wrong
plain.clone(reasoning_effort="hihg")  # wrong
Agent("m", output_type=Dog, validators=[has_lives])  # wrong
Agent("m", validators=[has_lives])  # wrong
Agent("m", output_type=Cat, deps_type=Dog, validators=[is_in_stock])  # wrong
