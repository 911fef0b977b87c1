"""The file: sharing it, managing it, and refusing a bad one."""

import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta

import pytest
import scenario
from actors import lookup
from kit import ANSWER, ROOT, TRACE, python

from agentloop import (
    Agent,
    AgentError,
    ConfigError,
    SQLiteJournal,
    tool,
)
from agentloop.testing import ScriptedModel
from agentloop.testing import call as scripted_call


@pytest.fixture
def journal(tmp_path):
    return SQLiteJournal(tmp_path / "runs.db")


def sql(journal, statement):
    with closing(sqlite3.connect(journal.path, isolation_level=None)) as db:
        return db.execute(statement).fetchall()


def paying(paid, *amounts, **options):
    @tool(requires_approval=lambda euros: euros > 10, sequential=True)
    def pay(euros: int) -> str:
        paid.append(euros)
        return "paid"

    script = ScriptedModel([scripted_call("pay", euros=euros) for euros in amounts], "done")
    return Agent(script, tools=[pay], **options)


def test_many_processes_share_a_new_file(journal):
    program = f"""
from agentloop import *
from agentloop.testing import ScriptedModel
for _ in range(20):
    Agent(ScriptedModel("ok"), journal=SQLiteJournal("{journal.path}")).run_sync("?")
"""
    with ThreadPoolExecutor(4) as threads:
        assert [each.stderr for each in threads.map(lambda _: python("-c", program), range(4))] == [
            ""
        ] * 4
    assert [run.status for run in journal.runs()] == ["completed"] * 80


def test_list_read_delete_and_prune(journal):
    for run_id in "ab":
        Agent(ScriptedModel("ok"), journal=journal).run_sync(
            "Hi", run_id=run_id, deps="DEPS-SECRET"
        )
    paying([], 20, journal=journal).run_sync("?", run_id="c")
    with pytest.raises(ConfigError, match="is taken"):
        Agent(ScriptedModel("ok"), journal=journal).run_sync("Hi", run_id="a")
    files = [path for path in journal.path.parent.iterdir() if path.is_file()]
    assert {path.stat().st_mode & 0o777 for path in files} == {0o600}
    assert not any(b"DEPS-SECRET" in path.read_bytes() for path in files)
    assert journal.read("a").output == "ok" and [run.run_id for run in journal.runs()] == [
        "c",
        "b",
        "a",
    ]
    journal.delete("a")
    assert (journal.prune(timedelta(days=1)), journal.prune(timedelta())) == (0, 1)
    assert [(run.run_id, run.status) for run in journal.runs()] == [("c", "paused")]


def test_the_journal_grows_in_step_with_the_run(tmp_path):
    def size(steps):
        journal = SQLiteJournal(tmp_path / f"{steps}.db")
        script = ScriptedModel(
            *(scripted_call("lookup", topic=f"t{n}") for n in range(steps)), "ok"
        )
        Agent(script, tools=[lookup], journal=journal).run_sync("Go")
        return sql(journal, "SELECT sum(length(data)) FROM events")[0][0]

    assert size(80) < 4.1 * size(20)


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        ("PRAGMA user_version = 3", "version 3"),
        ("PRAGMA application_id = 5", "not a journal"),
        ("UPDATE events SET data = replace(data, 'euros', 'yuans')", "damaged.*checksum"),
        ("DELETE FROM events WHERE kind = 'Ended'", "damaged.*missing"),
        (None, "damaged"),
    ],
)
def test_a_newer_or_damaged_file_is_refused_and_left_alone(tmp_path, harm, cause):
    journal = SQLiteJournal(shutil.copy(ROOT / "tests/data/journal-v1.db", tmp_path))
    if harm:
        sql(journal, harm)
    else:
        journal.path.write_bytes(journal.path.read_bytes()[:5000])
    before = journal.path.read_bytes()
    with pytest.raises(AgentError, match=cause):
        scenario.build("http://127.0.0.1:1/v1", [], journal=journal).resume_sync("paused")
    assert journal.path.read_bytes() == before


def test_a_version_1_file_opens_whole_and_resumes(serve, tmp_path):
    journal, effects = SQLiteJournal(shutil.copy(ROOT / "tests/data/journal-v1.db", tmp_path)), []
    old = journal.read("completed")
    assert (old.output, old.reasoning, len(old.messages)) == (ANSWER, f"{TRACE}\n\n{TRACE}", 7)
    assert [r.remedy for r in journal.read("compacted").recoveries] == [
        "compact",
        "compact",
        "ask_again",
    ]
    agent = scenario.build(serve(scenario.script).url, effects, journal=journal)
    assert agent.resume_sync("paused", approve=["c/p"]).output == ANSWER and effects == ["pay"]
