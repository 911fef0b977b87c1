"""Seeded properties of the parsers. FUZZ_EXAMPLES sets how many cases run."""

import json
from dataclasses import replace
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kit import ROOT

from agentloop import (
    Agent,
    Message,
    Request,
    tool,
)
from agentloop.markup.calls import find_printed, find_printed_at_end
from agentloop.markup.traces import TraceSplitter
from agentloop.models import Dialect
from agentloop.models.apis import APIS
from agentloop.models.apis.sse import BadReply
from agentloop.models.catalogue import read_catalogue
from agentloop.models.server_errors import Refusal
from agentloop.request import ToolSchema
from agentloop.testing import ScriptedModel
from agentloop.toolkits import check_citations
from agentloop.util.text import clip, printable

chat, responses = APIS["chat"], APIS["responses"]
TOOLS = [ToolSchema("f", "", {})]
REQUEST = Request(messages=[Message("user", "?")], max_tokens=1000)


RECORDINGS = sorted((ROOT / "tests/data/llama-server").iterdir())


def pieces(data, cuts):
    edges = sorted({0, len(data), *(cut % (len(data) + 1) for cut in cuts)})
    return [data[start:end] for start, end in pairwise(edges)]


def parsed(wire, chunks):
    reader = wire.reader(REQUEST, Dialect())
    try:
        for chunk in [*chunks, None]:
            reader.feed(chunk)
    except BadReply:
        return "bad"
    return replace(
        reader.reply(""), first_output=None, thinking=None, seconds=None
    ), reader.complete


def split(chunks):
    splitter, parts = TraceSplitter(), {"text": "", "reasoning": ""}
    for kind, text in [d for chunk in chunks for d in splitter.feed(chunk)] + splitter.feed(
        "", True
    ):
        if kind == "discard":
            parts = {"text": "", "reasoning": parts["reasoning"] + parts["text"]}
        else:
            parts[kind] += text
    return parts["reasoning"].strip(), parts["text"].strip()


def texts(*fragments):
    return st.lists(st.sampled_from(fragments), max_size=14).map("".join)


cuts = st.lists(st.integers(0, 10**6), max_size=30)


tagged = texts(
    "<think>",
    "</think>",
    "<thinking>",
    "</thinking>",
    "`",
    "```",
    "\n",
    " ",
    "a",
    "B.",
    "<",
    "é",
    "and",
    '{"',
    '"',
    "    ",
)


keys = st.sampled_from(
    [
        "choices",
        "delta",
        "message",
        "content",
        "reasoning",
        "reasoning_details",
        "tool_calls",
        "function",
        "name",
        "arguments",
        "id",
        "index",
        "usage",
        "error",
        "type",
        "item",
        "response",
        "output",
        "summary",
        "text",
        "finish_reason",
        "data",
        "models",
        "meta",
        "code",
        "status",
    ]
)


words = st.sampled_from(
    ["", "x", "{}", "stop", "thinking", "reasoning", "message", "function_call", "completed",
     "response.completed", "response.output_item.done", "response.output_text.delta"]
)  # fmt: skip


documents = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 500) | words,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=4),
    max_leaves=15,
)


@given(st.sampled_from(RECORDINGS), st.sampled_from([b"\n", b"\r\n", b"\r"]), st.booleans(), cuts)
def test_a_recorded_reply_parses_the_same_however_its_bytes_are_split(file, newline, bom, cuts):
    wire, data = responses if "responses" in file.name else chat, file.read_bytes()
    saved = b"\xef\xbb\xbf" * bom + data.replace(b"\n", newline)
    assert parsed(wire, pieces(saved, cuts)) == parsed(wire, [data]) != "bad"


@given(tagged, cuts, cuts)
def test_inline_tags_parse_the_same_however_deltas_and_bytes_are_split(text, by_delta, by_byte):
    chunks = [{"choices": [{"delta": {"content": piece}}]} for piece in pieces(text, by_delta)]
    data = "".join(
        f"data: {json.dumps(chunk, ensure_ascii=False)}\n\n" for chunk in chunks
    ).encode()
    assert split(pieces(text, by_delta)) == split([text])
    assert parsed(chat, pieces(data, by_byte)) == parsed(chat, [data])


