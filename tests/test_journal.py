"""Resuming, approvals, hooks and the journal's file."""

import asyncio
import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta
from itertools import count

import pytest
import scenario
from kit import ANSWER, ROOT, TRACE, model, python, round_trip
from test_budget import lookup, researcher
from wire import call, results, say, use

from agentloop import (
    Agent,
    AgentError,
    Budget,
    BudgetExhausted,
    ConfigError,
    Hooks,
    SQLiteJournal,
    tool,
)
from agentloop.core.record import Record
from agentloop.core.to_events import replay
from agentloop.testing import ScriptedModel
from agentloop.testing import call as scripted_call


@pytest.fixture
def journal(tmp_path):
    return SQLiteJournal(tmp_path / "runs.db")


def sql(journal, statement):
    with closing(sqlite3.connect(journal.path, isolation_level=None)) as db:
        return db.execute(statement).fetchall()


def replayed(journal, run_id):
    record = Record(run_id)
    return scenario.story(
        e for entry in journal.record(run_id).entries for e in replay(record, entry)
    )


def test_plain_streamed_and_resumed_runs_tell_one_story(serve, journal):
    url = serve(scenario.script).url
    expected, result = asyncio.run(scenario.streamed(scenario.build(url, [])))
    paused = scenario.build(url, [], journal=journal).run_sync("Go")
    assert [(c.id, c.name) for c in paused.pending] == [("c/p", "pay")]
    fresh = scenario.build(url, [], journal=SQLiteJournal(journal.path))
    resumed = fresh.resume_sync(paused.run_id, approve=["c/p"])
    assert replayed(journal, paused.run_id) == expected
    assert (resumed.messages, resumed.usage) == (result.messages, result.usage)
    assert {"retry", "approval", "tool_result", "reasoning"} <= {
        event["type"] for event in expected
    }


class Crash(BaseException):
    pass


class Dying(SQLiteJournal):
    """Stands for a process that is killed after so many writes: nothing more is ever stored."""

    writes_left = 0

    def _append(self, *arguments):
        if self.writes_left <= 0:
            raise Crash
        super()._append(*arguments)
        self.writes_left -= 1


def finish(agent, start):
    result = agent.run_sync("Go", run_id="r") if start else agent.resume_sync("r")
    return agent.resume_sync("r", approve=["c/p"]) if result.pending else result


def test_a_crash_after_any_event_loses_and_repeats_nothing(serve, tmp_path):
    for survived in count(1):
        server, effects, dying = serve(scenario.script), [], Dying(tmp_path / f"{survived}.db")
        dying.writes_left = survived
        try:
            finish(scenario.build(server.url, effects, journal=dying), start=True)
            break
        except Crash:
            pass
        kinds = [type(entry.fact).__name__ for entry in dying.record("r").entries]
        result = finish(
            scenario.build(server.url, effects, journal=SQLiteJournal(dying.path)), start=False
        )
        assert result.output == ANSWER and len(effects) == len(set(effects))
        assert len(server.requests) == 6 + (kinds[-1] == "Requested"), (
            "only a lost reply is asked for again"
        )
        told = [text for body in server.requests for text in results(body)]
        assert sorted(effects) == ["a", "b", "pay"] or any("unknown" in text for text in told)
    assert survived > 30


def test_a_cancelled_run_resumes(serve, journal):
    started, server = asyncio.Event(), serve([use(call("wait")), say(ANSWER)])

    async def wait() -> str:
        started.set()
        await asyncio.sleep(60)

    async def cancel_and_resume():
        agent = Agent(model(server), tools=[wait], journal=journal)
        task = asyncio.create_task(agent.run("?", run_id="r"))
        await started.wait()
        assert journal.runs()[0].status == "running"
        task.cancel()
        await asyncio.wait([task])
        return await agent.resume("r")

    assert asyncio.run(cancel_and_resume()).output == ANSWER
    assert "unknown" in results(server.requests[1])[0]


def test_a_wrapped_up_run_goes_on_with_a_raised_budget(serve, journal):
    server = serve(researcher())
    agent = Agent(model(server), tools=[lookup], journal=journal, budget=Budget(total_tokens=5000))
    for attempt in (lambda: agent.run_sync("Go", run_id="r"), lambda: agent.resume_sync("r")):
        with pytest.raises(BudgetExhausted) as caught:
            attempt()
        assert caught.value.result.usage.total_tokens == server.spent() <= 5000
    result = agent.resume_sync("r", budget=Budget(total_tokens=30_000, on_limit="return"))
    assert 15_000 < result.usage.total_tokens == server.spent() <= 30_000


def paying(paid, *amounts, **options):
    @tool(requires_approval=lambda euros: euros > 10, sequential=True)
    def pay(euros: int) -> str:
        paid.append(euros)
        return "paid"

    script = ScriptedModel([scripted_call("pay", euros=euros) for euros in amounts], "done")
    return Agent(script, tools=[pay], **options)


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


def test_hooks_guard_sub_agents_too(serve):
    class Guard(Hooks):
        def before_request(self, context, request):
            seen.add(context.agent)

        async def before_tool(self, context, call):
            return "Not b." if call.id == "b" else None

        def after_tool(self, context, call, result):
            return result.upper()

    seen, effects = set(), []
    agent = scenario.build(
        serve(scenario.script).url, effects, hooks=[Guard()], approver=lambda _: True
    )
    told = [m.content for m in agent.run_sync("Go").messages if m.role == "tool"]
    assert (seen, effects, told[0], told[2]) == ({"agent", "clerk"}, ["a", "pay"], "NOTED", "PAID.")
    assert "Not b." in told[1]


def test_resuming_is_no_way_around_a_hook(serve, weather, journal):
    blocking = threading.Event()

    class Guard(Hooks):
        def after_reply(self, context, reply):
            if reply.tool_calls and not blocking.is_set():
                raise PermissionError("no tools")

    server = serve(round_trip)
    agent = Agent(model(server), tools=[weather], hooks=[Guard()], journal=journal)
    for attempt in (lambda: agent.run_sync("?", run_id="r"), lambda: agent.resume_sync("r")):
        with pytest.raises(AgentError, match="no tools") as caught:
            attempt()
        assert isinstance(caught.value.__cause__, PermissionError) and not weather.asked
    blocking.set()
    assert agent.resume_sync("r").output == ANSWER and len(server.requests) == 2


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
        ("PRAGMA user_version = 2", "version 2"),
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


def test_a_resume_that_adds_no_room_keeps_the_unfinished_answer(serve, journal):
    agent = Agent(model(serve(researcher())), tools=[lookup], journal=journal)
    with pytest.raises(BudgetExhausted):
        agent.run_sync("Go", run_id="r", budget=Budget(steps=2))
    assert agent.resume_sync("r", budget=Budget(on_limit="return", seconds=99)).output == ANSWER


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
