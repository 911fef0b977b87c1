"""Evaluations, from Python and from the command."""

import asyncio
import json
import subprocess
import sys

import pytest
from actors import lookup, researcher
from kit import cli, model, until
from wire import Deltas, call, refuse, results, say, use

from agentloop import (
    Agent,
    Budget,
    ConfigError,
    ModelError,
    Pool,
    SQLiteJournal,
    ThinkingPolicy,
    tool,
)
from agentloop.evals import Case, evaluate, read_cases
from agentloop.testing import ScriptedModel

SUMS = [Case(f"{n} + {n}", 2 * n, id=f"sum {n}") for n in range(1, 5)]


def adder(body):
    """Right if it may think, and otherwise only for small numbers."""
    n = int(body["messages"][-1]["content"].split()[0])
    if body.get("reasoning_effort") == "none":
        return say(f"It is {2 * n if n < 3 else 0}.")
    return say(f"It is {2 * n}.", reasoning_content="<b>Adding</b> it up. " * 20)


def run(*arguments, **options):
    return asyncio.run(evaluate(*arguments, **options))


def write_cases(folder):
    lines = (json.dumps({"prompt": case.prompt, "expected": case.expected}) for case in SUMS)
    (folder / "sums.jsonl").write_text("\n".join(lines))


def test_agents_are_compared(serve):
    served = model(serve(adder), price=(1, 2))
    report = run({"full": Agent(served), "none": Agent(served, reasoning_effort="none")}, SUMS)
    full, none = report.rows
    assert (full.accuracy, none.accuracy) == (1, 0.5) and full.cost > none.cost > 0
    assert none.interval == pytest.approx((0.15, 0.85), abs=0.001)
    assert "| none | 2 of 4 | 50% | 15% to 85% |" in report.markdown()
    page = report.page()
    for outcome in report.outcomes:
        anchor = f"run-{outcome.record.run_id}"
        assert f'href="#{anchor}"' in page and f'id="{anchor}"' in page
    assert "&lt;b&gt;Adding" in page and "<b>Adding" not in page and "<script" not in page


@pytest.mark.parametrize(
    ("expected", "answer", "is_right"),
    [
        ("paris", "It is PARIS.", True),
        ("no", "I know.", False),
        ("18", "It is 18.5.", False),
        ("北京", "首都是北京。", True),
        (1200, "Of 3, it is $1,200.", True),
        (4, r"So \boxed{4.00}, from 13.", True),
        (-5, "It is −5.", True),
        (-5, "Pages 3-5", False),
        (7, r"First \boxed{5}, no: \boxed{7}.", True),
        (0.5, r"\boxed{\frac{1}{2}}", True),
        (1024, r"\boxed{2^{10}}", True),
        (391, r"\boxed{17 \times 23 = 391}", True),
        (4, "It is 3/4", False),
        (4, "It is 4/0", False),
        (12345678901, "12345678902", False),
        (1e-5, "1e-5", True),
        (12, "The area is 12 m^2", True),
        ("5", "It is -5", False),
        ("It's Bogotá", "It’s Bogota\u0301", True),
        (7, "7 is wrong. It is 8.", False),
        ([], "No call.", True),
    ],
)
def test_scoring(expected, answer, is_right):
    report = run({"a": Agent(ScriptedModel(answer))}, [Case("?", expected)])
    assert report.outcomes[0].is_right is is_right


@pytest.mark.parametrize(("cities", "is_right"), [("ba", True), ("a", False), ("abb", False)])
def test_a_cases_own_tools_end_the_run_at_their_calls(serve, cities, is_right):
    server = serve([use(*(call("look", {"city": city, "days": 1}) for city in cities))])
    expected = [{"name": "look", "arguments": {"city": city}} for city in "ab"]
    agent = Agent(model(server), approver=lambda _: True)
    report = run({"a": agent}, [Case("?", expected, tools=[{"name": "look"}])])
    assert (report.outcomes[0].is_right, len(server.requests)) == (is_right, 1)


def test_only_new_or_interrupted_runs_are_paid_for(serve, tmp_path):
    is_down = True
    server = serve(lambda body: refuse(500, "Down") if is_down and "4" in str(body["messages"]) else adder(body))  # fmt: skip
    journal, served = SQLiteJournal(tmp_path / "runs.db"), model(server, retries=0)
    assert run({"a": Agent(served)}, SUMS, journal=journal).rows[0].failed == 1
    is_down = False
    assert run({"a": Agent(served)}, SUMS, journal=journal).rows[0].right == 4
    assert len(server.requests) == 5
    run({"a": Agent(served, instructions="Be brief.")}, SUMS, journal=journal)
    assert len(server.requests) == 9


def test_a_pool_is_charged_once_for_earlier_runs(serve, tmp_path):
    server, journal = serve(adder), SQLiteJournal(tmp_path / "runs.db")
    for pool in (Pool(50_000), again := Pool(50_000), again):
        run({"a": Agent(model(server), budget=Budget(pool=pool))}, SUMS, journal=journal)
        assert pool.spent_tokens == server.spent()


