"""The effort "auto": drafts, probes, and what stands in for them on lesser servers."""

import json
import math
import re
from dataclasses import replace

import pytest
from kit import ANSWER, causes, model, watch
from wire import Raw, call, limit, refuse, results, say, split, thinking_lowered, use

from agentloop import Agent, Budget, ConfigError, SQLiteJournal, ThinkingPolicy, ToolError
from agentloop.viewer import render_page

PARIS, OSLO = (use(call("get_weather", {"city": city}, id=city)) for city in ("Paris", "Oslo"))
THOUGHT = "".join(f"Then {n} + {n} makes {2 * n}, as it should.\n\n" for n in range(60))
MUSING = "".join(f"There is point {'i' * (n % 7)} to weigh, number {n}.\n\n" for n in range(60))


def sure(reply, share):
    """A streamed reply whose last token had this share against its runner-up."""
    frames = []
    deltas = split(reply)[1:]
    for delta in deltas:
        own = share if delta is deltas[-1] else 0.999
        top = [{"logprob": math.log(0.8 * p)} for p in (own, 1 - own)]
        logprobs = {"content": [top[0] | {"top_logprobs": top}]}
        frames.append({"choices": [{"delta": delta, "logprobs": logprobs}]})
    usage = {"prompt_tokens": 300, "completion_tokens": len(deltas)}
    frames.append({"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": usage})
    body = "".join(f"data: {json.dumps(frame)}\n\n" for frame in frames) + "data: [DONE]\n\n"
    return Raw(body.encode(), content_type="text/event-stream")


def begun(body):
    last = body["messages"][-1]
    return last.get("reasoning_content", "") if last["role"] == "assistant" else ""


def kind(body):
    if "n_probs" not in body:
        return "answer" if re.search("thought enough|must stop", begun(body)) else "think"
    return "answer probe" if "stop" in body else "call probe" if begun(body).strip() else "draft"


def thinker(thought=THOUGHT, then=None, **trials):
    """It thinks on from where it was, and gives each kind of trial the next of its replies."""
    left = {name.replace("_", " "): list(replies) for name, replies in trials.items()}

    def script(body):
        if results(body):
            return say(ANSWER)
        if replies := left.get(kind(body)):
            return replies.pop(0) if len(replies) > 1 else replies[0]
        ending = then or say(ANSWER)
        rest = "" if kind(body) == "answer" else thought.removeprefix(begun(body))
        if len(rest) > 3 * limit(body):
            ending, rest = say("", "length"), rest[: 3 * limit(body)]
        return replace(ending, message=ending.message | {"reasoning_content": rest}, pace=0.001)

    return script


def auto(server, provider="llama.cpp", effort="auto", price=None, **options):
    return Agent(model(server, provider=provider, price=price), reasoning_effort=effort, **options)


def kinds(server):
    return [kind(body) for body in server.requests if not results(body)]


def test_a_sure_draft_is_kept_with_no_thought(serve, weather):
    server = serve(thinker(draft=[sure(PARIS, 0.9)]))
    result = auto(server, tools=[weather]).run_sync("?")
    assert (weather.asked, result.output, result.reasoning) == (["Paris"], ANSWER, "")
    assert kinds(server) == ["draft"] and server.requests[0]["temperature"] == 0
    assert not any("reasoning_effort" in body for body in server.requests)


def test_an_unsure_draft_never_runs_and_is_paid_for(serve, weather, tmp_path, spans):
    server = serve(thinker(draft=[sure(OSLO, 0.6)], call_probe=[sure(PARIS, 0.9)]))
    journal = SQLiteJournal(tmp_path / "runs.db")
    events, shown, result = watch(auto(server, tools=[weather], journal=journal))
    assert (weather.asked, shown, result.recoveries) == (["Paris"], ANSWER, [])
    assert kinds(server) == ["draft", "think", "call probe"] and "Oslo" not in str(events)
    assert THOUGHT.startswith(result.reasoning) and len(result.reasoning) < len(THOUGHT) / 2
    assert sum(event.type == "usage" for event in events) == len(server.requests)
    traced = [span.attributes.get("agentloop.trial") for span in spans("chat")]
    assert traced[:3] == ["draft", None, "call_probe"]
    assert "call probe, 90% sure, kept" in render_page(journal.record(result.run_id))


