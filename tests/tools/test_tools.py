"""From a function to a schema, and from a call back to the function."""

from __future__ import annotations

import asyncio
import enum
import functools
import itertools
import json
import sys
import threading
from dataclasses import dataclass
from datetime import date
from typing import Annotated

import pytest
import tenacity
from pydantic import BaseModel, Field

from agentloop import Agent, ConfigError, Image, RunContext, ToolCall, ToolError, tool
from agentloop.testing import ScriptedModel, call
from agentloop.testing import call as scripted_call


def told(tools, *calls, **options):
    result = Agent(ScriptedModel(list(calls), "done"), tools=tools).run_sync("Go", **options)
    return [message.content for message in result.steps[0].results]


def schema(function):
    model = ScriptedModel("done")
    Agent(model, tools=[function]).run_sync("Go")
    return model.requests[0].tools[0]


class Unit(enum.Enum):
    C = "c"
    F = "f"


class Tree(BaseModel):
    title: str
    children: list[Tree] = []


@pytest.mark.parametrize(
    "doc",
    [
        "Find it.\n\nArgs:\n    city: The\n        place.\n",
        "Find it.\n\nParameters\n----------\ncity : str\n    The place.\n",
        "Find it.\n\n:param city: The place.\n:type city: str",
    ],
    ids=["google", "numpy", "sphinx"],
)
def test_docstring_styles(doc):
    def find(city: str):
        return city

    find.__doc__ = doc
    found = schema(find)
    assert found.description == "Find it."
    assert found.parameters["properties"] == {
        "city": {"type": "string", "description": "The place."}
    }


def test_rich_types_arrive_as_themselves():
    @dataclass
    class Point:
        x: int

    def plot(at: Point, unit: Unit, day: date | None, size: Annotated[int, Field(gt=0)] = 1):
        return f"{at.x} {unit.name} {day.year} {size}"

    good = {"at": {"x": 2}, "unit": "f", "day": "2026-01-02"}
    ran, refused = told([plot], call("plot", **good), call("plot", **good, size=0))
    assert ran == "2 F 2026 1" and "size: Input should be greater than 0" in refused
    assert "$ref" not in json.dumps(schema(plot).parameters)


def test_a_type_that_contains_itself_keeps_its_reference():
    def count(tree: Tree):
        return 1 + sum(map(count, tree.children))

    parameters = schema(count).parameters
    assert (
        "title" in parameters["properties"]["tree"]["properties"] and "Tree" in parameters["$defs"]
    )
    assert told([count], call("count", tree={"title": "a", "children": [{"title": "b"}]})) == ["2"]


def test_awkward_parameters():
    def odd(json: int, /, schema: str, *, _hidden: int = Field(7), model_config: bool = False):
        return [json, schema, _hidden, model_config]

    assert told([odd], call("odd", json=1, schema="s")) == ['[1,"s",7,false]']
    assert "colour" in told([odd], call("odd", json=1, schema="s", colour="red"))[0]


def test_methods_partials_and_callable_objects():
    class Counter:
        total = 10

        @tool
        def add(self, amount: int):
            return self.total + amount

        async def double(self):
            return self.total * 2

        async def __call__(self, word: str):
            return word.upper()

    def greet(name: str, secret: str):
        return f"{name}:{secret}"

    counter, fixed = Counter(), functools.partial(greet, secret="s")
    calls = (
        call("add", amount=1),
        call("double"),
        call("Counter", word="a"),
        call("greet", name="n"),
    )
    assert told([counter.add, counter.double, counter, fixed], *calls) == ["11", "20", "A", "n:s"]
    assert counter.add(5) == 15 and list(schema(fixed).parameters["properties"]) == ["name"]


def _generator():
    yield 1


def _unknown_type(value: Missing):  # noqa: F821
    return value


def _opaque(lock: threading.Thread):
    return lock


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda: 1, "cannot name a tool"),
        (_generator, "generator"),
        (_unknown_type, "Missing"),
        (_opaque, "RunContext.deps"),
        (functools.partial(lambda *rest: 1), "Name each parameter"),
        (42, "cannot be a tool"),
    ],
)
def test_what_cannot_be_a_tool_fails_at_definition(function, cause):
    with pytest.raises(ConfigError, match=cause):
        tool(function)


def test_a_name_is_used_once(weather):
    with pytest.raises(ConfigError, match="Two tools are named 'get_weather'"):
        Agent(ScriptedModel(), tools=[weather, weather])


def test_context_is_injected():
    def who(context: RunContext[str]):
        return f"{context.deps} {context.run_id} {context.call_id}"

    assert told([who], ToolCall("c1", "who"), deps="me", run_id="r") == ["me r c1"]


def test_timeouts_say_whether_the_outcome_is_known():
    release = threading.Event()

    @tool(timeout=0.05)
    def stuck():
        release.wait(30)

    @tool(timeout=0.05)
    async def slow():
        await asyncio.sleep(30)

    in_thread, cancelled = told([stuck, slow], call("stuck"), call("slow"))
    release.set()
    assert "unknown" in in_thread and "timed out" in cancelled and "unknown" not in cancelled


