"""What a model is told of a tool, the arguments that models send, and what tools return."""

import asyncio
import collections
import dataclasses
import datetime
import decimal
import email
import enum
import ipaddress
import itertools
import json
import sqlite3
import threading
from pathlib import Path
from typing import Annotated, Literal, NotRequired, TypedDict
from xml.etree import ElementTree

import numpy
import pandas
import pytest
from pydantic import BaseModel, Field
from typing_extensions import Doc

from agentloop import Agent, ConfigError, ModelError, RunContext, tool
from agentloop.testing import ScriptedModel, call


def told(function, arguments=None, **options):
    script = ScriptedModel(call("work", **arguments or {}), "ok")
    agent = Agent(script, tools=[tool(function, name="work", **options)])
    return agent.run_sync("?", deps="D").steps[0].results[0].content


DOCSTRINGS = {
    "google": "Send it.\n\nArgs:\n    to (str): Who gets\n        it.\n\nRaises:\n    OSError: If offline.\n\nNote:\n    Costs money.",
    "numpy": "Send it.\n\nParameters\n----------\nto : str\n    Who gets\n    it.\n\nRaises\n------\nOSError\n    If offline.\n\nNotes\n-----\nCosts money.",
    "sphinx": "Send it.\n\n:param str to: Who gets\n    it.\n:type to: str\n:raises OSError: If offline.\n\nCosts money.",
    "heading first": "Args:\n        to: Who gets it.\n\n    Send it. If offline. Costs money.",
}


@pytest.mark.parametrize("text", DOCSTRINGS.values(), ids=DOCSTRINGS)
def test_the_model_is_told_all_of_a_docstring(text):
    def send(to: str) -> None: ...

    send.__doc__ = text
    schema = tool(send).spec.schema
    assert schema.parameters["properties"]["to"]["description"] == "Who gets it."
    assert all(words in schema.description for words in ("Send it.", "If offline.", "Costs money."))
    assert "Who gets" not in schema.description


def test_and_all_of_an_annotation():
    def weigh(
        a: Annotated[int, Doc("Grams."), Field(gt=0)], b: Annotated[str, "A unit."] | None = None
    ):
        """Args:
        a: The mass.
        """

    fields = tool(weigh).spec.schema.parameters["properties"]
    assert (fields["a"]["description"], fields["b"]["description"]) == (
        "The mass. Grams.",
        "A unit.",
    )


class Size(TypedDict):
    width: int
    depth: NotRequired[int]


def order(item: str, count: int = 1, size: Size | None = None, tags: list[str] = (), mode: Literal["a", "b"] = "a", note: str = "-"):  # fmt: skip
    return [item, count, size, tags, mode, note]


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        ({"count": None, "mode": "", "tags": "null"}, {}),
        ({"count": "3", "tags": '["x", 5]'}, {1: 3, 3: ["x", "5"]}),
        ({"size": '{"width": "2", "depth": null}'}, {2: {"width": 2}}),
        ({"size": "None", "note": ""}, {5: ""}),
        ({"note": "null", "item": "[1]"}, {0: "[1]", 5: "null"}),
    ],
)
def test_arguments_are_read_by_the_schema(sent, expected):
    usual = dict(enumerate(["pen", 1, None, [], "a", "-"]))
    assert json.loads(told(order, {"item": "pen", **sent})) == list((usual | expected).values())


SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "days": {"type": "integer", "maximum": 7}},
    "required": ["city"],
}


@pytest.mark.parametrize(
    ("sent", "said"),
    [
        ({"city": "Oslo", "days": "3"}, '["D","Oslo",3]'),
        ({"city": "Oslo", "days": None}, '["D","Oslo",1]'),
        ({"city": "Oslo", "days": 9}, "days: 9 is greater than the maximum of 7"),
        ({"days": 2}, "'city' is a required property"),
        ({"city": "Oslo", "context": "mine"}, "context: there is no such parameter"),
    ],
)
def test_a_tool_from_a_json_schema(sent, said):
    def forecast(context: RunContext, city, days=1):
        return [context.deps, city, days]

    assert said in told(forecast, sent, parameters=SCHEMA)


def test_a_schema_tools_rule_gets_its_keywords():
    pay = tool(
        lambda **values: "paid",
        name="pay",
        parameters=SCHEMA,
        requires_approval=lambda days: days > 2,
    )
    agent = Agent(ScriptedModel(call("pay", city="Oslo", days=3)), tools=[pay])
    assert agent.run_sync("?").status == "paused"


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"type": "array"}, "of an object"),
        ({"required": "city"}, "not a JSON schema"),
        (SCHEMA, "does not take"),
    ],
)
def test_a_schema_that_cannot_serve_is_refused(schema, cause):
    with pytest.raises(ConfigError, match=cause):
        tool(lambda city: None, name="work", parameters=schema)


class Customer:
    def __init__(self):
        self.name, self._password = "Ann", "x"


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Box:
    inside: object


def cursor():
    db = sqlite3.connect(":memory:")  # which only its own thread may use
    db.row_factory = sqlite3.Row
    return db.execute("SELECT 1 AS id UNION SELECT 2")