def test_a_probe_that_repeats_the_draft_is_kept(serve, weather):
    server = serve(thinker(draft=[sure(PARIS, 0.6)], call_probe=[sure(PARIS, 0.6)]))
    auto(server, tools=[weather]).run_sync("?")
    assert (kinds(server), weather.asked) == (["draft", "think", "call probe"], ["Paris"])


def test_a_sure_probe_that_repeats_the_last_closes_the_thought_and_leaves_no_mark(serve):
    tries = [("6", 0.99), ("42", 0.99), ("42", 0.7), ("42", 0.99)]
    probes = [sure(say("", reasoning_content=text), share) for text, share in tries]
    server = serve(thinker(answer_probe=probes))
    events, shown, result = watch(auto(server))
    assert kinds(server) == [*["think", "answer probe"] * 4, "answer"]
    assert (shown, result.output, result.recoveries) == (ANSWER, ANSWER, [])
    assert "".join(e.text for e in events if e.type == "reasoning") == result.reasoning
    assert THOUGHT.startswith(result.reasoning) and "boxed" not in begun(server.requests[-1])
    assert not any(event.type in ("discard", "retry") for event in events)


def test_a_model_that_is_never_sure_thinks_to_the_end(serve):
    server = serve(thinker(answer_probe=[sure(say("", reasoning_content="7"), 0.6)]))
    result = auto(server).run_sync("?")
    assert (result.output, result.reasoning) == (ANSWER, THOUGHT)
    assert 1 < kinds(server).count("answer probe") <= 12


@pytest.mark.parametrize(("thought", "after"), [(MUSING, "answer"), (THOUGHT, "answer probe")])
def test_prose_is_never_kept_and_working_is_not_cut_short(serve, weather, thought, after):
    prose = [replace(say("DRAFTED words, " * 20), pace=0.001)]
    answers = [sure(say("", reasoning_content="42"), 0.99)]
    server = serve(thinker(thought, draft=prose, call_probe=prose, answer_probe=answers))
    events, _, result = watch(auto(server, tools=[weather]))
    assert kinds(server)[:4] == ["draft", "think", "call probe", after]
    assert result.output == ANSWER and "DRAFTED" not in str(events)


@pytest.mark.parametrize("probes", ["other calls", "prose"])
def test_a_thought_that_dithers_over_a_call_is_closed(serve, weather, probes):
    others = [sure(use(call("get_weather", {"city": city})), 0.6) for city in "ABCD"]
    prose = [replace(say("Some words, " * 20), pace=0.001)]
    trials = {
        "draft": [sure(OSLO, 0.6)],
        "call_probe": prose if probes == "prose" else others,
        "answer_probe": [sure(say("", reasoning_content="7"), 0.6)],
    }
    server = serve(thinker(THOUGHT * 10, then=PARIS, **trials))
    result = auto(server, tools=[weather]).run_sync("?")
    assert (weather.asked, result.recoveries, kinds(server)[-1]) == (["Paris"], [], "answer")
    assert 400 < result.usage.reasoning_tokens < 700


def test_a_structured_answer_that_is_worked_out_must_be_sure_and_repeated(serve):
    def answer(number, share):
        return sure(use(call("final_result", {"value": number})), share)

    probes = [answer(1, 0.9), answer(2, 0.99), answer(2, 0.99)]
    server = serve(thinker(draft=[answer(1, 0.9)], call_probe=probes))
    assert auto(server, output_type=int).run_sync("?").output == 2
    assert kinds(server).count("call probe") == 3


def test_it_thinks_in_full_after_a_failed_tool(serve):
    def get_weather(city: str) -> str:
        raise ToolError("No station.")

    server = serve(lambda body: sure(PARIS, 0.9) if "n_probs" in body else say(ANSWER, reasoning_content=THOUGHT))  # fmt: skip
    result = auto(server, tools=[get_weather]).run_sync("?")
    assert [kind(body) for body in server.requests] == ["draft", "think"]
    assert result.reasoning == THOUGHT


