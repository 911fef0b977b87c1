"""What every journal promises a run."""

import asyncio

import pytest

from agentloop import Agent, AgentError, ConfigError, SQLiteJournal, tool
from agentloop.testing import ScriptedModel, call


@pytest.fixture(params=["memory", "sqlite"])
def agent(request, tmp_path):
    """Pays the prompt's amount, once that is approved and `agent.gate` is open."""

    @tool(requires_approval=True)
    async def pay(euros: int) -> str:
        await agent.gate.wait()
        agent.paid.append(euros)
        return "paid"

    def reply(request):
        last = request.messages[-1]
        return "done" if last.role == "tool" else call("pay", euros=int(last.content))

    journal = SQLiteJournal(tmp_path / "runs.db") if request.param == "sqlite" else None
    agent = Agent(ScriptedModel(*[reply] * 9), tools=[pay], journal=journal)
    agent.paid, agent.gate = [], asyncio.Event()
    return agent


async def outcomes(*runs):
    done = await asyncio.gather(*runs, return_exceptions=True)
    return sorted(done, key=lambda each: isinstance(each, AgentError))


def test_an_id_is_held_from_the_start(agent):
    async def both():
        paused, refused = await outcomes(agent.run("5", run_id="r"), agent.run("900", run_id="r"))
        assert "in progress" in str(refused)
        with pytest.raises(ConfigError, match="is taken"):
            await agent.run("7", run_id="r")
        agent.gate.set()
        await agent.resume("r", approve=[paused.pending[0].id])
        assert agent.paid == [paused.pending[0].arguments["euros"]]

    asyncio.run(both())


def test_one_caller_resumes_at_a_time(agent):
    async def both():
        approve = [(await agent.run("5", run_id="r")).pending[0].id]
        asyncio.get_running_loop().call_later(0.1, agent.gate.set)
        done, refused = await outcomes(*(agent.resume("r", approve=approve) for _ in range(2)))
        assert (done.output, agent.paid) == ("done", [5]) and "in progress" in str(refused)

    asyncio.run(both())


def test_a_resume_that_is_cancelled_keeps_what_happened(agent):
    async def cancel():
        approve = [(await agent.run("5", run_id="r")).pending[0].id]
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(agent.resume("r", approve=approve), 0.5)
        return await agent.resume("r")

    assert "unknown" in asyncio.run(cancel()).steps[0].results[0].content


def test_a_paused_run_can_be_discarded(agent):
    agent.run_sync("5", run_id="r")
    agent.discard("r")
    for again in (agent.resume_sync, agent.discard):
        with pytest.raises(ConfigError, match=r"no (paused )?run 'r'"):
            again("r")
    assert agent.run_sync("6", run_id="r").pending[0].arguments == {"euros": 6}