@pytest.mark.parametrize(
    ("text", "reasoning", "answer"),
    [
        ("a</think>B", "a", "B"),
        ("<think>a</think>It emits:\n</think>\nDone.", "a", "It emits:\n</think>\nDone."),
        ("<think>a</think>It has tags. </think> is one.", "a", "It has tags. </think> is one."),
        ("<think>a</think>Sure. <think>b</think>Yes.", "ab", "Sure. Yes."),
        ("<think>a</think>One.\n<think> opens it.", "a", "One.\n<think> opens it."),
        ("<think>a </think>b.</think>C", "a b.", "C"),
        ("Use ``` here.\n</think>B", "Use ``` here.", "B"),
        ("<think>end with `</think>` then</think>B", "end with `</think>` then", "B"),
        *(
            (text, "", text)
            for text in (
                "It ends with </think> and goes on.",
                "One.\n<think>a</think>\nTwo.",
                "analysis of it shows nothing.",
                "Use the <think> tag to reason.",
                "Use <think> to open a block and </think> to close it.",
                '{"prompt": "Reason in <think>steps</think> first"}',
                "It wraps them in <think> and </think> tags.",
                "```xml\n<think>a</think>\n```",
                "Example:\n\n    <think>a</think>",
                "See: ```text\n<think>a</think>\n```",
                "模板如下：```\n<think>a</think>\n```",
                "**Template:** ```\n<think>a</think>\n```",
                "Template: ~~~xml\n<think>a</think>\n~~~",
                r'{"a":"x\\","b":"<think>k</think>"}',
                '```py\nfence = "```"\n<think>a</think>\n```',
            )
        ),
    ],
)
def test_what_counts_as_thinking(text, reasoning, answer):
    assert split(list(text)) == (reasoning, answer)


@given(st.sampled_from(RECORDINGS), st.data())
def test_a_mutated_reply_is_read_or_refused_but_never_crashes(file, data):
    wire, raw = responses if "responses" in file.name else chat, file.read_text()
    lines = [line[6:] for line in raw.splitlines() if line.startswith("data: {")] or [raw]
    loaded = [json.loads(line) for line in lines]
    node, key = loaded, data.draw(st.integers(-3, 2)) % len(loaded)
    while isinstance(node[key], dict | list) and node[key] and data.draw(st.integers(0, 5)):
        node = node[key]
        key = data.draw(st.sampled_from(list(node if isinstance(node, dict) else range(len(node)))))
    node[key] = data.draw(documents)
    form = "data: {}\n\n" if file.suffix == ".sse" else "{}"
    outcome = parsed(wire, [form.format(json.dumps(each)).encode() for each in loaded])
    assert outcome == "bad" or isinstance(outcome[0].text + outcome[0].reasoning, str)


@given(st.sampled_from([chat, responses]), st.lists(documents, max_size=3), st.binary(max_size=20))
def test_any_stream_is_read_or_refused(wire, frames, noise):
    outcome = parsed(
        wire, [*(f"data: {json.dumps(frame)}\n\n".encode() for frame in frames), noise]
    )
    assert outcome == "bad" or outcome[0].usage.output_tokens >= 0


@given(documents, st.sampled_from([200, 400, 429]), st.text(max_size=12))
def test_any_error_body_or_catalogue_can_be_read(document, status, retry_after):
    refusal = Refusal.read(status, document, {"retry-after": retry_after})
    assert refusal.status >= 400 and (refusal.retry_after or 0) >= 0
    assert all(listing.name for listing in read_catalogue(document))