def test_no_fault_in_a_tool_ends_the_run():
    def leave():
        sys.exit(2)

    async def cancelled():
        raise asyncio.CancelledError

    def refuse():
        raise ToolError("no such city.")

    def undecodable():
        return "caf\udce9"

    broken = ToolCall.parse("", "refuse", '{"a": ')
    calls = call("leave"), call("cancelled"), call("refuse"), call("undecodable"), broken
    said = told([leave, cancelled, refuse, undecodable], *calls)
    assert (
        "SystemExit" in said[0] and "CancelledError" in said[1] and "not a JSON object" in said[4]
    )
    assert said[2:4] == ["Error: no such city.", "caf?"]


def test_a_sequential_call_runs_alone_and_in_order():
    log = []

    async def read(name: str):
        log.append(f"+{name}")
        await asyncio.sleep(0)
        log.append(f"-{name}")

    write = tool(read, name="write", sequential=True)
    told([read, write], *(call("write" if n == "c" else "read", name=n) for n in "abcd"))
    assert log == ["+a", "+b", "-a", "-b", "+c", "-c", "+d", "-d"]


def test_a_tool_can_return_an_image():
    picture = Image.from_bytes(b"png", "image/png")
    model = ScriptedModel(call("look"), "done")
    Agent(model, tools=[tool(lambda: ["A cat.", picture], name="look")]).run_sync("Go")
    assert (model.requests[1].messages[-1].content, model.requests[1].messages[-1].images) == (
        "A cat.",
        (picture,),
    )


def test_an_async_tool_can_call_run_sync():
    async def inner():
        return Agent(ScriptedModel("nested")).run_sync("Go").output

    assert told([inner], call("inner")) == ["nested"]


def test_wrapping_and_annotating_lift_no_safeguard():
    @tool(requires_approval=True)
    def pay(context: Annotated[RunContext, "ours"], euros: int, most: float = float("inf")):
        return euros

    fixed = functools.partial(pay, euros=5)
    assert schema(fixed).parameters["properties"] == {"most": {"type": "number"}}
    assert Agent(ScriptedModel(call("pay")), tools=[fixed]).run_sync("Go").status == "paused"


def first_result(function, *more, **options):
    script = ScriptedModel(scripted_call("work"), *more, "ok")
    result = Agent(script, tools=[tool(function, name="work", **options)]).run_sync("?")
    return result.steps[0].results[0].content


THREE_TRIES = {"stop": tenacity.stop_after_attempt(3)}


@pytest.mark.parametrize(
    "policy",
    [
        tenacity.Retrying(**THREE_TRIES),
        tenacity.AsyncRetrying(**THREE_TRIES),
        tenacity.retry(**THREE_TRIES),
        THREE_TRIES["stop"],
    ],
)
@pytest.mark.parametrize(("failures", "said"), [(2, "up"), (3, "Error: OSError: try 3")])
def test_a_flaky_tool_is_tried_again_with_no_turn(policy, failures, said):
    tries = itertools.count(1)

    def flaky() -> str:
        if (number := next(tries)) <= failures:
            raise OSError(f"try {number}")
        return "up"

    assert first_result(flaky, retry=policy) == said


@pytest.mark.parametrize("policy", [3, tenacity.Retrying(), tenacity.wait_fixed(1), print])
def test_a_retry_policy_must_stop(policy):
    with pytest.raises(ConfigError, match="policy that stops"):
        tool(lambda: 1, name="work", retry=policy)


def test_a_tool_that_polls_is_no_loop():
    assert first_result(lambda: "busy", *[scripted_call("work")] * 12, polls=True) == "busy"


def test_an_endless_generator_is_given_up_with_a_word():
    async def count_up():
        for number in itertools.count():
            yield number

    for endless in (lambda: itertools.count(), lambda: count_up()):
        said = first_result(endless, max_characters=200)
        assert said.startswith("[0,1,2,") and "only the first 100,000" in said


def test_references_in_a_schema_are_resolved_wherever_they_point():
    node = {"type": "object", "properties": {"port": {"type": "string"}}}
    node["properties"]["next"] = {"$ref": "#/definitions/a~1b"}
    properties = {
        "leg": {"$ref": "#/definitions/a~1b"},
        "home": {"$ref": "#/definitions/a~1b/properties/port"},
        "stops": {"type": "array"},
    }
    schema = {"properties": properties, "definitions": {"a/b": node}}
    shown = tool(lambda **_: "", name="sail", parameters=schema).spec.schema.parameters
    assert shown["properties"]["home"] == {"type": "string"}
    assert shown["properties"]["stops"]["items"] == {}
    inner = shown["properties"]["leg"]["properties"]["next"]["$ref"].removeprefix("#/$defs/")
    assert shown["$defs"][inner] == shown["properties"]["leg"]
