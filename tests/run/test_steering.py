"""Messages that are sent while an agent works."""

import asyncio

import pytest
from kit import model
from wire import Say, call, results, say, text_of, use

from agentloop import Agent, Budget, ConfigError, SQLiteJournal, tool
from agentloop.viewer import render_page

SLOWLY = Say({"content": "It is 12 dollars."}, pace=0.02)


def steered(agent, at):
    """Send a message at the first event of that type."""

    async def go():
        events = []
        async with agent.stream("How much?") as run:
            async for event in run:
                if event.type == at and at not in [each.type for each in events]:
                    await asyncio.to_thread(run.send, "In euros.")
                events.append(event)
        with pytest.raises(ConfigError, match="has stopped"):
            run.send("Too late.")
        return events, run.result

    return asyncio.run(go())


def test_an_answer_is_finished_and_the_run_goes_on(serve, tmp_path):
    journal = SQLiteJournal(tmp_path / "runs.db")
    events, result = steered(Agent(model(serve([SLOWLY, say("11.")])), journal=journal), "text")
    expected = ["How much?", "It is 12 dollars.", "In euros.", "11."]
    assert [each.content for each in result.messages] == expected and result.output == "11."
    assert [each.text for each in events if each.type == "heard"] == ["In euros."]
    assert "The user said: In euros." in render_page(journal.record(result.run_id))


def test_a_structured_answer_is_given_again(serve):
    first, second = (
        use(call("final_result", {"value": n}), reasoning="Hm. " * 9) for n in (12, 11)
    )
    first.pace = 0.02
    assert (
        steered(Agent(model(serve([first, second])), output_type=int), "reasoning")[1].output == 11
    )


@pytest.mark.parametrize("budget", [Budget(steps=1), Budget(total_tokens=400)])
def test_with_no_room_left_the_answer_stands_and_the_message_is_kept(serve, budget):
    _, result = steered(Agent(model(serve([SLOWLY])), budget=budget), "text")
    assert (result.status, result.messages[-1].content) == ("completed", "In euros.")


def test_one_that_comes_before_a_pause_follows_the_calls_result(serve, tmp_path):
    @tool(requires_approval=True)
    def price() -> int:
        return 12

    asking = use(call("price"), reasoning="Hm. " * 9)
    asking.pace = 0.02
    server = serve(lambda body: say("11.") if results(body) else asking)
    agent = Agent(model(server), tools=[price], journal=SQLiteJournal(tmp_path / "runs.db"))
    _, paused = steered(agent, "reasoning")
    agent.resume_sync(paused.run_id, approve=[paused.pending[0].id])
    assert [text_of(each["content"]) for each in server.requests[1]["messages"][2:]] == [
        "12",
        "In euros.",
    ]
