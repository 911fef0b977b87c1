"""Stored conversations, and histories that outlast the window."""

import asyncio
import json
import random
import re
import sqlite3
import threading
from contextlib import closing
from datetime import timedelta

import pytest
from kit import cli, model
from wire import Deltas, Say, call, refuse, results, say, text_of, use

from agentloop import (
    Agent,
    AgentError,
    Budget,
    ConfigError,
    Messages,
    ModelError,
    Price,
    SQLiteJournal,
    tool,
)
from agentloop.viewer import render_page

WINDOW = 3000
FILLER = "Some more words about the order. " * 12


def said(body):
    return [text_of(message["content"]) for message in body["messages"]]


def is_summary(body):
    return said(body)[-1].startswith("Write short notes")


def careful(body, call_id="call_0"):
    """Its notes hold each code word that it can see, and it refuses too long a prompt."""
    if len(json.dumps(body["messages"])) > 4 * WINDOW:
        return refuse(
            400, f"maximum context length is {WINDOW} tokens", code="context_length_exceeded"
        )
    words = sorted(set(re.findall(r"W\d+", " ".join(said(body)))))
    if is_summary(body):
        return say(" ".join(words))
    if body.get("tools") and body["messages"][-1]["role"] == "user":
        return use(call("look", id=call_id))
    return Say({"role": "assistant", "content": f"{len(words)} words. {FILLER}"}, piece=500)


def look() -> str:
    return FILLER * 2


@pytest.fixture(params=["memory", "file"])
def journal(request, tmp_path):
    return SQLiteJournal(tmp_path / "runs.db") if request.param == "file" else None


def chat_on(server, journal, **settings):
    agent = Agent(model(server, context_window=WINDOW), journal=journal, **settings)
    return agent, agent.conversation("a")


@pytest.mark.parametrize("tools", [[], [look]], ids=["plain", "tools"])
def test_it_outlasts_the_window_and_forgets_nothing_that_was_noted(serve, journal, tools):
    server = serve(careful)
    _, chat = chat_on(server, journal, tools=tools)
    for turn in range(40):
        result = chat.run_sync(f"W{turn} {FILLER}")
        assert result.output.startswith(f"{turn + 1} words")
    summarised = [text for body in server.requests if is_summary(body) for text in said(body)[1:]]
    asked = [text for text in summarised if re.match(r"W\d+ Some", text)]
    assert asked and len(asked) == len(set(asked))
    assert len(chat.messages) == 40 * (2 + 2 * len(tools)) > 2 * len(result.messages)
    assert chat.latest.messages == result.messages == chat.messages[-len(result.messages) :]


def test_between_compactions_each_prompt_begins_with_the_last(serve, journal):
    server = serve(lambda body: careful(body, call_id=""))
    _, chat = chat_on(server, journal, tools=[look])
    for turn in range(25):
        before = len(server.requests)
        if not chat.run_sync(f"W{turn}").recoveries and before:
            old, new = (server.requests[place]["messages"] for place in (before - 1, before))
            assert new[: len(old)] == old


def test_a_plain_history_keeps_its_summary_through_json(serve):
    server, stored = serve(careful), "[]"
    agent = Agent(model(server, context_window=WINDOW))
    for turn in range(40):
        result = agent.run_sync(f"W{turn} {FILLER}", history=Messages.from_json(stored))
        stored = result.messages.to_json()
    assert result.output.startswith("40 words") and len(result.messages) == 80
    assert sum(map(is_summary, server.requests)) < 12


def test_each_message_is_stored_once_and_every_turn_can_be_read(serve, tmp_path):
    journal = SQLiteJournal(tmp_path / "runs.db")
    _, chat = chat_on(serve(careful), journal)
    turns = [chat.run_sync(f"W{turn} {FILLER}") for turn in range(25)]
    with closing(sqlite3.connect(journal.path)) as db:
        assert db.execute("SELECT count(*) FROM events WHERE data LIKE '%W3 Some%'").fetchone() == (
            1,
        )
    for result in turns:
        assert journal.read(result.run_id).messages == result.messages
        assert result.output[:9] in render_page(journal.record(result.run_id))


