"""Record on SmolLM3-3B the runs that the viewer's tests open, and redraw the README's picture.

python -m tools.real_runs [--base-url URL] [RUN ...]     # or "picture" alone
"""

import argparse
import asyncio
import multiprocessing
import os
import signal
import sqlite3
import tempfile
from contextlib import closing, nullcontext, suppress
from pathlib import Path

from agentloop import Agent, Budget, ConfigError, Model, SQLiteJournal
from agentloop.toolkits import Project
from agentloop.viewer import render_page

from .agents.tasks import BUGS, CHECK, write_files
from .provision import program, real_model
from .servers import llama_server

ROOT = Path(__file__).parents[1]
FILE = ROOT / "tests/data/real-runs.db"


def agent(url: str, window: int | None = None, **settings) -> Agent:
    model = Model("SmolLM3-3B", base_url=url, temperature=0, context_window=window)
    return Agent(model, journal=SQLiteJournal(FILE), **settings)


def continued(url: str) -> None:
    """A thought is cut by `max_tokens`, and goes on."""
    budget = Budget(max_tokens=48, reasoning_tokens=160)
    agent(url, budget=budget).run_sync("What is 17 x 23? Be brief.", run_id="continued")


def read_log(day: int) -> str:
    """Read the shop's log for one day."""
    return "".join(f"Day {day}, till {till}: opened and closed as usual.\n" for till in range(28))


def compacted(url: str) -> None:
    """Two long results do not both fit a small window."""
    reader = agent(
        url,
        1200,
        tools=[read_log],
        reasoning_effort="none",
        budget=Budget(steps=4, on_limit="return"),
    )
    reader.run_sync("Read the logs for day 1 and day 2. Did anything go wrong?", run_id="compacted")


def killed(url: str) -> None:
    """Its process is killed during a call, and it is resumed."""
    first = os.getpid()

    def get_weather(city: str) -> str:
        """Get the current weather in a city."""
        if os.getpid() != first:
            os.kill(os.getpid(), signal.SIGKILL)
        return "14 C, rain"

    def make() -> Agent:
        return agent(url, tools=[get_weather], reasoning_effort="minimal")

    def start() -> None:
        make().run_sync("What is the weather in Paris?", run_id="killed")

    child = multiprocessing.get_context("fork").Process(target=start)
    child.start()
    child.join()
    asyncio.run(make().resume("killed"))


def coding(url: str) -> None:
    bug = BUGS["tally"]
    with tempfile.TemporaryDirectory() as folder:
        root = write_files(bug["files"], Path(folder, "words"))
        project = Project(root, check=CHECK, snapshots=Path(folder, "snapshots"))
        agent(url, name="code", tools=[project]).run_sync(bug["prompt"], run_id="coding")


def picture() -> None:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"))
        page = browser.new_page(viewport={"width": 1180, "height": 1100}, color_scheme="dark")
        page.set_content(render_page(SQLiteJournal(FILE).record("coding")))
        page.evaluate("for (const step of steps) step.open = Boolean(step.querySelector('.diff'))")
        page.screenshot(path=ROOT / "docs/viewer.png")


def main() -> None:
    runs = {each.__name__: each for each in (continued, compacted, killed, coding)}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("names", nargs="*", default=runs)
    parser.add_argument("--base-url")
    given = parser.parse_args()
    if names := [name for name in given.names if name != "picture"]:
        with nullcontext(given.base_url) if given.base_url else llama_server(real_model()) as url:
            for name in names:
                with suppress(ConfigError):
                    SQLiteJournal(FILE).delete(name)
                runs[name](url)
        with closing(sqlite3.connect(FILE)) as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    picture()


main()
