"""The page, in headless Chromium."""

import os

import pytest
import scenario
from kit import cli, need, provision
from playwright.sync_api import sync_playwright

from agentloop import Agent, Budget, Reply, SQLiteJournal
from agentloop.testing import ScriptedModel, call

MARKUP = '</div></script><img src=x onerror="document.title=1"><script>document.title=1</script>'


@pytest.fixture
def view(tmp_path):
    """Open the latest run. Afterwards: nothing was fetched, and nothing went wrong."""
    program, trouble = need(provision.program, "chromium"), []

    def open_page():
        assert cli("view", "-o", tmp_path / "run.html").returncode == 0
        page = browser.new_page()
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("console", lambda message: trouble.append(message.text))
        page.on("request", lambda r: r.url.endswith("run.html") or trouble.append(r.url))
        page.goto((tmp_path / "run.html").as_uri())
        return page

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        yield open_page
    assert trouble == []


@pytest.fixture
def journal():
    return SQLiteJournal(os.environ["AGENTLOOP_JOURNAL"])


def test_markup_stays_text_and_search_finds_one_step_in_200(view, journal):
    def read(number: int, note: str) -> str:
        return f"{MARKUP} result-{number}."

    steps = [
        Reply(reasoning=MARKUP, tool_calls=(call("read", number=n, note=MARKUP),))
        for n in range(199)
    ]
    agent = Agent(
        ScriptedModel(*steps, MARKUP),
        name=MARKUP,
        tools=[read],
        journal=journal,
        budget=Budget(steps=300),
    )
    agent.run_sync(MARKUP, run_id=MARKUP)
    page = view()
    assert page.locator("h1").inner_text() == MARKUP and page.title() != "1"
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)
    assert page.locator(".step").count() == page.locator(".bar").count() == 200
    page.fill("#search", "RESULT-120.")
    assert (
        page.locator(".step:visible").count() == 1
        and page.locator("#found").inner_text() == "1 match"
    )
    assert page.locator(".result:visible").inner_text() == f"{MARKUP} result-120."


def test_recoveries_sub_agents_and_themes(view, journal, serve):
    scenario.build(serve(scenario.script).url, [], journal=journal).run_sync("Go")
    page = view()
    assert "cut in reasoning → raise limit" in page.locator(".recovery").inner_text()
    assert "awaits approval" in page.locator(".sub .call").inner_text()
    assert page.locator(".bar").first.get_attribute("title") == "64 reasoning + 0 answer + 0 unused"
    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.click("#theme")
    assert page.evaluate(background) != light
