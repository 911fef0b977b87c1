"""The examples and the manual's snippets, against a scripted model and the real tools."""

import ast
import asyncio
import json
import re
import subprocess
import sys
import urllib.request
from dataclasses import replace

import pytest
from actors import PAGE
from kit import (
    ANSWER,
    ROOT,
    TRACE,
    cli,
    free_port,
    is_listening,
    need,
    provision,
    python,
    round_trip,
    until,
)
from playwright.sync_api import sync_playwright
from wire import Raw, call, limit, offered, results, say, use

import agentloop
from agentloop.models import providers
from agentloop.models.llama import server as local

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def environment(server):
    return {"OPENAI_BASE_URL": server.url, "AGENTLOOP_MODEL": "m"}


def example(name, server, *arguments):
    done = python(ROOT / "examples" / name, *arguments, env=environment(server))
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_budget(serve):
    server = serve(
        lambda body: say("", "length", reasoning=TRACE) if limit(body) < 99 else round_trip(body)
    )
    assert re.fullmatch(
        f"cut_in_reasoning -> raise_limit: .*\ncompleted {ANSWER}\n", example("budget.py", server)
    )


def test_batch(serve):
    server = serve(round_trip)
    printed = example("batch.py", server)
    assert (
        printed.count(f"(completed): {ANSWER}") == 6 and f"{server.spent():,} of 60,000" in printed
    )


def test_the_coding_agent_takes_a_repository_from_failing_to_passing(serve, tmp_path):
    need(provision.program, "bwrap")
    (tmp_path / "calc.py").write_text("def add(a, b):\n    return a - b\n")
    (tmp_path / "test_calc.py").write_text(
        "import unittest, calc\nclass T(unittest.TestCase):\n    def test(self):\n        self.assertEqual(calc.add(2, 2), 4)\n"
    )
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / ".venv"], check=True)
    fix = use(call("edit_file", {"path": "calc.py", "old": "a - b", "new": "a + b"}))
    server, check = serve([fix, say("Fixed.")]), ".venv/bin/python -m unittest"
    printed = example("coding_agent.py", server, tmp_path, check)
    assert printed == f"Fixed.\nChanged: calc.py\nThe check passed: {check}\n"
    briefing = server.requests[0]["messages"][-1]["content"]
    assert "FAILED" in briefing and "return a - b" in briefing


@pytest.mark.parametrize("how", ["example", "command"])
def test_research_cites_what_it_read_and_drops_what_it_invented(serve, how):
    site = serve([], pages={"/tides": Raw(PAGE.encode("latin-1"), content_type="text/html")})
    real, invented = site.url.replace("v1", "tides"), site.url.replace("v1", "invented")

    def script(body):
        if "fetch_url" in offered(body):
            return say(results(body)[0]) if results(body) else use(call("fetch_url", {"url": real}))
        if not results(body):
            return use(*(call("research", {"task": part}) for part in ("height", "cause")))
        assert all("13 metres" in told for told in results(body))
        return say(f"It is 13 m ([Tides]({real})), says [a study]({invented}).")

    if how == "example":
        report = example("research_agent.py", serve(script), "Tides?", "127.0.0.1")
    else:
        report = cli(
            "research", "Tides?", "--allow-private", "127.0.0.1", server=serve(script)
        ).stdout
    assert f"[Tides]({real})" in report and invented not in report and "never fetched" in report


def test_web_service(serve):
    port, env = free_port(), environment(serve(round_trip))
    with subprocess.Popen(
        [sys.executable, ROOT / "examples/web_service.py", str(port)], env=env
    ) as service:
        try:
            until(lambda: is_listening(port))
            headers = {"Content-Type": "application/json"}
            request = urllib.request.Request(
                f"http://127.0.0.1:{port}/ask", b'{"prompt": "?"}', headers
            )
            with urllib.request.urlopen(request) as response:
                events = [json.loads(line[6:]) for line in response if line.strip()]
        finally:
            service.kill()
    assert events[-1]["output"] == ANSWER and "tool_result" in [event["type"] for event in events]


def test_the_support_chat_in_a_browser(serve, tmp_path):
    steps = [call("transfer_to_billing"), call("refund", {"order": "A17"})]

    def script(body):
        done = len(results(body))
        return use(steps[done]) if done < 2 else say("<b>Refunded.</b>")

    port, env = free_port(), environment(serve(script)) | {"SUPPORT_TOKEN": "t"}
    command = [sys.executable, ROOT / "examples/support_chat.py", str(port)]
    with subprocess.Popen(command, env=env, cwd=tmp_path) as service, sync_playwright() as driver:
        try:
            page = driver.chromium.launch(
                executable_path=need(provision.program, "chromium")
            ).new_page()
            until(lambda: is_listening(port))
            page.goto(f"http://127.0.0.1:{port}/#t")
            page.get_by_label("Message").fill("Refund A17.")
            page.get_by_text("Send").click()
            page.get_by_text('Allow refund? {"order":"A17"}').wait_for()
            page.reload()
            page.get_by_role("button", name="Allow").click()
            page.get_by_text("<b>Refunded.</b>").wait_for()
            assert "Refunded 40 euros" in page.inner_text("#log")
        finally:
            service.kill()


def obliging(body):
    """Calls the first tool once, with arguments that fit its schema, and then answers."""
    samples = {"string": "Paris", "integer": 50, "number": 18}
    tools = {tool["function"]["name"]: tool["function"] for tool in body.get("tools", ())}
    name = (
        "final_result"
        if "final_result" in tools
        else None
        if results(body)
        else next(iter(tools), None)
    )
    if not name:
        return say(ANSWER, reasoning=TRACE)
    schema = tools[name]["parameters"]
    return use(
        call(
            name,
            {key: samples[schema["properties"][key]["type"]] for key in schema.get("required", ())},
        )
    )


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in p.read_text()], ids=lambda p: p.name
)
def test_the_snippets_run(page, serve, monkeypatch, tmp_path):
    url = serve(obliging).url

    async def serve_local(*_):
        return url, "key"

    monkeypatch.setattr(local, "serve", serve_local)
    for name, row in providers.PROVIDERS.items():
        monkeypatch.setitem(
            providers.PROVIDERS, name, replace(row, base_url=url, needs_key=False, api="chat")
        )
    monkeypatch.chdir(tmp_path)
    (tmp_path / "server.py").write_text((ROOT / "tests/support/mcp_server.py").read_text())
    monkeypatch.setenv("PATH", f"{sys.prefix}/bin", prepend=":")
    names = {"__name__": "snippets"}

    async def run_all():
        for snippet in re.findall(
            r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE
        ):
            if pending := eval(
                compile(snippet, page.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names
            ):
                await pending

    try:
        asyncio.run(run_all())
    finally:
        agentloop.instrument(capture="none")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#|URL)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs/reference.md").read_text()
    assert [name for name in agentloop.__all__ if f"`{name}" not in reference] == []
