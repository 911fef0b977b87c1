"""Many runs that start at once."""

import asyncio
from dataclasses import replace

import pytest
from kit import ANSWER, model, python
from wire import say

from agentloop import Agent, Budget, Hooks, Pool
from agentloop.testing import ScriptedModel, call


def test_a_burst_starts_in_order_and_leaves_room_for_other_work():
    order = []

    class Note(Hooks):
        def before_request(self, context, request):
            order.append(context.run_id)

    async def other_work():
        while "99" not in order:
            order.append(None)
            await asyncio.sleep(0)

    async def burst():
        agent = Agent(ScriptedModel(*[ANSWER] * 100), hooks=[Note()])
        runs = (agent.run("?", run_id=str(number)) for number in range(100))
        await asyncio.gather(other_work(), *runs)

    asyncio.run(burst())
    assert [run for run in order if run] == [str(number) for number in range(100)]
    assert None in order[order.index("0") : order.index("99")], "the loop served nothing else"


def test_nothing_limits_how_many_runs_are_in_progress():
    async def burst():
        everyone = asyncio.Barrier(300)

        async def meet() -> int:
            return await everyone.wait()

        agents = [Agent(ScriptedModel(call("meet"), ANSWER), tools=[meet]) for _ in range(300)]
        return await asyncio.gather(*(agent.run("?") for agent in agents))

    assert {result.output for result in asyncio.run(burst())} == {ANSWER}


@pytest.mark.parametrize("passes", [1, 2, 5])
def test_cancelled_runs_give_up_their_place_and_their_share(serve, passes):
    server, pool = serve([say(ANSWER)]), Pool(total_tokens=10**7)
    agent = Agent(model(server), budget=Budget(pool=pool, ceiling=10**6))

    async def cancel_then_ask():
        runs = [asyncio.create_task(agent.run("First")) for _ in range(200)]
        for _ in range(passes):
            await asyncio.sleep(0)
        for run in runs:
            run.cancel()
        await asyncio.wait(runs)
        return await agent.run("Last")

    assert asyncio.run(cancel_then_ask()).output == ANSWER
    (last,) = [body for body in server.requests if body["messages"][0]["content"] == "Last"]
    assert last["max_tokens"] == 10**6


def test_more_runs_than_the_process_may_open_sockets(serve):
    server = serve([replace(say(ANSWER), pace=0.02)])
    server.max_requests = 1000
    program = f"""
import asyncio, resource, agentloop
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
agent = agentloop.Agent(agentloop.Model("m", base_url="{server.url}"))
async def burst():
    return await asyncio.gather(*(agent.run("?") for _ in range(200)))
print({{(result.output, len(result.recoveries)) for result in asyncio.run(burst())}})
"""
    done = python("-c", program)
    assert (done.stdout.strip(), done.stderr) == (str({(ANSWER, 0)}), "")