@given(
    texts(
        "<tool_call>",
        "</tool_call>",
        '{"name": "f", "arguments": {}}',
        "<function=f>",
        "</function>",
        "<parameter=a>",
        "</parameter>",
        "[",
        "]",
        "\n",
        "x ",
        "[TOOL_CALLS]",
    )
)
def test_nothing_in_a_code_fence_is_a_call(text):
    fenced = f"See:\n```\n{text}\n```"
    assert find_printed(fenced, TOOLS) is None and find_printed_at_end(fenced, TOOLS) == ()
    found = find_printed(text, TOOLS)
    assert all(
        call.malformed is None
        for call in (*(found.calls if found else ()), *find_printed_at_end(text, TOOLS))
    )


@given(
    texts(
        "[",
        "]",
        "(",
        ")",
        "<",
        ">",
        " ",
        "!",
        ".",
        "\n",
        "http://bad.test/x",
        "http://good.test/a ",
        "t",
    )
)
def test_no_unfetched_link_survives(report):
    assert "bad.test" not in check_citations(report, ["http://good.test/a"])[0]


@pytest.mark.parametrize(
    ("page", "is_code"),
    [
        ("```\n{}\n```", True),
        ("~~~sh\r\n{}\r\n~~~", True),
        ("```text\nEnd it with ```\n{}\n```", True),
        ("````md\n```\n{}\n```\n````", True),
        ('```\nmark = "```"\n{}\n```', True),
        ("1. ```\n   {}\n   ```\n2. Next.", True),
        ("> ```xml\n> {}\n> ```", True),
        ("```py\n# strips ```json``` fences\n{}\n```", True),
        ("```py\n# parse ```json ...``` blocks\n```\n{}", False),
        ("> ```py\n> x=1\n> ```\n{}", False),
        ("```py\nprint(1) ```\n{}", False),
        ("(```py\nprint(1)```)\n{}", False),
        ("Write ``a ` {}`` there.", True),
        ("```\nx\n```\n{}", False),
        ("```\nx```\n{}", False),
        ("```\nx=1```. Next.\n{}", False),
        ("Here: ```py\nx=1``` and so on.\n{}", False),
        ("```\nIt is written ```\n```\n{}\n\n```\nx\n```", False),
        ("It lacks its closing ```.\n{}\n\n```\nx\n```", False),
        ("Fences open with ```\n{}", False),
        ("Sure~~~\n{}\nBye~~~", False),
        ("```x``` is short.\n{}", False),
        ("A stray ` mark.\n{}", False),
        ("Use ``` for code.\n{}", False),
    ],
)
def test_tags_calls_and_links_agree_on_what_is_code(page, is_code):
    printed = '<tool_call>{"name": "f", "arguments": {}}</tool_call>'
    assert bool(split(page.format("A.</think>B"))[0]) != is_code
    assert (find_printed(page.format(printed), TOOLS) is None) == is_code
    assert (check_citations(page.format("get http://bad.test/x now"), [])[1] == []) == is_code


@pytest.mark.parametrize(
    "lead", ["```text\nEnd it with ```\n", "```\nreturn x ```\n", "````\nx\n```\n", "It is ```js\n"]
)
def test_a_call_that_may_stand_in_code_is_not_run_and_is_asked_about(lead):
    doubtful, ran = lead + '<tool_call>{"name": "f", "arguments": {}}</tool_call>', []
    agent = Agent(
        ScriptedModel(doubtful, doubtful, "Done."), tools=[tool(lambda: ran.append(1), name="f")]
    )
    assert (agent.run_sync("?").output, ran) == ("Done.", [])


@pytest.mark.parametrize(
    "report",
    [
        '[x](http://bad.test "a `b c") d`',
        "Wow ~~~ see http://bad.test ~~~",
        "As ```py\nhttp://bad.test here\n```",
        "`http://bad.test`",
        "```\nSee http://bad.test",
        "` a http://bad.test `",
    ],
)
def test_marks_that_set_no_example_hide_no_link(report):
    assert check_citations(report, [])[1] == ["http://bad.test"]


@given(st.text(), st.integers(0, 100))
def test_clipped_and_printable_text(text, limit):
    assert len(clip(text * 9, limit)) <= limit and not set(printable(text)) & set("\x1b\x9b\r\x07")
