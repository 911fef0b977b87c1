"""A scripted run with recoveries, parallel calls and a sub-agent, for looking at traces.

python -m tools.sample_run    # redraws docs/viewer.png
"""

import tempfile
from pathlib import Path

from agentloop import Agent, Budget, Reply, Result, SQLiteJournal, Usage
from agentloop.testing import ScriptedModel, call
from agentloop.viewer import render_page

from .provision import program


def get_weather(city: str) -> dict[str, object]:
    """Get Saturday's forecast for a city."""
    return {"tempC": 14, "rain_mm": 11} if city == "Paris" else {"tempC": 21, "rain_mm": 0}


def find_trains(to: str) -> list[str]:
    """List Saturday's trains."""
    return ["07:52, 2 h 04, 45 EUR", "09:58, 1 h 58, 79 EUR"]


def run(journal: SQLiteJournal | None = None) -> Result:
    trains = ScriptedModel(
        Reply(
            reasoning="One look at the timetable will do.",
            tool_calls=(call("find_trains", to="Lyon"),),
            usage=Usage(190, 31, 9),
        ),
        Reply(text="The 07:52 costs 45 EUR and takes 2 h 04.", usage=Usage(254, 18)),
    )
    lead = ScriptedModel(
        Reply(
            reasoning="Both cities need a forecast before I can compare them, so I",
            truncated=True,
            usage=Usage(412, 64, 64),
        ),
        Reply(
            reasoning="Both cities need a forecast. The calls do not depend on each other, so I can make them together.",
            tool_calls=(call("get_weather", city="Paris"), call("get_weather", city="Lyon")),
            usage=Usage(412, 196, 148),
        ),
        Reply(
            reasoning="Paris has 11 mm of rain. Lyon is dry and 7 degrees warmer, but it is only worth it if the train is affordable.",
            tool_calls=(call("travel", task="Find the cheapest Saturday train to Lyon."),),
            usage=Usage(668, 142, 110),
        ),
        Reply(
            reasoning="45 EUR is reasonable, and the early train leaves the whole day.",
            text="Go to Lyon: it will be dry and 21 °C, while Paris gets rain. Take the 07:52 for 45 EUR.",
            usage=Usage(840, 88, 57),
        ),
    )
    travel = Agent(trains, name="travel", tools=[find_trains]).as_tool("travel", "Plan a journey.")
    budget = Budget(max_tokens=64, ceiling=512)
    agent = Agent(lead, name="planner", tools=[get_weather, travel], budget=budget, journal=journal)
    return agent.run_sync("Paris or Lyon for a picnic on Saturday?")


def main() -> None:
    from playwright.sync_api import sync_playwright

    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        journal = SQLiteJournal(f"{folder}/runs.db")
        browser = playwright.chromium.launch(executable_path=program("chromium"))
        page = browser.new_page(viewport={"width": 1180, "height": 800}, color_scheme="dark")
        page.set_content(render_page(journal.record(run(journal).run_id)))
        page.screenshot(path=Path(__file__).parents[1] / "docs/viewer.png", full_page=True)


if __name__ == "__main__":
    main()
