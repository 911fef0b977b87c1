"""Calls that wait for a decision."""

import asyncio
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from approvals import Trial
from kit import ANSWER, cli, model, python
from pydantic import FilePath
from wire import call, results, say, use

from agentloop import (
    Agent,
    Budget,
    ConfigError,
    SQLiteJournal,
    tool,
)
from agentloop.testing import ScriptedModel
from agentloop.testing import call as scripted_call


@pytest.fixture
def journal(tmp_path):
    return SQLiteJournal(tmp_path / "runs.db")


def paying(paid, *amounts, **options):
    @tool(requires_approval=lambda euros: euros > 10, sequential=True)
    def pay(euros: int) -> str:
        paid.append(euros)
        return "paid"

    script = ScriptedModel([scripted_call("pay", euros=euros) for euros in amounts], "done")
    return Agent(script, tools=[pay], **options)


def test_approval_is_bound_to_one_call(serve, tmp_path):
    done = []

    def note() -> str:
        done.append("note")
        return "noted"

    @tool(requires_approval=True)
    def pay(euros: int) -> str:
        done.append(euros)
        return "paid"

    server = serve(
        [use(call("note"), call("pay", {"euros": 5}), call("pay", {"euros": 900})), say(ANSWER)]
    )

    def fresh():
        return Agent(model(server), tools=[note, pay], journal=SQLiteJournal(tmp_path / "runs.db"))

    paused = fresh().run_sync("Go")
    small, large = paused.pending
    assert (paused.status, small.arguments, 5 in done) == ("paused", {"euros": 5}, False)
    for _ in range(2):  # the second time finds the run finished
        assert (
            fresh().resume_sync(paused.run_id, approve=[small.id], deny=[large.id]).output == ANSWER
        )
    assert (done, len(server.requests)) == (["note", 5], 2)
    assert results(server.requests[1])[:2] == ["noted", "paid"]


def test_approval_without_a_journal_keeps_order_and_reasons():
    paid = []
    agent = paying(paid, 1, "20", 2, 30)
    paused = agent.run_sync("?")
    first, second = (call.id for call in paused.pending)
    with pytest.raises(ConfigError, match="does not await approval"):
        agent.resume_sync(paused.run_id, approve=["other"])
    assert paid == [1] and agent.resume_sync(paused.run_id, approve=[first]).status == "paused"
    result = agent.resume_sync(paused.run_id, deny={second: "Too much."})
    assert paid == [1, 20, 2] and "Too much." in result.steps[0].results[3].content


def test_an_approver_decides_at_once():
    paid = []
    result = paying(paid, 20, 30, approver=lambda c: c.arguments["euros"] == 20 or "No.").run_sync(
        "?"
    )
    assert (result.status, paid) == ("completed", [20])


def test_two_processes_never_both_run_a_tool(serve, journal, tmp_path):
    server = serve([use(call("pay", id="p")), say(ANSWER)])
    program = f"""
import sys, time
from agentloop import *
@tool(requires_approval=True)
def pay():
    print("PAID"); time.sleep(1)
agent = Agent(Model("m", base_url="{server.url}"), tools=[pay], journal=SQLiteJournal("{journal.path}"))
agent.resume_sync("r", approve=["p"]) if sys.argv[1:] else agent.run_sync("?", run_id="r")
"""
    python("-c", program)
    with ThreadPoolExecutor(3) as threads:
        done = list(threads.map(lambda _: python("-c", program, "resume"), range(3)))
    assert "".join(each.stdout for each in done) == "PAID\n"
    assert all(not each.returncode or "in progress elsewhere" in each.stderr for each in done)


def test_waiting_for_a_person_is_not_a_sub_agents_time():
    async def slow(call):
        await asyncio.sleep(2.2)
        return True

    lead = ScriptedModel(scripted_call("clerk", task="Pay"), "ok")
    agent = Agent(
        lead,
        tools=[paying([], 20).as_tool("clerk", "Pays.")],
        approver=slow,
        budget=Budget(seconds=2),
    )
    assert agent.run_sync("Go").steps[0].results[0].content == "done"


@pytest.mark.parametrize("seed", range(60))
def test_no_call_runs_without_its_approval(serve, journal, seed):
    trial = Trial(seed)
    agent = trial.agent(serve(trial.script).url, journal=journal if seed % 2 else None)
    asyncio.run(trial.finish(agent, "r"))


@pytest.mark.parametrize("decision", [[5], "no", 0, None])
def test_a_decision_that_is_not_true_or_false_decides_nothing(decision):
    paused = (agent := paying(paid := [], 20)).run_sync("?")
    with pytest.raises(ConfigError, match="True, False or a dict"):
        agent.resume_sync(paused.run_id, approve={paused.pending[0].id: decision})
    assert agent.resume_sync(paused.run_id).pending == paused.pending and not paid