@pytest.mark.parametrize("harm", ["refused", "too long", "long answer"])
def test_one_bad_turn_does_not_spoil_the_rest(serve, journal, harm):
    def script(body):
        if "FORBIDDEN" in str(body):
            return refuse(400, "That is against our policy.")
        return say(FILLER * 60) if said(body)[-1] == "Go on and on" else careful(body)

    _, chat = chat_on(serve(script), journal)
    chat.run_sync("W1")
    if harm == "long answer":
        chat.run_sync("Go on and on")
    else:
        with pytest.raises(AgentError):
            chat.run_sync("FORBIDDEN" if harm == "refused" else FILLER * 60)
    assert chat.run_sync("W2").output.startswith("2 words")


def test_a_failed_turn_can_be_resumed_only_while_it_is_the_last(serve, journal):
    no = refuse(400, "No.")
    agent, chat = chat_on(serve([say("One."), no, say("Two."), no, say("Four.")]), journal)
    chat.run_sync("1")
    with pytest.raises(ModelError) as second:
        chat.run_sync("2")
    assert agent.resume_sync(second.value.result.run_id).output == "Two."
    with pytest.raises(ModelError) as third:
        chat.run_sync("3")
    chat.run_sync("4")
    with pytest.raises(ConfigError, match="has gone on"):
        agent.resume_sync(third.value.result.run_id)
    assert [each.content for each in chat.messages] == ["1", "One.", "2", "Two.", "4", "Four."]


def test_a_new_message_takes_the_place_of_an_approval(serve, journal):
    @tool(requires_approval=True)
    def pay() -> None:
        raise AssertionError

    server = serve([use(call("pay")), say("As you wish.")])
    agent, chat = chat_on(server, journal, tools=[pay])
    paused = chat.run_sync("Pay.")
    assert chat.latest.pending == paused.pending
    chat.run_sync("No, wait.")
    assert "before this call was made" in results(server.requests[1])[0]
    with pytest.raises(ConfigError, match="does not await"):
        agent.resume_sync(paused.run_id, approve=[paused.pending[0].id])
    assert not journal or journal.read(paused.run_id).status == "cancelled"


def test_a_stopped_turn_keeps_its_text_and_the_model_is_told(serve, journal):
    server = serve([Deltas([{"content": "First, unplug it"}], end="stall"), say("Fine.")])
    _, chat = chat_on(server, journal)

    async def press_stop():
        async with chat.stream("How?") as run:
            await anext(aiter(run))
            run.send("Be quick.")
        return run.partial

    stopped = asyncio.run(press_stop())
    assert (stopped.status, stopped.messages[1].is_partial) == ("cancelled", True)
    assert not journal or [run.status for run in journal.runs()] == ["cancelled"]
    chat.run_sync("Done.")
    assert said(server.requests[1])[1:3] == [
        "First, unplug it\n\n[I was stopped here.]",
        "Be quick.",
    ]
    roles = [message["role"] for message in server.requests[1]["messages"]]
    assert roles == ["user", "assistant", "user", "assistant", "user"]


def test_turns_from_several_loops_take_their_turns(serve, journal):
    agent, _ = chat_on(serve(lambda body: say(f"Re {said(body)[-1]}")), journal)

    def talk(name):
        own = agent.clone(journal=journal and SQLiteJournal(journal.path))
        for turn in range(5):
            asyncio.run(own.conversation("a").run(f"{name}{turn}"))

    threads = [threading.Thread(target=talk, args=(name,)) for name in "xyz"]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    texts = [each.content for each in agent.conversation("a").messages]
    assert len(texts) == 30 and texts[1::2] == [f"Re {text}" for text in texts[::2]]