def test_a_server_that_never_answers_ends_it_after_three_cases(serve):
    server = serve([refuse(401, "Wrong key")])
    with pytest.raises(ModelError, match="Wrong key"):
        run({"a": Agent(model(server))}, SUMS, concurrency=1)
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"prompt": "a",}', "not JSON"),
        (b"[1]", "is an object"),
        (b'{"question": "a"}', "prompt"),
        (b'{"prompt": "a", "tools": [{}]}', "name"),
        (b'{"prompt": "caf\xe9"}', "UTF-8"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, cause):
    (tmp_path / "cases").write_bytes(b'\xef\xbb\xbf{"Prompt": "a", "expected": 1}\r\n\r\n' + line)
    with pytest.raises(ConfigError, match=f"line 3: .*{cause}"):
        read_cases(tmp_path / "cases")


def test_the_command(serve, tmp_path):
    write_cases(tmp_path)
    (tmp_path / "mine.py").write_text("def score(case, result):\n    return '0' in result.output")
    options = {"server": serve(adder), "cwd": tmp_path}
    arguments = ("eval", "sums.jsonl", "--effort", "none", "--try", "reasoning-tokens=900")
    done = cli(*arguments, **options)
    assert done.returncode == 0 and "effort=none           2 of 4" in done.stdout
    assert "<svg" in (tmp_path / "sums.eval.html").read_text()
    again = cli(*arguments, "--score", "mine.py", "--json", **options)
    assert [json.loads(line)["right"] for line in again.stdout.splitlines()] == [2, 0]
    assert len(options["server"].requests) == 8
    assert "The options are" in cli("eval", "sums.jsonl", "--try", "speed=9", **options).stderr


def test_the_command_goes_on_after_a_kill(serve, tmp_path):
    write_cases(tmp_path)
    server = serve(
        lambda body: Deltas([], end="stall") if len(server.requests) == 3 else adder(body)
    )
    arguments = ["eval", "sums.jsonl", "--try", "default", "--concurrency", "1"]
    command = [sys.executable, "-m", "agentloop", *arguments, "-m", "m", "--base-url", server.url]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as first:
        until(lambda: len(server.requests) == 3)
        first.kill()
    assert "4 of 4" in cli(*arguments, server=server, cwd=tmp_path).stdout
    assert len(server.requests) == 5


def test_a_changed_policy_function_or_deps_is_run_afresh(serve, tmp_path):
    server, journal = serve(adder), SQLiteJournal(tmp_path / "j")
    policies = [type("P", (ThinkingPolicy,), {"effort": each})() for each in ("low", "high")]
    tries = [(e, None) for e in (*policies, lambda _: "low", lambda _: "high")]
    for effort, deps in [*tries, (None, "alice"), (None, "bob")] * 2:
        agent = Agent(model(server), reasoning_effort=effort)
        run({"a": agent}, SUMS[:1], journal=journal, deps=deps)
    assert len(server.requests) == 6


def test_runs_that_a_pool_cut_short_are_shown_and_made_again_under_a_larger_one(serve, tmp_path):
    server, journal = serve(researcher()), SQLiteJournal(tmp_path / "j")

    def row(pool):
        agent = Agent(model(server), tools=[lookup], budget=Budget(pool=pool, steps=6))
        (outcome,) = (report := run({"a": agent}, SUMS[:1], journal=journal)).outcomes
        return report.rows[0].cut_short, outcome.record.root.stop_reason, len(server.requests)

    first = row(Pool(1200))
    assert first[:2] == (1, "total_tokens") and row(Pool(1200)) == first
    assert row(large := Pool(900_000))[1] == "steps" and large.spent_tokens == server.spent()


def test_a_run_that_waits_for_approval_says_so_and_goes_on_once_it_has_one(serve, tmp_path):
    server, journal = serve([use(call("pay")), say("2")]), SQLiteJournal(tmp_path / "j")
    tools = [tool(lambda: "paid", name="pay", requires_approval=True)]
    waiting = run({"a": Agent(model(server), tools=tools)}, SUMS[:1], journal=journal)
    assert "pay needs approval" in waiting.outcomes[0].error
    agent = Agent(model(server), tools=tools, approver=lambda _: True)
    assert run({"a": agent}, SUMS[:1], journal=journal).rows[0].right == 1


def test_one_refused_case_stops_neither_the_first_evaluation_nor_the_next(serve, tmp_path):
    server = serve(lambda body: refuse(403, "No") if "1 + 1" in str(body) else adder(body))
    for _ in range(2):
        agents, journal = {"a": Agent(model(server))}, SQLiteJournal(tmp_path / "j")
        (row,) = run(agents, SUMS, journal=journal, concurrency=1).rows
        assert (row.right, row.failed) == (3, 1)


def test_each_run_works_on_its_own_copy_of_a_folder_and_is_scored_by_the_check(serve, root):
    def coder(body):
        is_idle = body.get("reasoning_effort") == "none" or results(body)
        return say("Fixed.") if is_idle else use(call("shell", {"command": "echo 42 > n"}))

    (root / "n").write_text("41")
    (file := root.parent / "c.jsonl").write_text(
        '{"prompt": "Fix", "folder": "project", "check": "grep 42 n"}'
    )
    served = model(server := serve(coder))
    agents = {
        "acts": Agent(served, budget=Budget(steps=2)),
        "claims": Agent(served, reasoning_effort="none", budget=Budget(steps=2)),
    }
    for _ in range(2):
        report = run(agents, read_cases(file), journal=SQLiteJournal(root.parent / "c.db"))
        assert [row.right for row in report.rows] == [1, 0] and len(server.requests) == 4
    assert (root / "n").read_text() == "41"
