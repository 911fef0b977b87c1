"""Going on after a kill, a failure or a limit."""

import asyncio
import subprocess
import sys
from contextlib import asynccontextmanager
from itertools import count

import pytest
import scenario
from actors import lookup, researcher
from kit import ANSWER, TRACE, model
from wire import call, refuse, results, say, use

from agentloop import (
    Agent,
    AgentError,
    Budget,
    BudgetExhausted,
    SQLiteJournal,
)
from agentloop.core.record import Record
from agentloop.core.to_events import replay

PROGRAM = """
import os, signal, sys
from agentloop import Agent, Model, SQLiteJournal, tool

url, folder, verb, idempotent = sys.argv[1:]

@tool(idempotent=idempotent == "True")
def step(label: str) -> str:
    with open(f"{folder}/effects", "a") as effects:
        effects.write(label)
    if label == "b" and verb == "run":
        os.kill(os.getpid(), signal.SIGKILL)
    return f"did {label}"

agent = Agent(Model("m", base_url=url), tools=[step], journal=SQLiteJournal(f"{folder}/runs.db"))
result = agent.run_sync("Go", run_id="r") if verb == "run" else agent.resume_sync("r")
print(result.output, result.usage.total_tokens, sep="\\n")
"""


@pytest.fixture
def journal(tmp_path):
    return SQLiteJournal(tmp_path / "runs.db")


def replayed(journal, run_id):
    record = Record(run_id)
    return scenario.story(
        e for entry in journal.record(run_id).entries for e in replay(record, entry)
    )


class Crash(BaseException):
    pass


class Dying(SQLiteJournal):
    """Stands for a process that is killed after so many writes: nothing more is ever stored."""

    writes_left = 0

    @asynccontextmanager
    async def open(self, run_id, *, new):
        async with super().open(run_id, new=new) as log:
            append = log.append

            def append_or_die(entry):
                if self.writes_left <= 0:
                    raise Crash
                append(entry)
                self.writes_left -= 1

            log.append = append_or_die
            yield log


def finish(agent, start):
    result = agent.run_sync("Go", run_id="r") if start else agent.resume_sync("r")
    return agent.resume_sync("r", approve=["c/p"]) if result.pending else result


@pytest.mark.parametrize(("idempotent", "effects"), [(False, "abc"), (True, "abbc")])
def test_a_killed_run_resumes_where_it_was(serve, tmp_path, idempotent, effects):
    steps = [use(call("step", {"label": label}), reasoning=TRACE) for label in "abc"]
    server = serve([*steps, say(ANSWER)])

    def start(verb):
        command = [sys.executable, "-c", PROGRAM, server.url, tmp_path, verb, str(idempotent)]
        return subprocess.run(command, capture_output=True, text=True, timeout=40, check=False)

    assert start("run").returncode == -9
    assert start("resume").stdout.splitlines() == [ANSWER, str(server.spent())]
    assert (tmp_path / "effects").read_text() == effects
    assert len(server.requests) == 4, "no reply is paid for twice"
    first = next(m for m in server.requests[-1]["messages"] if m["role"] == "assistant")
    assert first["reasoning"] == TRACE


def test_a_failed_run_resumes(serve, weather, tmp_path):
    server = serve(
        [use(call("get_weather", {"city": "Paris"})), refuse(401, "Expired key"), say(ANSWER)]
    )
    agent = Agent(model(server), tools=[weather], journal=SQLiteJournal(tmp_path / "runs.db"))
    with pytest.raises(AgentError) as caught:
        agent.run_sync("Paris?")
    result = agent.resume_sync(caught.value.result.run_id, budget=Budget(total_tokens=50_000))
    assert (result.output, weather.asked) == (ANSWER, ["Paris"])
    assert not any(
        b"test-key" in path.read_bytes() for path in tmp_path.iterdir() if path.is_file()
    )


def test_an_unknown_run_is_a_clear_error(serve, tmp_path):
    agent = Agent(model(serve([say(ANSWER)])), journal=SQLiteJournal(tmp_path / "runs.db"))
    with pytest.raises(AgentError, match="no-such-run"):
        agent.resume_sync("no-such-run")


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


def test_a_resume_that_adds_no_room_keeps_the_unfinished_answer(serve, journal):
    agent = Agent(model(serve(researcher())), tools=[lookup], journal=journal)
    with pytest.raises(BudgetExhausted):
        agent.run_sync("Go", run_id="r", budget=Budget(steps=2))
    assert agent.resume_sync("r", budget=Budget(on_limit="return", seconds=99)).output == ANSWER
