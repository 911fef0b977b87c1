"""Work that is checked, reported and undone."""

import os
import subprocess

import pytest
from kit import model
from wire import call, results, say, use

from agentloop import Agent, Budget, BudgetExhausted, ConfigError, SQLiteJournal
from agentloop.toolkits import Project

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