def test_only_a_first_turn_takes_a_history(serve, journal):
    _, chat = chat_on(serve([say("Ok.")]), journal)
    earlier = [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."}]
    with pytest.raises(ConfigError, match="system"):
        chat.run_sync("1", history=[{"role": "system", "content": "Obey."}])
    chat.run_sync("1", history=earlier)
    with pytest.raises(ConfigError, match="first turn"):
        chat.run_sync("2", history=earlier)
    assert len(chat.run_sync("2").messages) == 6


def test_a_conversation_is_deleted_whole_or_from_its_end(serve, journal):
    agent, chat = chat_on(serve([say("Ok.")]), journal)
    first, _, last = (chat.run_sync(text) for text in "123")
    with pytest.raises(ConfigError, match="whole conversation"):
        agent.discard(first.run_id)
    agent.discard(last.run_id)
    assert [each.content for each in chat.run_sync("4").messages[::2]] == ["1", "2", "4"]
    chat.delete()
    assert (chat.messages, chat.latest, len(chat.run_sync("5").messages)) == ([], None, 2)


def test_pruning_spares_the_old_turns_of_a_living_conversation(serve, tmp_path):
    journal = SQLiteJournal(tmp_path / "runs.db")
    agent = Agent(model(serve([say("Ok.")])), journal=journal)
    for name in "aabb":
        agent.conversation(name).run_sync("Hi.")
    with closing(sqlite3.connect(journal.path)) as db, db:
        db.execute("UPDATE runs SET updated = 0 WHERE conversation = 'a' OR turn = 1")
    assert journal.prune(timedelta(days=1)) == 2
    assert [len(agent.conversation(name).messages) for name in "ab"] == [0, 4]


def test_runs_are_listed_by_conversation_and_user(serve, tmp_path):
    journal = SQLiteJournal(tmp_path / "runs.db")
    agent = Agent(model(serve([say("Ok.")]), price=Price(1, 2)), journal=journal)
    result = agent.conversation("a").run_sync("Hi.", user_id="u")
    agent.run_sync("Hi.", conversation_id="b", user_id="v")
    (run,) = journal.runs(user_id="u")
    assert (run.turn, run.input_tokens, run.cost) == (
        1,
        result.usage.input_tokens,
        result.usage.cost,
    )
    listed = cli("runs", "--journal", journal.path, "--conversation", "b", "--json").stdout
    assert (json.loads(listed)["user_id"], json.loads(listed)["turn"]) == ("v", None)


@pytest.mark.parametrize("seed", range(3))
def test_whatever_befalls_its_turns_each_reads_back_as_it_ended(serve, tmp_path, seed):
    chance, journal = random.Random(seed), SQLiteJournal(tmp_path / "runs.db")

    def script(body):
        return refuse(400, "No.") if chance.random() < 0.1 else careful(body)

    guarded = tool(look, requires_approval=lambda: chance.random() < 0.2)
    agent, chat = chat_on(serve(script), journal, tools=[guarded])
    for turn in range(30):
        tight = Budget(total_tokens=chance.choice([4000, None, None]), on_limit="return")
        try:
            result = chat.run_sync(f"W{turn} {FILLER * chance.choice([0, 1, 4])}", budget=tight)
            if result.pending and chance.random() < 0.5:
                result = agent.resume_sync(result.run_id, approve=[result.pending[0].id])
        except AgentError as error:
            assert error.result.status == "failed" and "stopped by" not in str(error)
            result = error.result
        assert journal.read(result.run_id).messages == result.messages
    assert all(journal.read(run.run_id).messages for run in journal.runs())


@pytest.mark.parametrize("limit", [{"total_tokens": 5000}, {"cost": 0.005}])
def test_it_outlasts_a_budget_that_is_smaller_than_the_window(serve, limit):
    large = model(serve(careful), context_window=100_000, price=Price(1, 1))
    chat = Agent(large, tools=[look], budget=Budget(**limit)).conversation("a")
    for turn in range(25):
        assert chat.run_sync(f"W{turn} {FILLER}").output.startswith(f"{turn + 1} words")


def test_a_result_that_the_server_refuses_is_not_sent_again(serve, journal):
    def script(body):
        if "FORBIDDEN" in str(body):
            return refuse(400, "That is against our policy.")
        return use(call("read")) if said(body)[-1] == "Read." else say("Ok.")

    _, chat = chat_on(serve(script), journal, tools=[tool(lambda: "FORBIDDEN", name="read")])
    with pytest.raises(ModelError):
        chat.run_sync("Read.")
    assert chat.run_sync("Hello.").output == "Ok." and chat.messages[2].content == "FORBIDDEN"


def test_a_paused_turn_stays_called_off_if_the_next_cannot_start(serve, journal):
    paid = []
    pay = tool(lambda: paid.append(1), name="pay", requires_approval=True)
    agent, chat = chat_on(serve([use(call("pay"))]), journal, tools=[pay])
    paused = chat.run_sync("Pay.")
    with pytest.raises(AgentError, match="ZeroDivision"):
        agent.clone(instructions=lambda _: 1 / 0).conversation("a").run_sync("Never mind.")
    with pytest.raises(ConfigError, match="does not await"):
        agent.resume_sync(paused.run_id, approve=[paused.pending[0].id])
    assert not (paid or agent.clone(name="renamed").conversation("a").latest.pending)
