"""The page, in headless Chromium. The runs in real-runs.db are SmolLM3-3B's own."""

import os
import shutil
from contextlib import suppress

import pytest
import scenario
from kit import ROOT, cli, need, provision
from playwright.sync_api import expect, sync_playwright
from pydantic import BaseModel, field_validator

from agentloop import (
    Agent,
    AgentError,
    Budget,
    Hooks,
    Image,
    Reply,
    SQLiteJournal,
    ToolError,
    Usage,
    tool,
)
from agentloop.testing import ScriptedModel, call
from agentloop.viewer import render_page

MARKUP = '</div></script><img src=x onerror="document.title=1"><script>document.title=1</script>'
PIXEL = Image("data:image/gif;base64,R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw==")
REAL_RUNS = ("continued", "compacted", "killed", "coding")
LEAST_CONTRAST = """() => {
  const paint = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
  const rgba = (colour) => {
    paint.clearRect(0, 0, 1, 1); paint.fillStyle = colour; paint.fillRect(0, 0, 1, 1);
    return [...paint.getImageData(0, 0, 1, 1).data];
  };
  const light = (colour) => colour.slice(0, 3).map((c) => c / 255)
    .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4))
    .reduce((sum, c, i) => sum + c * [0.2126, 0.7152, 0.0722][i], 0.05);
  const behind = (e) => ((c) => (c[3] ? c : behind(e.parentElement)))(rgba(getComputedStyle(e).backgroundColor));
  const withText = [...document.querySelectorAll("nav *, main *")]
    .filter((e) => [...e.childNodes].some((node) => node.nodeType === 3 && node.data.trim()));
  return Math.min(...withText.map((e) => {
    const ratio = light(rgba(getComputedStyle(e).color)) / light(behind(e));
    return Math.max(ratio, 1 / ratio);
  }));
}"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=need(provision.program, "chromium"))


@pytest.fixture
def journal():
    return SQLiteJournal(os.environ["AGENTLOOP_JOURNAL"])


@pytest.fixture
def view(browser, journal, tmp_path):
    """Open a run, or the latest. Afterwards: nothing was fetched, and nothing went wrong."""
    file, trouble, pages = tmp_path / "run.html", [], []

    def open_page(run_id=None, anchor="", width=1180, **options):
        file.write_text(render_page(journal.record(run_id or journal.runs(1)[0].run_id)), "utf-8")
        pages.append(page := browser.new_page(viewport={"width": width, "height": 800}, **options))
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("console", lambda message: trouble.append(message.text))
        page.on("request", lambda r: "run.html" in r.url or trouble.append(r.url))
        page.goto(file.as_uri() + anchor)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert trouble == []


@pytest.fixture
def real_runs(journal):
    shutil.copy(ROOT / "tests/data/real-runs.db", journal.path)


@pytest.fixture
def long_run(journal):
    """Step 151 fails, and so does a call of the sub-agent in step 171."""

    def read(number: int) -> str:
        if number in (150, -1):
            raise ToolError("the disk is away.")
        return f"{MARKUP} result-{number}."

    helper = Agent(ScriptedModel(call("read", number=-1), "A **bold** claim."), tools=[read])
    thought = f"{MARKUP} {'On and on. ' * 200}"
    steps = [
        Reply(reasoning=f"{thought} needle-{n % 100}.", tool_calls=(call("read", number=n),))
        for n in range(199)
    ]
    steps[170] = call("helper", task="Look.")
    tools = [read, helper.as_tool("helper", "Helps.")]
    model, budget = ScriptedModel(*steps, MARKUP), Budget(steps=300)
    Agent(model, name=MARKUP, tools=tools, journal=journal, budget=budget).run_sync(MARKUP)


def top_of(page, selector):
    return page.locator(selector).bounding_box()["y"]


def test_the_command_writes_the_page(long_run, tmp_path):
    assert cli("view", "-o", tmp_path / "run.html").returncode == 0
    assert "result-198." in (tmp_path / "run.html").read_text("utf-8")


def test_markup_stays_text_and_nothing_is_fetched(view, journal):
    hostile = f"{MARKUP}\n\n![a](http://127.0.0.1:9/a.png) [b](javascript:alert(1)) &#x202e;"
    agent = Agent(
        ScriptedModel(Reply(reasoning=MARKUP, text=hostile)), name=MARKUP, journal=journal
    )
    agent.run_sync([MARKUP, Image("http://127.0.0.1:9/b.png")], run_id=MARKUP)
    page = view()
    assert page.locator("h1").inner_text() == MARKUP and page.title() != "1"
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)
    assert page.locator("a[href^=javascript]").count() == 0
    assert "\u202e" not in page.inner_text("main") and "127.0.0.1:9/b.png" in page.inner_text(
        "main"
    )


def test_search_steps_through_folded_text_and_across_markdown(view, long_run):
    page = view()
    page.keyboard.type("/NEEDLE-20.\n")
    expect(page.locator("#found")).to_have_text("1 of 2")
    expect(page.locator("#step-21 .reasoning")).to_be_in_viewport()
    page.keyboard.press("Enter")
    expect(page.locator("#step-121 .more")).to_be_in_viewport()
    page.fill("#search", "a bold claim")
    expect(page.locator("#step-171 strong").first).to_be_in_viewport()
    page.fill("#search", "nowhere")
    expect(page.locator("#found")).to_have_text("No match")


def test_errors_are_counted_marked_and_filtered(view, long_run):
    page = view()
    assert page.inner_text("#errors") == "2 errors"
    assert page.locator(".columns .has-errors").count() == 2
    assert "1 error" in page.inner_text("#step-171 > summary")
    page.click("#errors")
    assert page.locator("main > .steps > .step:visible").count() == 2
    expect(page.locator("#step-151 .call")).to_be_in_viewport()
    page.keyboard.press("e")
    expect(page.locator("#step-171 .call.error")).to_be_in_viewport()


def test_a_link_opens_its_step_and_folding_keeps_the_place(view, long_run):
    page = view(anchor="#step-171-0-2")
    expect(page.locator("#step-171-0-2 .said")).to_be_in_viewport()
    page.click(".columns a[href='#step-100']")
    place = top_of(page, "#step-100")
    for _ in range(2):
        page.click("#fold")
        assert abs(top_of(page, "#step-100") - place) < 10


def test_the_keyboard_reaches_the_steps_quickly(view, long_run):
    page = view()
    for _ in range(8):
        page.keyboard.press("Tab")
    assert page.evaluate("document.activeElement.parentElement.id") == "step-1"
    page.keyboard.type("jj\n")
    expect(page.locator("#step-3 .call")).to_be_visible()


def test_a_step_shows_what_it_and_its_sub_agent_cost(view, journal):
    helper = Agent(ScriptedModel(Reply(text="Done.", usage=Usage(9000, 8, 0, 4000, cost=0.75))))
    replies = [
        Reply(tool_calls=(call("helper", task="Go."),), usage=Usage(100, 80, cost=0.02)),
        Reply(text="Fine.", usage=Usage(200, 5, cost=0.23)),
    ]
    tools = [helper.as_tool("helper", "Helps.")]
    Agent(ScriptedModel(*replies), tools=tools, journal=journal).run_sync("Go")
    spent = view().inner_text("#step-1 > summary .spent")
    assert spent == "9,100 tokens in (4,000 cached), 88 out · $0.7700 · 77% of the cost"


def test_all_that_it_was_given_and_the_validated_answer(view, journal):
    class City(BaseModel):
        name: str

        @field_validator("name")
        @classmethod
        def loud(cls, name):
            return name.upper()

    def look() -> list:
        return ['{"price":1.10}', PIXEL]

    model = ScriptedModel(call("look"), call("final_result", name="paris"))
    agent = Agent(model, instructions="Be kind.", tools=[look], output_type=City, journal=journal)
    history = [{"role": "user", "content": "Earlier?"}, {"role": "assistant", "content": "Yes."}]
    agent.run_sync(["איפה זה?", PIXEL], history=history)
    page = view()
    assert page.inner_text(".outcome .text") == '{\n  "name": "PARIS"\n}'
    assert all(words in page.text_content("header") for words in ("Be kind.", "Earlier?", "Yes."))
    assert page.evaluate("[...document.images].map((each) => each.naturalWidth)") == [1, 1]
    assert page.evaluate("getComputedStyle(document.querySelector('h1')).direction") == "rtl"


def test_failures_and_rejected_answers_do_not_look_like_answers(view, journal):
    def polite(answer):
        if "please" not in answer:
            raise ValueError("Say please.")

    class Breaks(Hooks):
        def before_request(self, context, request):
            if context.step:
                raise RuntimeError("the hook broke")

    agent = Agent(ScriptedModel("Go.", "Go, please."), validators=[polite], journal=journal)
    with suppress(AgentError):
        agent.clone(hooks=[Breaks()]).run_sync("?", run_id="a")
    assert "the hook broke" in view().inner_text(".outcome.failed")
    agent.resume_sync("a")
    page = view()
    assert "Go, please." in page.inner_text(".outcome.accepted")
    assert "Say please." in page.inner_text("#step-1 .rejected")
    assert "the hook broke" in page.inner_text("#step-2 .note.error")


def test_edits_commands_and_json_are_set_as_such(view, journal):
    def edit_file(path: str, old: str, new: str) -> str:
        return '{"price":1.10,"tags":[],"name":"\\u00e9"}'

    def shell(command: str) -> str:
        return "no such file\n[exit code 2]"

    edit = call("edit_file", path="a.py", old="a\nb", new="a\n--c")
    model = ScriptedModel(edit, call("shell", command="ls x"), "Partly.")
    budget = Budget(steps=3, on_limit="return")
    Agent(model, tools=[edit_file, shell], journal=journal, budget=budget).run_sync("?")
    page = view()
    assert [page.text_content(f".diff {kind}") for kind in ("del", "ins")] == ["b\n", "--c\n"]
    indented = '{\n  "price": 1.10,\n  "tags": [],\n  "name": "é"\n}'
    assert page.inner_text("#step-1 .result") == indented
    assert "exit code 2" in page.inner_text(".call.error .status")
    assert "stopped by steps" in page.inner_text(".outcome.unfinished")


def test_it_shows_the_arguments_that_ran_and_the_words_that_were_said(view, journal):
    shell = tool(lambda command: "ok", name="shell", requires_approval=True)
    answer = "See __init__.py, 2*3*4 and *this*.\n\n" + "|heading" * 14 + "\n" + "|-" * 14
    model = ScriptedModel(call("shell", command="rm -r a"), answer)
    Agent(model, tools=[shell], approver=lambda _: {"command": "ls"}, journal=journal).run_sync("?")
    page = view(width=360)
    assert page.locator(".command:visible").all_inner_texts() == ["ls"]
    assert "See __init__.py, 2*3*4 and this." in page.inner_text(".outcome")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_recoveries_sub_agents_and_themes(view, journal, serve):
    scenario.build(serve(scenario.script).url, [], journal=journal).run_sync("Go")
    page = view()
    assert "cut in reasoning → raise limit" in page.locator(".recovery").inner_text()
    assert "awaits approval" in page.inner_text(".sub .call")
    assert "awaits approval" in page.inner_text(".outcome")
    assert page.locator(".bar").first.get_attribute("title") == "64 reasoning + 0 answer + 0 unused"
    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.click("#theme")
    assert page.evaluate(background) != light


@pytest.mark.parametrize(
    ("run_id", "selector", "words"),
    [
        ("continued", ".recovery", "cut in reasoning → continue"),
        ("continued", ".ending", "It had used its allowance."),
        ("compacted", ".recovery", "context full → compact"),
        ("killed", ".note.error", "Resumed after its process was killed."),
        ("killed", ".call.error", "the outcome of this call is unknown"),
        ("coding", ".diff ins", "counts"),
    ],
)
def test_a_real_run(view, real_runs, run_id, selector, words):
    assert words in " ".join(view(run_id).locator(selector).all_inner_texts())


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_real_runs_fit_a_phone_with_enough_contrast(view, real_runs, theme):
    for run_id in REAL_RUNS:
        page = view(run_id, width=360, color_scheme=theme)
        page.evaluate("document.querySelectorAll('details').forEach((each) => each.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert page.evaluate(LEAST_CONTRAST) >= 4.5


def test_a_long_run_fits_a_phone(view, long_run):
    page = view(anchor="#step-171", width=360)
    page.keyboard.type("/needle\n")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
