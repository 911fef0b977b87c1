"""Edits that were copied loosely, and results that fit the model."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kit import ANSWER, model
from wire import call, results, say, use

from agentloop import Agent, ToolError
from agentloop.toolkits import Files

LOW = "def low(a, b):\n    if a < b:\n        return a\n    return b\n"
LOOSE = {
    "trailing": (LOW, "    if a < b: \n        return a", "    if a <= b: \n        return a", LOW.replace("<", "<=")),
    "dedented": (LOW, "if a < b:\n    return a", "if a < b:\n    if a:\n        a += 1\n    return a", LOW.replace("        return a", "        if a:\n            a += 1\n        return a")),
    "two for four": (LOW, "  if a < b:\n    return a", "  if a < b:\n    for _ in b:\n      pass", LOW.replace("return a", "for _ in b:\n            pass")),
    "from its first word": (LOW, "if a<b:\n        return a", "if a<b:\n        return a\n    else:\n        pass", LOW.replace("return a\n", "return a\n    else:\n        pass\n")),
    "flattened": (LOW, "if a < b:\nreturn a", "if a > b:\nreturn -a", LOW.replace("<", ">").replace("return a", "return -a")),
    "one line for two": (LOW, "return a", "a += 1\nreturn a", LOW.replace("return a", "a += 1\n        return a")),
    "short indent": (LOW, "    return a", "    a += 1\n    return a", LOW.replace("return a", "a += 1\n        return a")),
    "numbered": (LOW, "2\t    if a < b:\n3\t        return a", "2\t    if a < b:\n3\t        return 0", LOW.replace("return a", "return 0")),
    "tabs": ("if a:\n\tb()\n", "if a:\n    b()", "if a:\n    if c:\n        b()", "if a:\n\tif c:\n\t\tb()\n"),
    "crlf and bom": ("\ufeffa = 1 \r\nb = 2\r\n", "a = 1\nb = 2", "a = 1\nc = 0\nb = 2", "\ufeffa = 1 \r\nc = 0\r\nb = 2\r\n"),
    "blank lines": ("a = 1\n\n\nb = 2\n", "a = 1\nb = 2\n", "a = 1\nb = 3\n", "a = 1\n\n\nb = 3\n"),
    "look-alikes": ("# Gate\u00a0B’s “red” door – six.\n", "Gate B's \"red\" door - six", "Gate B's \"red\" door - ten", "# Gate\u00a0B’s “red” door – ten.\n"),
    "decomposed": ("cafe\u0301 = 1\n", "café = 1", "café = 2", "cafe\u0301 = 2\n"),
    "deletion, short indent": (LOW, "    return a\n", "", "def low(a, b):\n    if a < b:\n    return b\n"),
    "wrapped": ("if a:\n    say('x — y')\n", "say('x - y')", "if b:\n  say('x - y')", "if a:\n    if b:\n        say('x — y')\n"),
    "both ends": ("f(1, 'a  b', 2)\n", "f(1, 'a b', 2)", "g(1, 'a b', 3)", "g(1, 'a  b', 3)\n"),
    "deletion": (LOW, "if a < b:\n  return a\n", "", "def low(a, b):\n    return b\n"),
}  # fmt: skip


@pytest.mark.parametrize(("before", "old", "new", "after"), LOOSE.values(), ids=LOOSE)
def test_a_loose_edit_lands_in_the_files_own_style(tmp_path, before, old, new, after):
    (tmp_path / "a.py").write_bytes(before.encode())
    Files(tmp_path).edit_file("a.py", old, new)
    assert (tmp_path / "a.py").read_bytes().decode() == after


@pytest.mark.parametrize(
    ("old", "told"),
    [
        ("x=1", "at lines 1, 3, 4"),
        ("if  total > limits:", "nearest lines are:\n1\tx = 1\n2\tif total > limit:\n3"),
        ("    y = 2", "not found"),
        ("to tal", "not found"),
        ("7\tself.y = 2", "not found"),
        ("n + 1", "at lines 6, 7"),
        (" \n\n ", "Read the file"),
    ],
)
def test_an_edit_that_is_in_doubt_changes_nothing(tmp_path, old, told):
    (tmp_path / "a").write_text(
        text := "x = 1\nif total > limit:\n    x = 1\nx  = 1\nself.y = 2\nn+1\nn + 10\n"
    )
    with pytest.raises(ToolError, match=told):
        Files(tmp_path).edit_file("a", old, "z")
    assert (tmp_path / "a").read_text() == text


def test_replace_all(tmp_path):
    (tmp_path / "a").write_bytes(b"f(a)\r\n  f(a) + f(a)\r\n")
    assert Files(tmp_path).edit_file("a", "f(a)", "g(a)", True) == "Edited a at lines 1, 2, 2."
    Files(tmp_path).edit_file("a", "g( a )", "g( b )", True)
    assert (tmp_path / "a").read_bytes() == b"g(b)\r\n  g(b) + g(b)\r\n"


@given(
    depths=st.lists(st.integers(0, 3), min_size=2, max_size=8),
    files_unit=st.sampled_from(["  ", "    ", "\t"]),
    models_unit=st.sampled_from(["", "  ", "    ", "\t"]),
    ending=st.sampled_from(["\n", "\r\n", " \n", "\n\n"]),
    data=st.data(),
)
def test_only_the_changed_word_changes(
    tmp_path_factory, depths, files_unit, models_unit, ending, data
):
    first, changed, last = sorted(data.draw(st.integers(0, len(depths) - 1)) for _ in range(3))
    text = "".join(f"{files_unit * depth}w{n} = {n}{ending}" for n, depth in enumerate(depths))
    old = "\n".join(f"{models_unit * depths[n]}w{n}={n}" for n in range(first, last + 1))
    (file := tmp_path_factory.getbasetemp() / "loose").write_bytes(text.encode())
    Files(file.parent).edit_file("loose", old, old.replace(f"w{changed}", "word"))
    assert file.read_bytes().decode() == text.replace(f"w{changed}", "word")


def test_a_change_that_breaks_the_syntax_is_pointed_out(tmp_path):
    (tmp_path / "a.py").write_text(LOW)
    assert "syntax error: expected ':', at line 2" in Files(tmp_path).edit_file("a.py", "b:", "b")
    assert "syntax error" in Files(tmp_path).write_file("a.json", "{")


def test_no_one_is_asked_about_an_edit_that_cannot_apply(serve, tmp_path):
    (tmp_path / "a").write_text("one")
    pairs, asked = [("nine", "ten"), ("one", "two"), ("two", "three")], []
    edits = (call("edit_file", {"path": "a", "old": old, "new": new}) for old, new in pairs)
    server = serve([use(*edits), say(ANSWER)])
    Agent(
        model(server),
        tools=[Files(tmp_path, requires_approval=True)],
        approver=lambda call: asked.append(call.arguments["old"]) or True,
    ).run_sync("Go")
    assert asked == ["one", "two"] and (tmp_path / "a").read_text() == "three"
    assert "not found" in results(server.requests[1])[0]


@pytest.mark.parametrize("line", ["plain words " * 5, "数字" * 20, "1,2;" * 9000])
def test_pages_fit_the_window_and_leave_no_line_out(serve, tmp_path, line):
    (tmp_path / "a").write_text(f"{line}\n" * 900)
    server = serve([use(call("read_file", {"path": "a"})), say(ANSWER)])
    result = Agent(model(server, context_window=8000), tools=[Files(tmp_path)]).run_sync("Go")
    *lines, more = results(server.requests[1])[0].split("\n")
    assert not result.recoveries and re.search(rf"offset={len(lines) + 1}\.", more)


def test_text_in_another_encoding_is_named_and_never_lost(tmp_path):
    (tmp_path / "old.csv").write_bytes("Müller;5\n".encode("cp1252"))
    (tmp_path / "wide.csv").write_bytes("Müller;5\n".encode("utf-16-le"))
    (tmp_path / "fine.py").write_text("MARK = '\ufffd'\n")
    files = Files(tmp_path)
    assert "not UTF-8" in files.read_file("old.csv") and "UTF" not in files.read_file("fine.py")
    told = files.grep("Müller")
    assert "old.csv" in told and "wide.csv" in told and "fine.py" not in told
    with pytest.raises(ToolError, match="would lose letters"):
        files.write_file("old.csv", "M\ufffdller;6\n")
