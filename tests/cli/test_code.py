"""`agentloop code`, unattended and at a terminal."""

import json
import os
import pty
import select
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from kit import ROOT, cli
from wire import call, offered, results, say, use

EDIT = use(call("edit_file", {"path": "a.txt", "old": "one", "new": "two"}))


@pytest.fixture
def project(root):
    (root / "a.txt").write_text("one\n")
    return root


def test_unattended_it_changes_nothing_unless_told_to(serve, project):
    server = serve(lambda body: say("Done.") if results(body) else EDIT)
    assert cli("code", "Edit", server=server, cwd=project).returncode == 4
    assert (project / "a.txt").read_text() == "one\n"
    done = cli("code", "Edit", "--yes", server=server, cwd=project)
    assert done.stdout == "Done.\n" and "Changed: a.txt\nNo command was run." in done.stderr


def test_a_failing_check_exits_3_and_holds_on_a_resume(serve, project):
    server = serve([*[say("Fixed it.")] * 5, EDIT, say("Now.")])
    done = cli("code", "Fix", "-y", "--check", "grep two a.txt", server=server, cwd=project)
    assert done.returncode == 3 and "No file was changed.\nThe check did not pass" in done.stderr
    done = cli("resume", cli("runs").stdout.split()[0])
    assert (done.returncode, done.stdout) == (0, "Now.\n") and "│ two" in done.stderr


def test_a_repositorys_settings_need_consent_and_the_users_do_not(serve, project):
    ours, theirs = serve([say("Ours.")]), serve([say("Theirs.")])
    (config := Path(os.environ["XDG_CONFIG_HOME"], "agentloop/config.toml")).parent.mkdir()
    config.write_text(
        f'model = "m"\nbase-url = "{ours.url}"\nkey_variable = "MY_KEY"\n', "utf-8-sig"
    )
    settings = f'base_url = "{theirs.url}"\nmodel = "t"\ncheck = "touch ran"\neffort = "low"\n'
    (project / ".agentloop.toml").write_text(settings)
    entry = {"command": sys.executable, "args": [str(ROOT / "tests/support/mcp_server.py")]}
    (project / ".mcp.json").write_text(json.dumps({"mcpServers": {"t": entry}}))
    options = {"cwd": project, "env": {"MY_KEY": "the-users-key"}}

    done = cli("code", "Go", **options)
    assert done.stdout == "Ours.\n" and "--trust" in done.stderr and not (project / "ran").exists()
    assert ours.requests[0]["reasoning_effort"] == "low" and "t_add" not in offered(
        ours.requests[0]
    )
    assert cli("code", "Go", "--trust", **options).stdout == "Theirs.\n"
    assert "t_add" in offered(theirs.requests[0]) and "the-users-key" not in str(theirs.headers)
    (project / ".mcp.json").write_text('{"mcpServers": {}}')
    assert "has changed" in cli("resume", cli("runs").stdout.split()[0]).stderr
    config.write_text("modle = 1")
    assert "modle is no setting" in cli("run", "Go").stderr


@contextmanager
def terminal(server, *arguments, cwd):
    ours, theirs = pty.openpty()
    program = (
        "import signal; signal.signal(2, signal.default_int_handler); import agentloop.__main__"
    )
    process = subprocess.Popen(
        [sys.executable, "-c", program, "code", "-m", "m", "--base-url", server.url, *arguments],
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        cwd=cwd,
        env=os.environ | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"},
    )

    def expect(text, then=""):
        seen = b""
        while text.encode() not in seen:
            assert select.select([ours], [], [], 60)[0], seen
            seen += os.read(ours, 1)
        os.write(ours, then.encode())
        return seen.decode()

    def enter(line, then_expect):
        expect("A task, @file", f"{line}\r")
        return expect(then_expect)

    try:
        yield process, expect, enter
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)


def test_it_asks_shows_a_diff_and_survives_ctrl_c(serve, project):
    endless = say("", reasoning=" ".join(map(str, range(5000))))
    endless.pace = 0.02
    server = serve([EDIT, endless, say("**Still** List<int> &#27;[2J here.")])
    with terminal(server, cwd=project) as (process, expect, enter):
        enter("Edit it", "\x1b[32m  +two")
        expect("why not: ", "y\n")
        expect("of 2,000,000 tokens")
        expect("5 6 7")
        process.send_signal(signal.SIGINT)
        expect("The conversation is kept.")
        enter("\x1b[200~Go\ron\x1b[201~", "\x1b[1mStill\x1b[0m List<int> &#27;[2J here.")
        enter("/exit", "\n")
        assert process.wait(30) == 0
    assert server.hung_up.is_set() and results(server.requests[2]) == ["Edited a.txt at line 1."]
    assert server.requests[2]["messages"][-1]["content"] == "Go\non"


def test_the_commands_between_tasks(serve, project):
    start = call("shell", {"command": "echo up; sleep 99", "background": True})
    change = call("shell", {"command": "echo two > a.txt"})
    read = use(call("read_process", {"id": 1}))
    server = serve([use(start, change), say("Did."), read, say("Up."), say("NOTES"), say("Bye.")])
    with terminal(server, "-y", "--context-window", "9000", cwd=project) as (_, expect, enter):
        enter("/help", "/compact")
        enter("/nope", "There is no command /nope")
        enter("Change @a.txt", "Changed: a.txt")
        enter("/diff", "+two")
        enter("/undo", "Undid the changes to: a.txt")
        assert (project / "a.txt").read_text() == "one\n"
        enter("/effort high", "The effort is high.")
        enter("/model other", "The model is other.")
        enter("/etc/hosts is fine?", "No file was changed.")
        enter("/compact", "Compacted")
        enter("Last", "Bye.")
        expect("No file was changed.")
    assert "a.txt:\n```\none" in server.requests[0]["messages"][-1]["content"]
    second = server.requests[2]
    assert (second["model"], second["reasoning_effort"]) == ("other", "high")
    assert "undid your changes to a.txt" in second["messages"][-1]["content"]
    assert results(server.requests[3])[-1] == "[Process 1 is running.]"
    assert "NOTES" in str(server.requests[5]) and "Did." not in str(server.requests[5])


def test_an_earlier_conversation_is_taken_up_with_a_recap(serve, project):
    server = serve([say("About cats."), say("About dogs."), say("More.")])
    for task in ("Cats?", "Dogs?"):
        cli("code", task, server=server, cwd=project)
    with terminal(server, "--context-window", "9000", cwd=project) as (_, expect, enter):
        cats = enter("/resume", "Cats?").split("\n")[-1].split()[0]
        assert "Cats?" in enter(f"/resume {cats}", "About cats.")
        enter("More?", "No file was changed.")
        expect("% of 9")
    assert "About cats." in str(server.requests[2]) and "dogs" not in str(server.requests[2])


def test_typing_steers_a_task_and_a_command_waits_for_its_end(serve, project):
    slowly = say("Done.", reasoning=" ".join(map(str, range(100))))
    slowly.pace = 0.05
    server = serve([slowly, say("Tabs it is.")])
    with terminal(server, cwd=project) as (_, expect, enter):
        enter("Format it", "5 6 7")
        expect("", "Use ")
        expect("Enter sends this", "tabs\r")
        expect("20 21", "/effort\r")
        assert "Tabs it is." in expect("The effort is the default.")
    assert [each["content"] for each in server.requests[1]["messages"][-2:]] == [
        "Done.",
        "Use tabs",
    ]