def test_a_policy_sets_the_bars(serve, weather):
    class Careful(ThinkingPolicy):
        effort, call_confidence = "auto", 0.95

    server = serve(thinker(draft=[sure(OSLO, 0.9)], call_probe=[sure(PARIS, 0.99)]))
    auto(server, effort=Careful(), tools=[weather]).run_sync("?")
    assert weather.asked == ["Paris"]
    Careful.call_confidence = 95
    with pytest.raises(ConfigError, match="confidence"):
        auto(server, effort=Careful())


@pytest.mark.parametrize(("second", "asked"), [(PARIS, 2), (OSLO, 3)])
def test_with_only_a_switch_two_drafts_must_agree(serve, weather, second, asked):
    drafts = [PARIS, second]

    def script(body):
        if results(body):
            return say(ANSWER)
        return drafts.pop(0) if thinking_lowered(body) else PARIS

    server = serve(script)
    auto(server, "deepseek", price=(0.1, 1), tools=[weather]).run_sync("?")
    assert weather.asked == ["Paris"]
    assert sum(not results(body) for body in server.requests) == asked


@pytest.mark.parametrize("refusal", ["logprobs are not supported", "Bad request"])
def test_a_server_that_refuses_trials_still_finishes(serve, weather, refusal):
    def script(body):
        if "n_probs" in body:
            return refuse(400, refusal)
        return say(ANSWER) if results(body) else PARIS

    server = serve(script)
    result = auto(server, tools=[weather]).run_sync("?")
    assert (weather.asked, causes(result)) == (["Paris"], [("refused_setting", "adapt")])
    assert sum("n_probs" in body for body in server.requests) == 1


def test_with_neither_each_step_gets_an_effort(serve, weather):
    server = serve([PARIS, use(call("get_weather", {})), say(ANSWER)])
    auto(server, None, tools=[weather]).run_sync("?")
    assert [body.get("reasoning_effort") for body in server.requests] == [None, "low", None]


def test_no_trial_is_made_where_its_prompt_costs_more_than_it_saves(serve, weather):
    server = serve(thinker(then=PARIS))
    auto(server, price=(1, 2), tools=[weather]).run_sync("word " * 2000)
    assert kinds(server) == ["think"]


@pytest.mark.parametrize("total", [1000, 2500, 5000, 10_000])
def test_trials_stay_inside_a_limit(serve, total):
    server = serve(thinker(answer_probe=[sure(say("", reasoning_content="7"), 0.6)]))
    result = auto(server, budget=Budget(total_tokens=total, on_limit="return")).run_sync("?")
    assert result.output == ANSWER and result.usage.total_tokens <= total


def test_a_function_gives_each_steps_effort(serve, weather):
    server = serve([PARIS, OSLO, say(ANSWER)])
    auto(server, None, lambda run: ["high", None, "low"][run.step], tools=[weather]).run_sync("?")
    assert [body.get("reasoning_effort") for body in server.requests] == ["high", None, "low"]
    with pytest.raises(ConfigError, match="'hard'"):
        auto(server, None, lambda _: "hard").run_sync("?")


@pytest.mark.parametrize("is_heeded", [True, False])
def test_a_level_is_held_where_the_server_ignores_it(serve, is_heeded):
    props = {"chat_template_caps": {"supports_reasoning_effort": is_heeded}}
    result = auto(serve(thinker(), pages={"/props": props}), effort="minimal").run_sync("?")
    assert causes(result) == ([] if is_heeded else [("allowance", "close_thought")])
    assert (result.reasoning == THOUGHT) == is_heeded


@pytest.mark.parametrize("plans_a_call", [True, False])
def test_after_a_result_a_thought_about_tools_is_not_cut_short(serve, weather, plans_a_call):
    thought = MUSING.replace("weigh", "get_weather" if plans_a_call else "weigh")

    def script(body):
        if not results(body):
            return sure(PARIS, 0.9)
        if "n_probs" in body:
            return replace(say("So far, so good. " * 20), pace=0.001)
        rest = "" if kind(body) == "answer" else thought.removeprefix(begun(body))
        return replace(say(ANSWER, reasoning_content=rest), pace=0.001)

    server = serve(script)
    result = auto(server, tools=[weather]).run_sync("?")
    assert (result.output, result.reasoning == thought) == (ANSWER, plans_a_call)
    assert "answer probe" not in map(kind, server.requests)
