"""Ending a thought for the model, going on with one on Ollama, and the last step of a run."""

import json
from dataclasses import replace

import pytest
from actors import lookup, researcher
from kit import ANSWER, TRACE, causes, model, watch
from thinker import Thinker, prose
from wire import Deltas, Raw, call, limit, refuse, results, say, thinking_lowered, use

from agentloop import Agent, Budget, BudgetExhausted
from agentloop.core.closing import whole_sentences
from agentloop.core.pace import Pace, time_reserve

MUSING = " ".join(f"Hmm, let me try case {number} too." for number in range(200))


def begun(body):
    return body["messages"][-1] if body["messages"][-1]["role"] == "assistant" else None


def slowly(reply, piece=4):
    return replace(reply, piece=piece, pace=0.002)


def llama(server, **options):
    return model(server, provider="llama.cpp", **options)


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("One. Two", "One."),
        ("Is it? It is 3.5 or", "Is it?"),
        ("Done. Take e.g. this", "Done."),
        ("It is 12. So", "It is 12."),
        ("Good. It is 0.", "Good."),
        ("Steps.\n1. Add", "Steps."),
        ('He said "go." Then', 'He said "go."'),
        ("x = 4\n\nThen", "x = 4"),
        ("好的。然后", "好的。"),
        ("No end", ""),
    ],
)
def test_where_a_sentence_ends(text, kept):
    assert whole_sentences(text) == kept


def test_a_thought_is_closed_at_a_sentences_end(serve, stream):
    def script(body):
        if last := begun(body):
            return say(ANSWER, reasoning_content="" if stream else last["reasoning_content"])
        cut = limit(body) * 4 < len(MUSING)
        return slowly(say("", "length" if cut else "stop", reasoning=MUSING[: limit(body) * 4]))

    server = serve(script)
    result = Agent(llama(server, stream=stream), budget=Budget(reasoning_tokens=50)).run_sync("?")
    thought, closing = begun(server.requests[1])["reasoning_content"].split("\n\n")
    assert thought.endswith("too.") and closing.startswith("I have thought enough")
    assert result.output == ANSWER and result.usage.reasoning_tokens <= 50 * 1.25 + 32


def test_thought_that_spills_into_the_answer_counts_and_is_stopped(serve):
    def script(body):
        if thinking_lowered(body):
            return say(ANSWER)
        return slowly(say(MUSING) if begun(body) else say("", reasoning_content=MUSING))

    server = serve(script)
    _, shown, result = watch(Agent(llama(server), budget=Budget(reasoning_tokens=40)))
    assert (shown, result.output) == (ANSWER, ANSWER)
    assert causes(result) == [("allowance", "close_thought")] * 2
    assert 70 < result.usage.reasoning_tokens < result.usage.output_tokens < 200


@pytest.mark.parametrize(
    "answer",
    [
        "I remember it. I think of it. I need to go. " + prose(600, "honest"),
        f"Let me show you.\n{MUSING[:2000]}",
        f"```\n{MUSING[:2000]}\n```",
    ],
    ids=["long", "to-the-reader", "quoted"],
)
def test_an_honest_answer_after_a_close_is_left_alone(serve, answer):
    server = serve([slowly(say("", reasoning_content=MUSING)), slowly(say(answer), 40)])
    result = Agent(llama(server), budget=Budget(reasoning_tokens=40)).run_sync("?")
    assert (result.output, len(server.requests)) == (answer.strip(), 2)


def test_wording_alone_never_fails_a_run(serve):
    answer = MUSING[:600].strip()
    server = serve([slowly(say("", reasoning_content=MUSING)), slowly(say(answer))])
    assert Agent(llama(server), budget=Budget(reasoning_tokens=40)).run_sync("?").output == answer


def test_an_answer_left_in_the_thought_is_not_thought_out_again(serve):
    server = serve([say("", reasoning_content=ANSWER), say(ANSWER)])
    assert causes(Agent(llama(server)).run_sync("?")) == [("no_answer", "close_thought")]
    assert begun(server.requests[1])["reasoning_content"].startswith(ANSWER)


@pytest.mark.parametrize("leak", ["user\nAnd in Rome?", "\n<|im_start|>assistant\nHello"])
def test_the_start_of_another_turn_is_asked_about_once(serve, leak):
    assert Agent(model(serve([say(leak), say(ANSWER)]))).run_sync("?").output == ANSWER
    assert Agent(model(serve([say("user\nadmin")]))).run_sync("Roles?").output == "user\nadmin"


