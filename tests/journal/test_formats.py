"""Files of each format open whole, and a migration cannot be caught halfway."""

import shutil
import sqlite3
from contextlib import closing
from typing import get_args

import pytest
from kit import ROOT, python

from agentloop import Agent, SQLiteJournal
from agentloop.core.facts import Fact
from agentloop.testing import ScriptedModel

DIES_AT_A_STATEMENT = """
import os, sqlite3, sys
from agentloop import Agent, SQLiteJournal
from agentloop.testing import ScriptedModel

def connect(*arguments, real=sqlite3.connect, **options):
    db = real(*arguments, **options)
    db.set_trace_callback(lambda statement: statement.startswith(sys.argv[2]) and os._exit(9))
    return db

sqlite3.connect = connect
Agent(ScriptedModel("Hello."), journal=SQLiteJournal(sys.argv[1])).run_sync("Hi.")
"""


def copy_of(version, folder):
    return SQLiteJournal(shutil.copy(ROOT / f"tests/data/journal-v{version}.db", folder))


def query(journal, statement):
    with closing(sqlite3.connect(journal.path)) as db:
        return db.execute(statement).fetchall()


def contents(journal):
    return {run.run_id: (run, journal.read(run.run_id)) for run in journal.runs()}


def test_format_1_is_read_as_it_is_and_migrated_by_the_first_write(tmp_path):
    journal = copy_of(1, tmp_path)
    as_stored, before = journal.path.read_bytes(), contents(journal)
    assert journal.path.read_bytes() == as_stored
    assert all(run.input_tokens == result.usage.input_tokens > 0 for run, result in before.values())
    events = query(journal, "SELECT * FROM events")
    Agent(ScriptedModel("Hello."), journal=journal).conversation("a").run_sync("Hi.")
    assert query(journal, "PRAGMA user_version") == [(2,)]
    assert query(journal, "SELECT * FROM events")[: len(events)] == events
    assert before == {key: value for key, value in contents(journal).items() if key in before}


@pytest.mark.parametrize(
    "statement", ["ALTER TABLE runs ADD COLUMN user", "CREATE INDEX", "COMMIT"]
)
def test_a_kill_during_the_migration_leaves_format_1(tmp_path, statement):
    journal = copy_of(1, tmp_path)
    before = contents(journal)
    assert python("-c", DIES_AT_A_STATEMENT, journal.path, statement).returncode == 9
    assert contents(journal) == before and query(journal, "PRAGMA user_version") == [(1,)]
    assert Agent(ScriptedModel("Hello."), journal=journal).run_sync("Hi.").output == "Hello."


def test_format_2_opens_whole_and_goes_on(tmp_path):
    journal = copy_of(2, tmp_path)
    statuses = [run.status for run in journal.runs(conversation_id="a", user_id="u")]
    assert statuses == ["paused", "cancelled", *["completed"] * 8]
    billing = Agent(ScriptedModel("Welcome."), name="billing")
    chat = Agent(ScriptedModel(), handoffs=[billing], journal=journal).conversation("a")
    assert any(each.summary_of_earlier for each in chat.messages) and any(
        each.is_partial for each in chat.messages
    )
    assert '{"euros": 5}]\nPaid.' in "".join(each.content for each in chat.messages)
    assert chat.run_sync("Thanks.").agent == "billing"


def test_the_two_files_hold_every_kind_of_fact(tmp_path):
    stored = {
        kind for n in (1, 2) for (kind,) in query(copy_of(n, tmp_path), "SELECT kind FROM events")
    }
    assert stored == {kind.__name__ for kind in get_args(Fact)}
