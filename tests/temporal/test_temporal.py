"""On a real Temporal server."""

import asyncio
import gzip
import random
import subprocess
import sys
import zlib
from contextlib import ExitStack, contextmanager
from datetime import timedelta

import fleet
import pytest
import scenario
from actors import lookup, researcher
from approvals import Trial
from kit import (
    ANSWER,
    ROOT,
    free_port,
    is_listening,
    model,
    need,
    provision,
    python,
    round_trip,
    until,
)
from temporalio.client import Client, WorkflowFailureError, WorkflowHistory
from temporalio.worker import Replayer
from wire import call, refuse, results, say, use

from agentloop import (
    Agent,
    AgentError,
    Budget,
    BudgetExhausted,
    ConfigError,
    Hooks,
    Image,
    ModelError,
    Pool,
    RunContext,
    tool,
)
from agentloop.temporal import TemporalAgent, create_worker
from agentloop.temporal.workflow import AgentWorkflow


@contextmanager
def process(*command, **options):
    with subprocess.Popen(list(map(str, command)), **options) as started:
        try:
            yield started
        finally:
            started.kill()


@pytest.fixture(scope="module")
def address():
    port, program = free_port(), need(provision.program, "temporal")
    command = [program, "server", "start-dev", "--ip", "127.0.0.1", "--port", port, "--headless"]
    with process(*command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        until(lambda: is_listening(port))
        health = [
            program,
            "operator",
            "namespace",
            "describe",
            "-n",
            "default",
            "--address",
            f"127.0.0.1:{port}",
        ]
        until(lambda: subprocess.run(health, capture_output=True).returncode == 0)
        yield f"127.0.0.1:{port}"


@pytest.fixture
def on_temporal(address, request):
    """Run `await work(remote, client)` with a worker in this process."""

    def run(agent, work, **options):
        async def go():
            client, queue = await Client.connect(address), request.node.name
            async with create_worker(client, [agent], task_queue=queue, **options):
                return await work(TemporalAgent(agent, client, task_queue=queue), client)

        return asyncio.run(go())

    return run


def test_the_same_story_and_no_key_in_the_history(serve, on_temporal, spans):
    url, effects = serve(scenario.script).url, []

    async def work(remote, client):
        paused = await remote.run("Go")
        with pytest.raises(ConfigError, match="does not await"):
            await remote.resume(paused.run_id, approve=["other"])
        result = await remote.resume(paused.run_id, approve=[call.id for call in paused.pending])
        history = await client.get_workflow_handle(paused.run_id).fetch_history()
        await Replayer(workflows=[AgentWorkflow]).replay_workflow(history)
        return [event async for event in remote.events(paused.run_id)], result, history

    events, result, history = on_temporal(scenario.build(url, effects), work)
    parts = {span.context.span_id: span for span in spans("invoke_agent")}
    statuses = [span.attributes["agentloop.status"] for span in spans("invoke_agent agent")]
    assert statuses == ["paused", "completed"] and len(parts) == 4
    for chat in spans("chat"):
        part, slack = parts[chat.parent.span_id], 50_000_000  # the server's clock is coarser
        assert part.start_time - slack < chat.start_time < chat.end_time < part.end_time
    known = {span.context.span_id for span in spans()}
    assert sum(not span.parent or span.parent.span_id not in known for span in spans()) == 1
    assert len({span.context.trace_id for span in spans()}) == 1

    expected, plain = asyncio.run(scenario.streamed(scenario.build(url, [])))
    assert scenario.story(events) == expected and sorted(effects) == ["a", "b", "pay"]
    assert (result.messages, result.usage) == (plain.messages, plain.usage)
    payloads = [
        zlib.decompress(payload.data)
        for event in history.events
        for holder in (
            event.activity_task_scheduled_event_attributes.input,
            event.activity_task_completed_event_attributes.result,
        )
        for payload in holder.payloads
    ]
    assert b"noted" in b"".join(payloads) and b"sk-scenario-key" not in b"".join(payloads)


def test_a_failed_or_exhausted_run_resumes(serve, on_temporal):
    script, refusals = researcher(), [refuse(401, "Expired key test-key")]
    server = serve(lambda body: refusals.pop() if refusals else script(body))

    async def work(remote, client):
        with pytest.raises(ModelError, match="Expired key"):
            await remote.run("Go", run_id="spent", budget=Budget(steps=2))
        with pytest.raises(BudgetExhausted):
            await remote.resume("spent")
        with pytest.raises(ConfigError, match="is taken"):
            await remote.run("Go", run_id="spent")
        return await remote.resume("spent", budget=Budget(steps=5, on_limit="return"))

    result = on_temporal(Agent(model(server), tools=[lookup]), work)
    assert (len(result.steps), result.usage.total_tokens) == (5, server.spent())


def test_deps_hooks_choices_and_outputs_run_on_the_worker(serve, on_temporal):
    class Shout(Hooks):
        def after_tool(self, context, call, result):
            return result.upper()

    def who(context: RunContext) -> str:
        return context.deps

    server = serve([use(call("who")), use(call("final_result", {"value": 3}))])
    agent = Agent(
        model(server),
        tools=[who],
        output_type=int,
        hooks=[Shout()],
        tool_choice=lambda s: "auto" if s.step else "who",
    )

    async def work(remote, client):
        for cannot_travel in ({"deps": 1}, {"budget": Budget(pool=Pool(5))}):
            with pytest.raises(ConfigError):
                await remote.run("Go", **cannot_travel)
        with pytest.raises(AgentError, match="no-such-run"):
            await remote.resume("no-such-run")
        return await remote.run("Go")

    assert on_temporal(agent, work, deps="me").output == 3 and results(server.requests[1]) == ["ME"]


def test_a_run_that_cannot_start_says_why(on_temporal):
    with pytest.raises(AgentError, match="NEBUL_API_KEY"):
        on_temporal(Agent("nebul:m", tools=[tool(lookup)]), lambda remote, _: remote.run("Go"))


@pytest.fixture
def workers(address, tmp_path, request):
    """Start two worker processes; returns them, and a way to reach their agents."""
    with ExitStack() as stack:

        def start(server):
            server.max_requests, queue = 2000, request.node.name
            command = [
                sys.executable,
                ROOT / "tests/support/fleet.py",
                address,
                server.url,
                tmp_path,
                queue,
            ]

            async def reach(number):
                agent, client = (
                    fleet.agents(server.url, tmp_path)[number],
                    await Client.connect(address),
                )
                return TemporalAgent(agent, client, task_queue=queue, heartbeat_seconds=10), client

            return [stack.enter_context(process(*command)) for _ in range(2)], reach

        yield start


def test_a_hundred_runs_outlive_a_killed_worker(serve, workers, tmp_path):
    server = serve(
        lambda b: use(call("act", {"number": n})) if (n := len(results(b))) < 3 else say(ANSWER)
    )
    (victim, _), reach = workers(server)
    effects = tmp_path / "effects"

    async def go():
        remote, _ = await reach(0)
        ids = [await remote.start("Go") for _ in range(100)]
        await asyncio.to_thread(
            until, lambda: effects.exists() and effects.read_text().count("\n") > 120, 120
        )
        victim.kill()
        return [await remote.result(run_id) for run_id in ids]

    finished = asyncio.run(go())
    done = effects.read_text().splitlines()
    unknown = sum("unknown" in m.content for result in finished for m in result.messages)
    assert [result.output for result in finished] == [ANSWER] * 100
    assert len(done) == len(set(done)) >= 300 - unknown
    print(
        f"{len(done)} effects, {unknown} unknown outcomes, {sum(len(r.recoveries) for r in finished)} requests retried"
    )


@pytest.mark.parametrize(("steps", "size"), [(200, 2048), (64, 48_000)], ids=["long", "over-2-MB"])
def test_a_long_run_continues_as_new(serve, workers, steps, size):
    def script(body):
        number = len(results(body))
        return (
            use(call("read", {"number": number, "size": size})) if number < steps else say(ANSWER)
        )

    _, reach = workers(serve(script))

    async def go():
        remote, client = await reach(1)
        result = await remote.run("Go")
        query = f"WorkflowId = '{result.run_id}'"
        return result, [execution async for execution in client.list_workflows(query)]

    result, executions = asyncio.run(go())
    assert (result.output, len(result.steps)) == (ANSWER, steps + 1) and len(executions) > 1
    assert sum(len(message.content) for message in result.messages) > steps * size
    print(f"{len(executions)} executions")


def test_the_example(serve, address):
    server = serve([use(call("refund", {"order": 7})), say("Refunded.")])
    env = {"TEMPORAL_ADDRESS": address, "OPENAI_BASE_URL": server.url, "AGENTLOOP_MODEL": "m"}
    example = ROOT / "examples/temporal_fleet.py"
    with process(sys.executable, example, "worker", env=env):
        assert python(example, "Refund 7", input="y\n", env=env).stdout.endswith("Refunded.\n")
    assert results(server.requests[1]) == ["Order 7 was refunded."]


def test_racing_resumes_run_a_tool_once_and_a_stopped_run_closes_in_time(
    serve, on_temporal, weather
):
    refusals = [refuse(401, "No")] * 2
    agent = Agent(
        model(serve(lambda body: refusals.pop() if refusals else round_trip(body))), tools=[weather]
    )

    async def work(remote, client):
        brief = TemporalAgent(
            agent, client, task_queue=remote._task_queue, resumable_for=timedelta()
        )
        for starter, run_id in ((remote, "raced"), (brief, "closed")):
            with pytest.raises(ModelError):
                await starter.run("Go", run_id=run_id)
        with pytest.raises(WorkflowFailureError):
            await client.get_workflow_handle("closed").result()
        with pytest.raises(AgentError, match="is closed"):
            await remote.resume("closed")
        with pytest.raises(ConfigError, match="belongs to the agent"):
            await TemporalAgent(Agent(agent.model, name="other"), client).resume("raced")
        await asyncio.gather(*(remote.resume("raced") for _ in range(4)), return_exceptions=True)
        return await remote.result("raced")

    assert on_temporal(agent, work).output == ANSWER and weather.asked == ["Paris"]


@pytest.mark.parametrize("name", ["sub-agent", "callbacks"])
def test_a_history_from_the_first_release_replays(name):
    stored = gzip.decompress((ROOT / f"tests/data/temporal/{name}.json.gz").read_bytes())
    history = WorkflowHistory.from_json(name, stored.decode())
    replayed = asyncio.run(Replayer(workflows=[AgentWorkflow]).replay_workflow(history))
    assert replayed.replay_failure is None


@pytest.mark.parametrize("seed", range(4))
def test_no_call_runs_without_its_approval(serve, on_temporal, seed):
    trial = Trial(seed)
    agent = trial.agent(serve(trial.script).url)
    on_temporal(agent, lambda remote, _: trial.finish(remote, f"trial-{seed}"))


def test_a_slow_validator_ends_the_run_at_its_time_limit(serve, on_temporal):
    async def slow(answer):
        await asyncio.sleep(60)

    agent = Agent(model(serve([say(ANSWER)])), validators=[slow], budget=Budget(seconds=4))
    with pytest.raises(BudgetExhausted, match="validator was still running"):
        on_temporal(agent, lambda remote, _: remote.run("Go"))


def test_images_too_large_to_travel_together_are_taken_out_oldest_first(serve, on_temporal):
    def scan(page: int) -> Image:
        return Image.from_bytes(random.Random(page).randbytes(1_200_000), "image/png")

    server = serve([use(call("scan", {"page": 1}), call("scan", {"page": 2})), say(ANSWER)])
    result = on_temporal(Agent(model(server), tools=[scan]), lambda remote, _: remote.run("Read."))
    assert result.output == ANSWER
    first, second = results(server.requests[-1])
    assert "removed to save room" in first
    assert "removed" not in second
    assert scan(2).url in str(server.requests[-1])


def test_hand_offs_run_settings_changed_arguments_and_steering(serve, on_temporal):
    paid = []

    @tool(requires_approval=True, enabled=lambda context: context.deps == "shop")
    def pay(euros: int) -> None:
        paid.append(euros)

    slowly = say("It is paid, in dollars.")
    slowly.pace = 0.4
    steps = [
        call("transfer_to_billing"),
        call("clerk", {"task": "Pay."}, id="c"),
        call("pay", {"euros": 9}, id="p"),
    ]
    server = serve([*map(use, steps), say("Paid."), slowly, say("In euros.")])
    clerk = Agent(model(server), name="clerk", tools=[pay]).as_tool("clerk", "Pays.")
    billing = Agent(
        model(server), name="billing", tools=[clerk], instructions=lambda c: f"Of {c.deps}."
    )

    async def work(remote, _):
        run_id = (await remote.run("Pay.")).run_id
        with pytest.raises(ConfigError, match="do not fit"):
            await remote.resume(run_id, approve={"c/p": {"euros": "five"}})
        resuming = asyncio.create_task(remote.resume(run_id, approve={"c/p": {"euros": 5}}))
        await asyncio.to_thread(until, lambda: len(server.requests) >= 4)
        await remote.send(run_id, "Say it in euros.")
        return await resuming

    result = on_temporal(Agent(model(server), handoffs=[billing]), work, deps="shop")
    assert (result.agent, paid, result.messages[-2].content) == ("billing", [5], "Say it in euros.")
    assert server.requests[1]["messages"][0]["content"] == "Of shop."