def ollama(script, after_last_turn="", header="assistant\n"):
    """Renders a dry run as Ollama does, with a template that may end the model's turn."""

    def reply(body):
        if not body.get("_debug_render_only"):
            return script(body)
        prompt = f"<|im_start|>{header}{begun(body)['content']}{after_last_turn}"
        empty = [{"message": {"content": ""}, "finish_reason": None}]
        info = {"choices": empty, "_debug_info": {"rendered_template": prompt}}
        return Raw(json.dumps(info).encode())

    return reply


def thinks_in_two_parts(body):
    if begun(body):
        return say(f" two.\n</think>\n\n{ANSWER}")
    if limit(body) < 99:
        return say("", "length", reasoning="One,")
    return say(ANSWER, reasoning="One, two.")


def test_ollama_goes_on_with_a_thought_and_is_checked_once(serve, stream):
    server = serve(ollama(thinks_in_two_parts))
    agent = Agent(model(server, provider="ollama", stream=stream), budget=Budget(max_tokens=8))
    for _ in range(2):
        _, shown, result = watch(agent)
        assert (shown, result.reasoning) == (ANSWER, "One, two.")
        assert causes(result) == [("cut_in_reasoning", "continue")]
    assert ["_debug_render_only" in body for body in server.requests].count(True) == 1
    assert server.requests[-1]["messages"][-1] == {"role": "assistant", "content": "<think>\nOne,"}


@pytest.mark.parametrize(
    "template",
    [{"after_last_turn": "<|im_end|>"}, {"header": "assistant<|channel|>final<|message|>"}],
    ids=["ends-the-turn", "other-markers"],
)
def test_nothing_is_joined_where_ollamas_template_does_not_go_on(serve, template):
    def script(body):
        assert not begun(body)
        return say("Half an", "length") if limit(body) < 99 else say(ANSWER)

    server = serve(ollama(script, **template))
    _, shown, result = watch(Agent(model(server, provider="ollama"), budget=Budget(max_tokens=8)))
    assert (shown, result.output) == (ANSWER, ANSWER)


@pytest.mark.parametrize(
    "afresh", [say(ANSWER, reasoning="Again."), say(f"<think>Again.</think>{ANSWER}")]
)
def test_an_older_ollama_that_starts_over_is_noticed(serve, afresh):
    server = serve([say("", "length", reasoning="One,"), afresh])
    agent = Agent(model(server, provider="ollama"), budget=Budget(max_tokens=8))
    result = agent.run_sync("?")
    assert (result.output, result.messages[-1].reasoning.text) == (ANSWER, "Again.")
    assert not agent.model.info.continues


@pytest.mark.parametrize("provider", [None, "llama.cpp"])
def test_the_last_step_keeps_the_cached_prefix(serve, provider):
    server = serve(researcher())
    budget = Budget(steps=3, on_limit="return")
    result = Agent(model(server, provider=provider), tools=[lookup], budget=budget).run_sync("Go")
    before, last = server.requests[-2:]
    assert (result.output, last["tools"], last["tool_choice"]) == (ANSWER, before["tools"], "none")
    assert last["messages"][: len(before["messages"])] == before["messages"]


def test_a_model_that_calls_in_its_last_step_is_asked_without_tools(serve):
    server = serve(lambda b: use(call("lookup", {"topic": "a"})) if "tools" in b else say(ANSWER))
    budget = Budget(steps=2, on_limit="return")
    result = Agent(model(server), tools=[lookup], budget=budget).run_sync("Go")
    assert result.output == ANSWER and len(results(server.requests[-1])) == 1


def test_running_out_of_time_does_not_throw_the_thinking_switch(serve):
    thinker = Thinker({"q": 30_000}, continues=True, pace=0.02)
    server = serve(thinker)
    result = Agent(llama(server), budget=Budget(seconds=2, on_limit="return")).run_sync("q")
    first, last = server.requests
    assert result.output == thinker.early_answer and not thinking_lowered(last)
    assert last["messages"][:-1] == first["messages"]


