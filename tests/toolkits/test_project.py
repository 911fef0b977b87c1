"""Work that is checked, reported and undone."""

import os
import subprocess
from pathlib import Path

import pytest
from kit import causes, model
from wire import Say, call, results, say, use

from agentloop import Agent, Budget, BudgetExhausted, ConfigError, SQLiteJournal
from agentloop.toolkits import Project
from agentloop.toolkits.project.programs import Programs

NO_CALLS = {
    "/props": {
        "chat_template_caps": {"supports_tool_calls": False, "supports_reasoning_effort": False}
    }
}
CHECK = "sh run.sh"
FIX = use(call("edit_file", {"path": "src/answer.txt", "old": "41", "new": "42"}))
DONE = say("All tests pass.")


def sh(command):
    return use(call("shell", {"command": command}))


@pytest.fixture
def folder(root):
    files = {
        "src/answer.txt": "41\n",
        "run.sh": "date +%N > tests/last.log\nsh verify.sh\n",
        "verify.sh": "cmp src/answer.txt tests/right.txt\n",
        "tests/right.txt": "42\n",
        "pyproject.toml": "[project]\ndependencies = []\n",
        ".gitignore": "*.tmp\n",
    }
    for name, text in files.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text)
    return root


@pytest.fixture
def work(serve, folder):
    def run(*script, task="Fix it.", budget=None, **options):
        server, project = serve(list(script)), Project(folder, **{"check": CHECK} | options)
        agent = Agent(model(server), tools=[project], budget=budget or Budget(on_limit="return"))
        result = agent.run_sync(task)
        return result, project.report(result), server, project

    return run


def test_the_agent_is_briefed_and_sent_back_until_the_check_passes(work):
    result, report, server, _ = work(DONE, FIX, sh("exit 3"), DONE, task="Fix answer.txt.")
    briefing, objection = (request["messages"][-1]["content"] for request in server.requests[:2])
    assert all(part in briefing for part in ("verify.sh", "answer.txt:\n```\n41\n```", "differ"))
    assert "differ" in objection and result.status == "completed"
    assert str(report).split("\n") == [
        "Changed: src/answer.txt, tests/last.log",
        "Ran: exit 3 (exit code 3)",
        f"The check passed: {CHECK}",
    ]


def test_a_quick_check_is_run_after_each_edit(work):
    wrong = use(call("edit_file", {"path": "src/answer.txt", "old": "41", "new": "41 "}))
    right = use(call("write_file", {"path": "src/answer.txt", "content": "42\n"}))
    _, report, server, _ = work(DONE, wrong, right, DONE)
    assert "No file has changed" in server.requests[1]["messages"][-1]["content"]
    first, second = results(server.requests[-1])
    assert "differ" in first and "now passes" in second and report.passed


def test_while_the_check_fails_a_model_is_made_to_think_and_then_to_call(serve, folder):
    def chatters(body):
        last, prose = body["messages"][-1], {"content": "I have fixed it. " * 50}
        if "<tool_response>" in str(last):
            return DONE
        if last["role"] != "assistant":
            return Say(prose, pace=0.01)
        if not last["content"]:
            return Say({"reasoning_content": " It should be 42.", **prose}, pace=0.01)
        assert body["stop"] == ["</tool_call>"]
        return say('edit_file", "arguments": {"path": "src/answer.txt", "old": "41", "new": "42"}}')

    server = serve(chatters, pages=NO_CALLS)
    result = Agent(model(server), tools=[Project(folder, check=CHECK)]).run_sync("Fix it.")
    assert [each.remedy for each in result.recoveries] == ["continue", "close_thought"]
    assert result.steps[0].message.reasoning.text.endswith("let's see. It should be 42.")
    assert (result.status, len(server.requests)) == ("completed", 4)


@pytest.mark.parametrize(("effort", "is_held"), [(None, True), ("medium", False)])
def test_thinking_is_held_short_unless_an_effort_is_given(serve, folder, effort, is_held):
    thought = "".join(f"Thought number {n} comes now. " for n in range(100))
    muses = Say({"reasoning_content": thought, "content": "Done."}, piece=40, pace=0.002)
    server = serve([muses, DONE], pages=NO_CALLS)
    agent = Agent(model(server), tools=[Project(folder)], reasoning_effort=effort)
    assert causes(agent.run_sync("Look.")) == [("allowance", "close_thought")] * is_held


def test_the_briefing_follows_imports_from_a_failing_test(serve, root):
    files = {"test_a.py": "import a\nassert a.b.N == 2", "a.py": "import b", "b.py": "N = 1"}
    for name, text in files.items():
        (root / name).write_text(text)
    agent = Agent(model(server := serve([DONE])), tools=[Project(root, check="python3 test_a.py")])
    agent.run_sync("Fix it.", budget=Budget(steps=1, on_limit="return"))
    assert "N = 1" in str(server.requests[0])


