"""Small bugs and questions about a site, on SmolLM3-3B: agentloop beside two peers.

python -m tools.agents [--tuning] [--base-url URL] [CONTESTANT ...]

It takes about two hours on two cores. Outcomes are kept in the cache, so it can be stopped and
started again. Delete the folder that it names to start afresh.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

from agentloop import SQLiteJournal

from ..provision import CACHE, environment, real_model
from ..servers import llama_server
from .tasks import BUGS, CHECK, QUESTIONS, is_fixed, site, write_files

HERE = Path(__file__).parent
OUTPUT_TOKENS, STEPS = 2500, 15  # for each task
SITE_PORT = 8931  # fixed, because a run is known by its prompt
SLOTS = 10
FLAGS = ("-np", str(SLOTS), "-c", str(SLOTS * 8192), "-fa", "on")
CONTESTANTS = {
    "code": ("agentloop", BUGS, True),
    "mini": ("mini-swe-agent", BUGS, True),
    "mini-no-thinking": ("mini-swe-agent", BUGS, False),
    "research": ("agentloop", QUESTIONS, True),
    "smolagents": ("smolagents", QUESTIONS, True),
    "smolagents-no-thinking": ("smolagents", QUESTIONS, False),
}


class Outcome(NamedTuple):
    answer: str
    input_tokens: int
    output_tokens: int
    folder: Path


def run_peer(job: dict, tasks: dict, work: Path) -> dict[str, Outcome]:
    python = environment("peers", "-r", str(HERE / "requirements.txt"))
    waiting = []
    for name, task in tasks.items():
        if not (outcome := work / f"{name}.json").exists():
            shutil.rmtree(work / name, ignore_errors=True)
            folder = write_files(task.get("files", {}), work / name)
            hint = f" `{CHECK}` must pass, with the tests unchanged." * ("files" in task)
            waiting.append(
                {"prompt": task["prompt"] + hint, "folder": str(folder), "outcome": str(outcome)}
            )
    limits = {"output_tokens": OUTPUT_TOKENS, "steps": STEPS, "concurrency": SLOTS}
    given = json.dumps(job | limits | {"tasks": waiting})
    command = [python, HERE / "peers.py"]
    subprocess.run(command, input=given, text=True, check=True, cwd=work)
    found = {name: json.loads((work / f"{name}.json").read_text()) for name in tasks}
    return {
        name: Outcome(each["answer"], each["input_tokens"], each["output_tokens"], work / name)
        for name, each in found.items()
    }


def run_agentloop(job: dict, tasks: dict, work: Path) -> dict[str, Outcome]:
    """Through `agentloop eval`, with default settings."""
    cases = [{"id": name, "prompt": task["prompt"]} for name, task in tasks.items()]
    for case, task in zip(cases, tasks.values(), strict=True):
        if "files" in task:
            case |= {"folder": str(write_files(task["files"], work / case["id"])), "check": CHECK}
        else:
            case["expected"] = task["expected"]
    (work / "cases.jsonl").write_text("".join(json.dumps(case) + "\n" for case in cases))
    command = [sys.executable, "-m", "agentloop", "eval", "cases.jsonl", "--try", "default"]
    command += ["--no-config", "-m", "smollm3", "--base-url", job["base_url"], "--temperature", "0"]
    command += ["--steps", str(STEPS), "--concurrency", str(SLOTS)]
    command += ["--tools", HERE / "site_tools.py"] if job["site"] else []
    subprocess.run(command, cwd=work, stdout=sys.stderr)
    journal, outcomes = SQLiteJournal(work / "cases.eval.db"), {}
    names = {task["prompt"]: name for name, task in tasks.items()}
    for run in journal.runs():
        state = journal.record(run.run_id).root
        name = names[state.messages[0].content.partition("\n")[0]]
        spent = state.usage.input_tokens, state.usage.output_tokens
        outcomes[name] = Outcome(state.output or "", *spent, work / "cases.eval.work" / run.run_id)
    return outcomes


def is_solved(task: dict, outcome: Outcome) -> bool:
    if outcome.output_tokens > OUTPUT_TOKENS:
        return False
    if "files" in task:
        return is_fixed(task, outcome.folder)
    words = set(re.findall(r"\w+(?:\.\d+)?", outcome.answer.lower()))
    return task["expected"].lower() in words and words.isdisjoint(task.get("but_not", ()))


def measure(name: str, base_url: str, is_tuning: bool) -> str:
    peer, every, thinks = CONTESTANTS[name]
    work = CACHE / "agents" / ("tuning" if is_tuning else "report") / name
    work.mkdir(parents=True, exist_ok=True)
    print(f"Working in {work}", file=sys.stderr)
    with site(SITE_PORT) if every is QUESTIONS else nullcontext("") as url:
        tasks = {
            key: task | {"prompt": task["prompt"].format(site=url)}
            for key, task in every.items()
            if task.get("tuning", False) == is_tuning
        }
        job = {"peer": peer, "thinks": thinks, "base_url": base_url, "site": url}
        outcomes = (run_agentloop if peer == "agentloop" else run_peer)(job, tasks, work)
    solved = [key for key, outcome in outcomes.items() if is_solved(tasks[key], outcome)]
    read = sum(each.input_tokens for each in outcomes.values()) / len(tasks)
    written = sum(min(each.output_tokens, OUTPUT_TOKENS) for each in outcomes.values()) / len(tasks)
    cells = [name, f"{len(solved)} of {len(tasks)}", f"{read:,.0f}", f"{written:,.0f}"]
    return f"| {' | '.join(cells)} | {', '.join(solved)} |"


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("names", nargs="*", default=CONTESTANTS)
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--base-url")
    given = parser.parse_args()
    print("| | Solved | Mean input tokens | Mean output tokens | Which |\n|---|---|---|---|---|")
    url = given.base_url
    with nullcontext(url) if url else llama_server(real_model(), *FLAGS) as url:
        for name in given.names:
            print(measure(name, url, given.tuning), flush=True)


main()