RESULTS = {
    "cursor": (cursor, [{"id": 1}, {"id": 2}]),
    "array": (lambda: {"a": numpy.arange(2000), "s": numpy.float32(0.5)}, {"a": list(range(2000)), "s": 0.5}),
    "structured array": (lambda: numpy.array([(1, 2)], [("x", "i4"), ("y", "i4")]), [{"x": 1, "y": 2}]),
    "data frame": (lambda: pandas.DataFrame({"n": [1.0, None] * 50}), {"columns": ["n"], "data": [[1.0], [None]] * 50}),
    "labelled frame": (lambda: pandas.DataFrame({"n": [1]}, index=["a"]), {"index": ["a"], "columns": ["n"], "data": [[1]]}),
    "series": (lambda: pandas.Series({"a": 1}), {"a": 1}),
    "object": (lambda: Box([Customer()]), {"inside": [{"name": "Ann"}]}),
    "named tuple": (lambda: collections.namedtuple("Point", "x y")(1, 2), {"x": 1, "y": 2}),
    "views": (lambda: {(1, 2): {"a": 1}.items(), 3: range(2)}, {"[1,2]": [["a", 1]], "3": [0, 1]}),
    "scalars": (
        lambda: [Colour.RED, decimal.Decimal("1.10"), datetime.date(2027, 1, 2), Path("a"), ipaddress.ip_network("10.0.0.0/8"), KeyError("k")],
        ["red", "1.10", "2027-01-02", "a", "10.0.0.0/8", "KeyError: 'k'"],
    ),
    "a bad file name": (lambda: {"caf\udce9": "\udce9"}, {"caf?": "?"}),
}  # fmt: skip


@pytest.mark.parametrize(("make", "data"), RESULTS.values(), ids=RESULTS)
def test_a_result_goes_as_its_data(make, data):
    assert json.loads(told(make)) == data


def test_a_result_with_no_data_is_an_error():
    (circle := []).append(circle)
    values = [object(), threading.Lock(), len, circle]
    while values:
        assert told(lambda: [values.pop()]).startswith("Error: the call ran, but its result")


def test_a_generator_in_a_result_is_held_to_the_timeout():
    stop = threading.Event()

    async def rows():
        return {"rows": (stop.wait(0.01) for _ in itertools.count())}

    assert "timed out" in told(rows, timeout=0.2)


def test_an_async_tools_generator_is_not_read_on_the_loop():
    async def where():
        return (asyncio._get_running_loop() is None for _ in range(1))

    assert told(where) == "[true]"


def test_a_bug_is_logged_with_its_traceback_and_no_private_text(caplog):
    def buggy(name: str):
        return {}[name]

    told(buggy, {"name": "PRIVATE"})
    assert "KeyError" in caplog.text and "return {}[name]" in caplog.text
    assert "PRIVATE" not in caplog.text


class Review(BaseModel):
    faults: list[str] = []


@dataclasses.dataclass
class Tally:
    faults: int = 0


@pytest.mark.parametrize("kind", [Review, Tally])
@pytest.mark.parametrize(
    "empty", [call("final_result"), call("final_result", properties={"faults": 1}), "{}"]
)
def test_an_output_of_only_defaults_is_no_answer(kind, empty):
    with pytest.raises(ModelError, match="none of the fields"):
        Agent(ScriptedModel(*[empty] * 4), output_type=kind).run_sync("?")


@pytest.mark.parametrize(
    ("kind", "answer", "expected"),
    [
        (Review, call("final_result", faults=[]), Review()),
        (list[Size], call("final_result", value=[{"width": 1}]), [{"width": 1}]),
        (Review | str, call("final_result", value='{"faults": ["a"]}'), Review(faults=["a"])),
        (Size | str, call("final_result", value='{"a": 1}'), '{"a": 1}'),
        (Size | str, "[1, 2]", "[1, 2]"),
    ],
)
def test_outputs(kind, answer, expected):
    assert Agent(ScriptedModel(answer), output_type=kind).run_sync("?").output == expected


def test_an_empty_last_answer_can_be_allowed():
    script, save = ScriptedModel("", call("save"), ""), tool(lambda: "ok", name="save")
    result = Agent(script, tools=[save], allow_empty_answer=True).run_sync("?")
    assert (result.status, result.output, len(result.recoveries)) == ("completed", "", 1)


class Page:
    def __init__(self):
        self._rows, self.total = [1, 2], 40

    def __iter__(self):
        return iter(self._rows)


class Sized:
    @property
    def size(self):
        return 3


class Crate(Sized):
    def __repr__(self):
        return "Crate(...)"

    __str__ = __repr__


@pytest.mark.parametrize(
    ("value", "data"),
    [
        (pandas.Series({0: 2, 5: 1}), {"0": 2, "5": 1}),
        ([pandas.NA, b"hello"], [None, "hello"]),
        (numpy.array(["2024-01-01"], "datetime64[ns]"), ["2024-01-01T00:00:00.000000000"]),
        (numpy.array([(1, 2.5)], [("a", int), ("b", float)])[0], {"a": 1, "b": 2.5}),
        ({1: "a", "1": "b"}, [["1", "a"], ["1", "b"]]),
        (Page(), {"total": 40, "items": [1, 2]}),
        (Crate(), {"size": 3}),
        (email.message_from_string("Subject: Hi\n\nBody"), "Subject: Hi\n\nBody"),
        (ElementTree.fromstring('<a b="1">c</a>'), '<a b="1">c</a>'),
    ],
)
def test_no_part_of_a_result_is_lost(value, data):
    assert json.loads(told(lambda: value)) == data


@pytest.mark.parametrize(
    "text",
    [
        "Args:\n    wait (int, in milliseconds): How long.\n    Note: At most 5.",
        "Note: At most 5.\n\nParameters\n----------\nwait : int, in milliseconds\n    How long.",
        "Note: At most 5.\n\n:param wait: How long.\n:type wait: int, in milliseconds",
    ],
)
def test_remarks_among_the_parameters_are_told(text):
    def pause(wait: int) -> None: ...

    pause.__doc__ = text
    schema = tool(pause).spec.schema
    assert schema.description == "Note: At most 5."
    described = schema.parameters["properties"]["wait"]["description"]
    assert described == "How long. (int, in milliseconds)"