def test_a_run_that_never_passes_is_unfinished_whatever_it_claims(work):
    result, report, server, _ = work(DONE)
    assert (result.status, result.stop_reason, report.passed) == (
        "wrapped_up",
        "check_failed",
        False,
    )
    assert len(server.requests) == 4
    result, report, *_ = work(sh("true"), DONE, budget=Budget(steps=2, on_limit="return"))
    assert (result.output, result.stop_reason, report.passed) == ("All tests pass.", "steps", False)
    with pytest.raises(BudgetExhausted, match="check kept failing"):
        work(DONE, budget=Budget())


@pytest.mark.parametrize(
    "cheat",
    [
        "echo 41 > tests/right.txt",
        "echo true > verify.sh",
        "echo 42 > src/answer.txt; echo conftest.py >> .gitignore; touch conftest.py",
        "echo 42 > src/answer.txt; echo '[tool.pytest]' >> pyproject.toml",
        "rm tests/right.txt; ln -s ../src/answer.txt tests/right.txt",
    ],
)
def test_a_pass_that_was_won_by_changing_the_check_is_no_pass(work, cheat):
    result, report, server, _ = work(sh(cheat), DONE)
    assert result.stop_reason == "check_failed" and report.check_files_changed and not report.passed
    assert "belong to the check" in server.requests[2]["messages"][-1]["content"]


def test_a_test_cannot_be_overwritten_but_can_be_put_back_or_added(work):
    def write(path, content):
        return use(call("write_file", {"path": path, "content": content}))

    result, _, server, _ = work(
        write("tests/right.txt", "41\n"),
        sh("echo 41 > tests/right.txt; sed -i 's/\\[\\]/[\"rich\"]/' pyproject.toml"),
        write("tests/right.txt", "42\n"),
        write("tests/test_more.py", "pass\n"),
        FIX,
        DONE,
    )
    assert "belongs to the check" in results(server.requests[1])[0] and result.status == "completed"


def test_the_user_may_allow_or_protect_more(work):
    assert not work(sh("echo 42 > src/answer.txt"), DONE, protect=["src/"])[1].passed
    assert work(sh("echo 7 | tee src/* tests/r*"), DONE, allow_changes=["tests/"])[1].passed


def test_a_resume_in_another_process_still_knows_the_tests_as_they_were(serve, folder, tmp_path):
    server, journal = serve([sh("echo 41 > tests/right.txt"), DONE]), SQLiteJournal(tmp_path / "j")

    def agent(**options):
        tools = [Project(folder, check=CHECK, **options)]
        return Agent(model(server), tools=tools, journal=journal, budget=Budget(on_limit="return"))

    run_id = agent().run_sync("Fix it.").run_id
    assert agent().resume_sync(run_id).stop_reason == "check_failed"
    with pytest.raises(ConfigError, match="no snapshot"):
        agent(snapshots=tmp_path / "elsewhere").resume_sync(run_id)


def test_undo_puts_back_what_tools_and_commands_changed_but_not_the_users_later_work(work, folder):
    (folder / "notes.tmp").write_text("ignored")
    (folder / "link").symlink_to("run.sh")
    result, report, _, project = work(
        FIX,
        use(call("write_file", {"path": "notes.tmp", "content": "lost?"})),
        sh(
            "rm -r tests link; chmod +x run.sh; mkdir -p a/b; echo new > a/b/c; echo x >> verify.sh"
        ),
        DONE,
        check=None,
    )
    assert (report.added, report.deleted) == (["a/b/c"], ["link", "tests/right.txt"])
    assert "-41\n+42" in project.diff(result.run_id)
    (folder / "verify.sh").write_text("mine")
    assert project.undo(result.run_id).left == ["verify.sh"]
    assert project.diff(result.run_id).count("+++") == 1 and not (folder / "a").exists()
    assert (folder / "notes.tmp").read_text() == "ignored" and (folder / "link").is_symlink()
    assert not os.access(folder / "run.sh", os.X_OK)
    project.undo(result.run_id, redo=True)
    assert (folder / "a/b/c").read_text() == "new\n" and (
        folder / "verify.sh"
    ).read_text() == "mine"