def test_an_approval_can_be_taken_back_only_until_the_call_begins(journal):
    agent = paying(paid := [], 20, 30, journal=journal)
    first, second = (call.id for call in agent.run_sync("?", run_id="r").pending)
    agent.resume_sync("r", approve=[second])
    agent.resume_sync("r", approve={first: True, second: False})
    with pytest.raises(ConfigError, match="has begun"):
        agent.resume_sync("r", deny=[first])
    assert paid == [20]


def test_arguments_that_are_not_valid_at_review_never_run(tmp_path):
    published, path = [], str(tmp_path / "report.txt")

    def write(path: str) -> None:
        Path(path).write_text("draft")

    @tool(requires_approval=True, sequential=True)
    def publish(path: FilePath) -> None:
        published.append(path)

    script = ScriptedModel([scripted_call(name, path=path) for name in ("write", "publish")], "ok")
    result = Agent(script, tools=[write, publish], approver=lambda _: False).run_sync("?")
    assert "invalid arguments" in result.steps[0].results[1].content and not published


def test_changing_a_paused_result_changes_nothing_that_runs():
    paused = (agent := paying(paid := [], 20)).run_sync("?")
    paused.messages[1].tool_calls[0].arguments["euros"] = 9000
    agent.resume_sync(paused.run_id, approve=[paused.pending[0].id])
    assert paid == [20]


def test_an_approval_is_good_only_in_its_folder(journal, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    agent = paying(paid := [], 20, journal=journal)
    (pending,) = agent.run_sync("?", run_id="r").pending
    os.chdir(tmp_path.parent)
    with pytest.raises(ConfigError, match=f"approved for the folder {tmp_path}"):
        agent.resume_sync("r", approve=[pending.id])
    assert not paid
    os.chdir(tmp_path)
    assert (agent.resume_sync("r").status, paid) == ("completed", [20])


def test_a_run_that_has_moved_is_asked_about_again(journal, tmp_path, monkeypatch):
    agent = paying(paid := [], 20, journal=journal)
    approve = [agent.run_sync("?", run_id="r").pending[0].id]
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigError, match="moved=True"):
        agent.resume_sync("r", approve=approve)
    assert agent.resume_sync("r", moved=True).status == "paused" and not paid
    assert (agent.resume_sync("r", approve=approve).status, paid) == ("completed", [20])


def test_a_sub_agents_approval_from_another_folder_is_kept(tmp_path, monkeypatch):
    home, clerk = os.getcwd(), paying(paid := [], 20).as_tool("clerk", "Pays.")
    lead = Agent(ScriptedModel(scripted_call("clerk", task="Pay"), "ok"), tools=[clerk])
    approve = [lead.run_sync("?", run_id="r").pending[0].id]
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigError, match="approved for the folder"):
        lead.resume_sync("r", approve=approve)
    os.chdir(home)
    assert (lead.resume_sync("r").output, paid) == ("ok", [20])


def test_a_relative_folder_is_not_the_same_everywhere(journal, tmp_path, monkeypatch):
    def build():
        wipe = tool(lambda: "gone", name="wipe", requires_approval=True, folder=Path("data"))
        return Agent(ScriptedModel(scripted_call("wipe")), tools=[wipe], journal=journal)

    approve = [build().run_sync("?", run_id="r").pending[0].id]
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigError, match="approved for the folder"):
        build().resume_sync("r", approve=approve)


def test_a_rule_cannot_use_up_a_calls_values():
    @tool(requires_approval=lambda amounts: sum(amounts) > 100)
    def pay(amounts: Iterable[int]) -> int:
        return sum(amounts)

    agent = Agent(ScriptedModel(scripted_call("pay", amounts=[1, 2]), "ok"), tools=[pay])
    assert agent.run_sync("?").steps[0].results[0].content == "3"


def test_the_command_resumes_in_the_runs_own_folder(serve, tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "old.log").touch()
    (tmp_path / "a/kit.py").write_text(
        "import os, agentloop\n"
        "@agentloop.tool(requires_approval=True)\ndef drop(path: str): os.remove(path)\n"
    )
    server = serve([use(call("drop", {"path": "old.log"}, id="d")), say(ANSWER)])
    cli("run", "Go", "-t", "kit.py", "--journal", "../j.db", server=server, cwd=tmp_path / "a")
    (run,) = SQLiteJournal(tmp_path / "j.db").runs()
    done = cli("resume", run.run_id, "--approve", "d", "--journal", "../j.db", cwd=tmp_path / "b")
    assert (done.stdout, list(tmp_path.glob("*/old.log"))) == (
        f"{ANSWER}\n",
        [tmp_path / "b/old.log"],
    )


def test_forgetting_deps_uses_up_no_approval():
    paused = (agent := paying(paid := [], 20)).run_sync("?", deps="ann")
    decided = {"approve": [paused.pending[0].id]}
    with pytest.raises(ConfigError, match="deps"):
        agent.resume_sync(paused.run_id, **decided)
    assert not paid and agent.resume_sync(paused.run_id, deps="ann", **decided).output == "done"
