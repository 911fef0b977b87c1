"""One run with a recovery, parallel tools, a sub-agent and an approval, for every way of running."""

from kit import ANSWER, TRACE
from wire import call, limit, results, say, use

from agentloop import Agent, Budget, Model, tool


def script(body):
    """Stateless, so that it does not matter how often a request is repeated."""
    if body["messages"][0]["content"] == "sub-task":
        return say("Paid.") if results(body) else use(call("pay", {"euros": 5}, id="p"))
    if limit(body) < 100:
        return say("", "length", reasoning=TRACE)
    if not results(body):
        return use(*(call("note", {"text": text}, id=text) for text in "ab"), reasoning=TRACE)
    if len(results(body)) == 2:
        return use(call("clerk", {"task": "sub-task"}, id="c"))
    return say(ANSWER)


def build(url, effects, **options):
    async def note(text: str) -> str:
        effects.append(text)
        return "noted"

    @tool(requires_approval=lambda euros: euros > 1)
    async def pay(euros: int) -> str:
        effects.append("pay")
        return "paid"

    model = Model("m", base_url=url, api_key="sk-scenario-key")
    clerk = Agent(model, name="clerk", tools=[pay]).as_tool("clerk", "Pays.")
    return Agent(model, tools=[note, clerk], budget=Budget(max_tokens=64), **options)


def story(events):
    """The events with deltas joined, and the results of one step in a fixed order."""
    told = []
    for data in (event.to_dict() for event in events):
        data.pop("run_id", None)
        if (
            "text" in data
            and told
            and (told[-1]["type"], told[-1]["path"]) == (data["type"], data["path"])
        ):
            told[-1]["text"] += data["text"]
        else:
            told.append(data)
        if [each["type"] for each in told[-2:]] == ["tool_result"] * 2:
            told[-2:] = sorted(told[-2:], key=lambda each: each["call"]["id"])
    return told


async def streamed(agent):
    async with agent.stream("Go") as run:
        events = [event async for event in run]
    async with agent.resume_stream(run.result.run_id, approve=["c/p"]) as run:
        events += [event async for event in run]
    return story(events), run.result