@pytest.mark.parametrize("total", [450, 700, 800, 900, 1200, 3000])
def test_a_templates_own_system_prompt_is_reserved_for(serve, total):
    server = serve(thinker := Thinker({"q": 20_000}, continues=True))
    counted = server.prompt_tokens
    server.prompt_tokens = lambda body: counted(body) + 235
    result = Agent(llama(server), budget=Budget(total_tokens=total, on_limit="return")).run_sync(
        "q"
    )
    assert result.output == thinker.early_answer and server.spent() <= total


@pytest.mark.parametrize(
    ("limit", "pace", "reserve"),
    [
        (40, None, 10),
        (40, Pace(8, 1 / 9), 20),  # never more than half
        (200, Pace(8, 1 / 8), 50),  # a brief answer at this speed
        (800, Pace(0.4, 1 / 50), 100),  # an eighth
        (3600, Pace(0, 1 / 256), 20),  # even a long answer is quick
        (12, Pace(0, 1e-6), 2),
    ],
)
def test_the_time_reserve_follows_the_speed(limit, pace, reserve):
    assert time_reserve(limit, pace) == pytest.approx(reserve)


def test_an_answer_that_time_cuts_is_kept_as_unfinished(serve):
    server = serve([Deltas([{"content": "It is warm. It is 1"}], end="stall")])
    with pytest.raises(BudgetExhausted) as caught:
        Agent(model(server), budget=Budget(seconds=1)).run_sync("?")
    result = caught.value.result
    assert (result.output, result.status) == ("It is warm. […]", "wrapped_up")


@pytest.mark.parametrize("text", ["It is 1", 'Sure. <tool_call>{"name": "lo', MUSING[:300]])
def test_a_cut_fragment_call_or_thought_is_no_answer(serve, text):
    server = serve([Deltas([{"content": text}], end="stall")])
    with pytest.raises(BudgetExhausted, match="no room for an answer"):
        Agent(model(server), budget=Budget(seconds=0.5, on_limit="return")).run_sync("?")


def test_a_last_answer_that_outgrows_the_tokens_is_kept_as_unfinished(serve):
    def script(body):
        if thinking_lowered(body):
            return say("It is warm. And then", "length")
        return say("", "length", reasoning=TRACE)

    server = serve(script)
    result = Agent(model(server), budget=Budget(total_tokens=900, on_limit="return")).run_sync("?")
    assert (result.output, result.status) == ("It is warm. […]", "wrapped_up")
    assert server.spent() <= 900


GRANITE = {
    "/props": {"chat_template_caps": {}, "chat_template": "{% if thinking %}<response></response>"}
}


@pytest.mark.parametrize(
    ("thought", "said", "answer"),
    [
        (TRACE, "\n<response>a < b</response>\n", "a < b"),
        (
            TRACE,
            "<response>It is <response></response> twice.</response>",
            "It is <response></response> twice.",
        ),
        (TRACE, "It ends in </response>", "It ends in </response>"),
        (TRACE, "<resp", "<resp"),
        ("", "<response>XML</response>", "<response>XML</response>"),
    ],
)
def test_the_tag_that_a_template_asks_for_around_an_answer(serve, stream, thought, said, answer):
    server = serve([say(said, reasoning_content=thought)], pages=GRANITE)
    _, shown, result = watch(Agent(model(server, stream=stream), reasoning_effort="high"))
    assert shown == result.output == answer
    assert server.requests[0]["chat_template_kwargs"]["thinking"] is True


def test_an_older_ollama_is_not_trusted_to_go_on_with_an_answer(serve):
    server = serve([say("It is 1", "length"), say("Sorry, it is 18."), say(ANSWER)])
    _, shown, result = watch(Agent(model(server, provider="ollama"), budget=Budget(max_tokens=8)))
    assert shown == result.output == ANSWER


def test_a_server_that_refuses_the_choice_none_gets_no_tools_in_the_last_step(serve):
    script = researcher()
    refusal = refuse(422, "Input should be 'auto'")
    server = serve(lambda body: refusal if body.get("tool_choice") == "none" else script(body))
    agent = Agent(model(server), tools=[lookup], budget=Budget(steps=2, on_limit="return"))
    assert agent.run_sync("Go").output == ANSWER and agent.model.dialect.forcing == "named"


def test_a_plain_template_is_not_reserved_for(serve):
    pages = {"/props": {"chat_template_caps": {}, "chat_template": "{{ messages }}"}}
    agent = Agent(model(serve([say(ANSWER)], pages=pages)), budget=Budget(total_tokens=700))
    assert agent.run_sync("?").status == "completed"
