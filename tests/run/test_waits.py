"""Many runs that start at once."""

import asyncio
import time

import pytest
from kit import ANSWER, model, python
from wire import say

from agentloop import Agent, Budget, Hooks, Pool, SQLiteJournal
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


def test_a_run_that_is_cancelled_in_a_burst_can_be_resumed(tmp_path):
    agent = Agent(ScriptedModel(*[ANSWER] * 50), journal=SQLiteJournal(tmp_path / "runs.db"))

    async def cancel_then_resume():
        runs = [asyncio.create_task(agent.run("?", run_id=f"r{n}")) for n in range(50)]
        while not (listed := agent.journal.runs()):
            await asyncio.sleep(0)
        for run in runs:
            run.cancel()
        await asyncio.wait(runs)
        return await agent.resume(listed[0].run_id)

    assert asyncio.run(cancel_then_resume()).output == ANSWER


def with_64_files(server, body):
    program = f"""
import asyncio, os, resource
from agentloop import Agent, Model
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
def agent(**options):
    return Agent(Model("m", base_url="{server.url}", retries=0, **options))
async def main():
{body}
asyncio.run(main())
"""
    return python("-c", program)


def test_runs_queue_for_sockets_and_the_wait_is_not_blamed_on_the_server(serve):
    server = serve(lambda _: time.sleep(0.25) or say(ANSWER))
    server.max_requests = 1000
    body = """
    both = [agent(first_output_timeout=3), agent(first_output_timeout=3)]
    results = await asyncio.gather(*(each.run("?") for each in both * 220))
    print({result.output for result in results})"""
    done = with_64_files(server, body)
    assert (done.stdout.strip(), done.stderr) == (str({ANSWER}), "")


def test_running_out_of_files_names_the_limit(serve):
    body = """
    asker = agent(provider="llama.cpp")
    await asker.run("?")
    await asyncio.sleep(0.1)
    while os.dup(0) < 63: pass
    try: await asker.run("?")
    except Exception as error: print(error)"""
    assert "Raise `ulimit -n`" in with_64_files(serve([say(ANSWER)]), body).stdout
