"""The journal and the connections, beside other writers, forks, kills and read-only disks."""

import asyncio
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from kit import ANSWER, model, need, provision, python, until
from wire import Deltas, say

from agentloop import Agent, AgentError, Hooks, SQLiteJournal, tool
from agentloop.testing import ScriptedModel, call

START = """
import asyncio, os, sys, time
from agentloop import *
agent = Agent(Model("m", base_url=sys.argv[1], max_concurrency=1), journal=SQLiteJournal(sys.argv[2]))
"""


@pytest.fixture
def journal(tmp_path):
    return SQLiteJournal(tmp_path / "runs.db")


def test_a_locked_file_holds_up_only_the_runs_that_write_to_it(journal):
    Agent(ScriptedModel("ok"), journal=journal).run_sync("First")

    async def beside(other):
        stored = asyncio.create_task(Agent(ScriptedModel("ok"), journal=journal).run("?"))
        await asyncio.sleep(0.1)
        await Agent(ScriptedModel("ok")).run("?")
        assert len(journal.runs()) == 1 and not stored.done()
        other.rollback()
        return await stored

    with closing(sqlite3.connect(journal.path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert asyncio.run(beside(other)).output == "ok"


def test_a_call_that_was_cancelled_before_it_began_still_runs(journal):
    class Lock(Hooks):
        def before_tool(self, context, call):
            if not locked.is_set():
                other.execute("BEGIN IMMEDIATE")
                locked.set()

    async def cancel_then_resume():
        run = asyncio.create_task(agent.run("?", run_id="r"))
        await locked.wait()
        await asyncio.sleep(0.05)
        run.cancel()
        other.rollback()
        await asyncio.wait([run])
        return await agent.resume("r")

    locked, pay = asyncio.Event(), tool(lambda: "paid", name="pay")
    agent = Agent(ScriptedModel(call("pay"), "ok"), tools=[pay], hooks=[Lock()], journal=journal)
    with closing(sqlite3.connect(journal.path, isolation_level=None)) as other:
        assert asyncio.run(cancel_then_resume()).steps[0].results[0].content == "paid"


def test_a_batch_needs_no_file_for_each_run(serve, journal):
    batch = """
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
async def main(): await asyncio.gather(*(agent.run("?") for _ in range(150)))
asyncio.run(main())
"""
    (server := serve([say(ANSWER)])).max_requests = 150
    assert python("-c", START + batch, server.url, journal.path).stderr == ""
    assert [run.status for run in journal.runs()] == ["completed"] * 150


def test_after_a_kill_only_what_was_sent_is_charged(serve, journal):
    batch = """
async def main(): await asyncio.gather(*(agent.run("?", run_id=name) for name in "abc"))
asyncio.run(main())
"""
    first = serve([Deltas([{"content": "It"}], end="stall")])
    with subprocess.Popen([sys.executable, "-c", START + batch, first.url, journal.path]) as killed:
        try:
            until(lambda: first.requests and len(journal.runs()) == 3)
            assert journal.read("a").status == journal.runs()[0].status == "running"
        finally:
            killed.kill()
    assert journal.read("a").status == journal.runs()[0].status == "interrupted"
    agent = Agent(model(serve([say(ANSWER)])), journal=journal)
    assert sorted(len(agent.resume_sync(name).recoveries) for name in "abc") == [0, 0, 1]


@pytest.mark.parametrize("ending", ["sys.exit()", "os._exit(0)"])
def test_a_parent_and_its_forks_all_keep_their_runs(serve, journal, ending):
    forking = f"""
agent.run_sync("before")
for _ in range(3):
    if not os.fork():
        [agent.run_sync("child") for _ in range(5)]
        {ending}
during = [agent.run_sync("during") for _ in range(5)]
[os.wait() for _ in range(3)]
print([each for run in (*during, agent.run_sync("after")) for each in run.recoveries])
"""
    done = python("-c", START + forking, serve([say(ANSWER)]).url, journal.path)
    assert (done.stdout, done.stderr, len(journal.runs())) == ("[]\n", "", 22)
    with closing(sqlite3.connect(journal.path)) as db:
        assert db.execute("PRAGMA integrity_check").fetchone() == ("ok",)


def test_a_child_does_not_keep_its_dead_parents_run_locked(serve, journal):
    orphan = """
def spawn() -> None:
    if not os.fork():
        sys.stdin.read()
    os._exit(0)
from agentloop.testing import ScriptedModel, call
Agent(ScriptedModel(call("spawn")), tools=[spawn], journal=agent.journal).run_sync("?", run_id="r")
"""
    command = [sys.executable, "-c", START + orphan, serve([]).url, journal.path]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as parent:
        parent.wait()
        assert until(lambda: journal.read("r").status == "interrupted", seconds=10)


@pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap makes the disk read-only")
@pytest.mark.parametrize("kept", [[""], ["", "-wal"], ["", "-wal", "-shm"]])
def test_a_read_only_disk_can_be_read(serve, journal, tmp_path, kept):
    ending = "os._exit(0)" if "-wal" in kept else ""  # a killed writer leaves its log behind
    run = f"agent.run_sync('?', run_id='r'); {ending}"
    python("-c", START + run, serve([say(ANSWER)]).url, journal.path)
    (disk := tmp_path / "disk").mkdir()
    for end in kept:
        shutil.copy(f"{journal.path}{end}", disk)
    confined = [need(provision.program, "bwrap"), "--dev-bind", "/", "/", "--ro-bind", disk, disk]
    for command, shown in (("runs", "completed"), ("show", ANSWER)):
        words = [sys.executable, "-m", "agentloop", command, "--journal", disk / "runs.db"]
        done = subprocess.run([*confined, *words], capture_output=True, text=True)
        assert shown in done.stdout, done.stderr


def test_reading_makes_no_file(journal):
    with pytest.raises(AgentError, match="no run 'r'"):
        journal.read("r")
    assert journal.runs() == [] and list(journal.path.parent.iterdir()) == []
