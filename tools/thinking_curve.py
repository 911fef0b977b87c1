"""What looser rules would have made of the probes in some runs of "auto". It is a simulation.

A rule that closes a thought sooner is charged the tokens up to that probe and those of the run's real
answer, and is right if the probe was. If it closes no sooner, the run counts as it was.
"""

from collections.abc import Callable
from statistics import mean

from agentloop.core.facts import Replied
from agentloop.evals import Outcome

BARS = (0.5, 0.7, 0.8, 0.9, 0.95)


def replayed(
    outcome: Outcome, bar: float, must_agree: bool, is_right: Callable[[str, object], bool]
) -> tuple[int, bool]:
    *before, last = (e.fact.reply for e in outcome.record.entries if isinstance(e.fact, Replied))
    spent, earlier = last.usage.output_tokens - last.usage.reasoning_tokens, None
    for reply in before[:-1]:
        spent += reply.usage.output_tokens
        if reply.confidence is None:
            continue
        answer = reply.reasoning.strip()
        if (
            reply.confidence >= bar
            and not reply.truncated
            and (answer == earlier or not must_agree)
        ):
            return spent, is_right(answer, outcome.case.expected)
        earlier = answer
    return outcome.usage.output_tokens, outcome.is_right


def curve(outcomes: list[Outcome], is_right: Callable[[str, object], bool]) -> str:
    lines = [f"| Closed by | {' | '.join(f'{bar:.0%}' for bar in BARS)} |", "|---" * 6 + "|"]
    for name, must_agree in (("One probe", False), ("Two that agree", True)):
        points = ([replayed(each, bar, must_agree, is_right) for each in outcomes] for bar in BARS)
        cells = (f"{sum(r for _, r in runs)}, {mean(t for t, _ in runs):.0f}" for runs in points)
        lines.append(f"| {name} | {' | '.join(cells)} |")
    return "\n".join(lines)