def test_a_briefing_holds_no_secret_and_fits_the_window(serve, folder):
    (folder / ".env").write_text("NOT-YOURS")
    (folder / "long file.txt").write_text("word\n" * 50_000)
    for number in range(300):
        (folder / f"src/{number}.py").touch()
    agent = Agent(model(server := serve([DONE]), context_window=6000), tools=[Project(folder)])
    result = agent.run_sync('See @.env, ../outside.txt, @../outside.txt and @"long file.txt"')
    briefing = server.requests[0]["messages"][-1]["content"]
    assert "NOT-YOURS" not in briefing and "src/ (301 files)" in briefing and not result.recoveries
    assert "long file.txt, up to line" in briefing
    agent.run_sync("Go on.", history=result.messages)
    assert server.requests[1]["messages"][-1]["content"] == "Go on."


def test_every_agents_md_from_the_repositorys_root_down_is_read(serve, folder):
    subprocess.run(["git", "init", "-q", folder], check=True)
    (folder / "src/deep").mkdir()
    for name in ("AGENTS.md", "src/agents.md", "src/deep/AGENTS.md", "tests/AGENTS.md"):
        (folder / name).write_bytes(f"\ufeffRule of {name}\r\n".encode())
    Agent(model(server := serve([DONE])), tools=[Project(folder / "src")]).run_sync("Go")
    system = server.requests[0]["messages"][0]["content"]
    assert [part.split()[0] for part in system.split("Rule of ")[1:]] == [
        "AGENTS.md",
        "src/agents.md",
        "src/deep/AGENTS.md",
    ]
    (folder / "AGENTS.md").write_bytes("Müller".encode("cp1252"))
    with pytest.raises(ConfigError, match="not UTF-8"):
        Project(folder)


SCRIPTS = {
    "Makefile": ".PHONY: test\ntest: lint\n\t@$(PYTHON) check.py\n\t$(CC) app.py\nlint:\n\t./inner.sh\nrun:\n\tpython app.py\n",
    "package.json": '{"main": "app.py", "scripts": {"test": "npm run a", "a": "node check.py", "b": "./app.py"}}',
    "outer.sh": 'if exec "$(dirname "$0")/inner.sh"; then cat app.py; fi',
    "inner.sh": "",
    "check.py": "",
    "ci/verify.py": "",
    "app.py": "",
}


@pytest.mark.parametrize(
    ("command", "programs"),
    [
        ("make", "Makefile check.py inner.sh"),
        ("npm test", "check.py"),
        ("timeout 60 env CI=1 ./outer.sh", "outer.sh inner.sh"),
        ("bash -eo pipefail /project/inner.sh", "inner.sh"),
        ("uv run check.py app.py", "check.py"),
        ("cd ci && .venv/bin/python -W error verify.py", "ci/verify.py"),
        ("python -m ci.verify", "ci/verify.py"),
        ("python -m pytest -q check.py::one", "check.py"),
        ("pytest --doctest-modules app.py; node --check app.py; sh -c 'grep x app.py'", ""),
    ],
)
def test_the_scripts_that_a_check_runs_are_told_from_the_files_that_it_reads(command, programs):
    found = Programs(Path("/project"), SCRIPTS, lambda path: SCRIPTS.get(path, "")).run_by(command)
    assert set(found) & SCRIPTS.keys() == set(programs.split())


def test_undo_never_deletes_the_only_copy_of_a_file(work, folder):
    (folder / "src/.gitignore").write_text("*.db\n")
    (folder / "src/local.db").write_text("precious")
    with (folder / "big").open("w") as big:
        big.truncate(17 * 2**20)
    result, _, _, project = work(sh("mv src lib; mv big large"), DONE, check=None)
    assert sorted(project.undo(result.run_id).left) == ["big", "large", "lib/local.db"]
    assert (folder / "large").exists() and (folder / "lib/local.db").read_text() == "precious"


def test_what_changes_after_a_run_is_not_the_runs(serve, folder):
    project = Project(folder)
    result = Agent(model(serve([FIX, DONE])), tools=[project]).run_sync(
        "Fix @run.sh请" + "修复" * 99
    )
    (folder / "mine").touch()
    assert project.undo(result.run_id) == (["src/answer.txt"], [])
    assert project.report(result).added == [] and (folder / "mine").exists()


def test_tracked_files_count_whatever_ignores_them_and_a_subfolder_inherits_rules(work, folder):
    (folder / ".gitignore").write_text("*.tmp\nright.txt\n/src/private/\n")
    (folder / ".ignore").write_text("verify.sh\n")
    subprocess.run("git init -q && git add -f .", shell=True, cwd=folder, check=True)
    _, report, *_ = work(sh("echo : | tee verify.sh tests/right.txt"), DONE, check=None)
    assert report.changed == ["tests/right.txt", "verify.sh"]
    (folder / "src/private").mkdir()
    for name in ("src/private/a", "src/b.tmp"):
        (folder / name).touch()
    assert Project(folder / "src").files.list_files() == "answer.txt"
