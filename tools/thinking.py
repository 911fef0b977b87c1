"""What thinking is worth to SmolLM3-3B on BFCL and GSM8K, measured with `agentloop.evals`.

python -m tools.thinking FOLDER [SET ...] [AGENT ...]

FOLDER holds `bfcl/` and `gsm8k/` in their authors' formats, and `scoring.py`, which reads and scores
them. It all takes some hours on two cores. Runs are kept in the cache, so it can be stopped and
started again.
"""

import asyncio
import random
import sys
from pathlib import Path

from agentloop import Agent, Budget, Model, SQLiteJournal
from agentloop.core.facts import Replied
from agentloop.evals import Case, Outcome, Report, evaluate
from agentloop.evals.plot import plot

from .provision import CACHE, real_model
from .servers import llama_server
from .thinking_curve import curve

DOCS = Path(__file__).parents[1] / "docs"
BFCL_KINDS = ("simple_python", "multiple", "parallel", "irrelevance")
SETS, AGENTS = ("BFCL", "GSM8K"), ("always", "auto", "never", "capped")
SLOTS = 16
# On two cores, plain attention wrote a quarter faster than flash attention.
FLAGS = ("-np", str(SLOTS), "-c", str(SLOTS * 5120), "-fa", "off")
LIMITS = Budget(reasoning_tokens=3000, ceiling=4000, steps=3, on_limit="return")


def held_out(rows, count: int) -> list[dict]:
    """Every fourth question is set aside for tuning, and so is one draw from the others."""
    others = [row | {"number": number} for number, row in enumerate(rows) if number % 4]
    drawn = random.Random(0).sample(others, count)
    return random.Random(1).sample([row for row in others if row not in drawn], count)


def cases_of(name: str, folder: str, scoring) -> list[Case]:
    if name == "GSM8K":
        rows = held_out(scoring.gsm8k(folder), 30)
        return [Case(row["prompt"], row["expected"], str(row["number"]), name) for row in rows]
    kinds = [held_out(scoring.bfcl(folder, kind), 15) for kind in BFCL_KINDS]
    rows = [row for one_of_each in zip(*kinds, strict=True) for row in one_of_each]
    return [Case(r["prompt"], r["expected"], r["id"], name, r["functions"]) for r in rows]


def answer_tokens(outcome: Outcome) -> int:
    """What its last reply took, apart from any thought."""
    *_, last = (e.fact.reply.usage for e in outcome.record.entries if isinstance(e.fact, Replied))
    return last.output_tokens - last.reasoning_tokens


async def measure(model: Model, cases: list[Case], wanted: list[str], scoring) -> Report:
    def score(case, result):
        if case.group == "GSM8K":
            return scoring.number_is_right(result.output or "", case.expected)
        calls = [(call.name, call.arguments) for call in result.steps[0].message.tool_calls]
        return scoring.calls_are_right(calls, case.expected)

    def tell(outcome):
        print(
            outcome.case.id,
            outcome.agent,
            outcome.is_right,
            outcome.usage.output_tokens,
            file=sys.stderr,
        )

    async def run():
        journal = SQLiteJournal(CACHE / "thinking.db")
        return await evaluate(
            agents, cases, score=score, journal=journal, concurrency=SLOTS, on_outcome=tell
        )

    efforts = {"always": None, "auto": "auto", "never": "none"}
    agents = {
        name: Agent(model, reasoning_effort=effort, budget=LIMITS)
        for name, effort in efforts.items()
        if name in wanted
    }
    report = await run()
    if "capped" not in wanted:
        return report
    # The cap leaves as much for the answer as auto's answers took, so the mean spend is alike.
    auto = [each for each in report.outcomes if each.agent == "auto"]
    spent = sum(each.usage.output_tokens for each in auto)
    answers = sum(map(answer_tokens, auto))
    agents["capped"] = Agent(
        model,
        budget=LIMITS.overridden_by(
            Budget(reasoning_tokens=max((spent - answers) // len(auto), 1))
        ),
    )
    return await run()


def main(folder: str, *chosen: str) -> None:
    sys.path.insert(0, folder)
    import scoring

    wanted = [name for name in AGENTS if name in chosen] or list(AGENTS)
    with llama_server(real_model(), *FLAGS) as url:
        model = Model("smollm3", provider="llama.cpp", base_url=url, temperature=0.6, top_p=0.95)
        for name in [name for name in SETS if name in chosen] or SETS:
            report = asyncio.run(measure(model, cases_of(name, folder, scoring), wanted, scoring))
            print(report.markdown())
            if name == "GSM8K" and "auto" in wanted:
                auto = [each for each in report.outcomes if each.agent == "auto"]
                print(curve(auto, scoring.number_is_right))
            (DOCS / f"thinking-{name.lower()}.svg").write_text(plot(report.rows))
            (CACHE / f"thinking-{name.lower()}.html").write_text(report.page())


if __name__ == "__main__":
    main(*sys.argv[1:])
