"""The command, as a user's shell sees it."""

import json
import os
import pty
import select
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
from actors import researcher
from kit import ANSWER, ROOT, TRACE, cli, need, provision, round_trip
from wire import call, limit, refuse, results, say, use

WEATHER = ("--tools", ROOT / "examples/weather_tools.py")


def test_piped_output_is_only_the_answer(serve, tmp_path):
    (tmp_path / "t.py").write_bytes(
        b"\xef\xbb\xbfprint('noise')\r\ndef shout():\r\n    __import__('os').system('echo noise')\r\n    return '\\x1b[2J'\r\n"
    )
    server = serve([say("", "length", reasoning=TRACE), use(call("shout")), say(ANSWER)])
    done = cli(
        "run",
        "-",
        "-t",
        tmp_path / "t.py",
        "--max-tokens",
        "9",
        "--effort",
        "low",
        server=server,
        input="Hi",
    )
    assert (done.returncode, done.stdout) == (0, ANSWER + "\n")
    assert all(
        part in done.stderr for part in (TRACE, "raise limit", "→ shout()", "\\x1b[2J", "2 steps")
    )
    assert (limit(server.requests[0]), server.requests[0]["reasoning_effort"]) == (9, "low")


def test_json_gives_events(serve):
    done = cli("run", "?", *WEATHER, "--json", server=serve(round_trip))
    events = [json.loads(line) for line in done.stdout.splitlines()]
    assert "tool_result" in [event["type"] for event in events] and events[-1]["output"] == ANSWER


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (["run", "?", "-t", "gone.py"], 2, "no tool file"),
        (["run", "?", "-t", "broken.py"], 2, "broken.py, line 2: ZeroDivisionError"),
        (["run", "?", "-t", "empty.py"], 2, "has no tools"),
        (["run", "?", "--total-tokens", "-5"], 2, "above zero"),
        (["run", "?", "--continue"], 2, "nothing to continue"),
        (["run", "?", "--total-tokens", "5"], 3, "total_tokens"),
        (["run", "?"], 1, "Check the model's name"),
    ],
)
def test_errors_are_one_line_with_a_code(serve, tmp_path, arguments, code, cause):
    (tmp_path / "broken.py").write_text("x = 1\nx / 0\n")
    (tmp_path / "empty.py").touch()
    done = cli(*arguments, server=serve([refuse(404, "No such model")]), cwd=tmp_path)
    assert (done.returncode, done.stdout) == (code, "")
    assert cause in done.stderr and "Traceback" not in done.stderr


def test_pause_list_resume_continue_and_show(serve, tmp_path):
    tools = (
        "from agentloop import tool\n@tool(requires_approval=True)\ndef pay():\n    return 'paid'\n"
    )
    (tmp_path / "t.py").write_text(tools)
    server = serve([use(call("pay", id="p"), reasoning=TRACE), say(ANSWER)])
    paused = cli("run", "Pay", "-t", "t.py", server=server, cwd=tmp_path)
    run_id, _, _, status, *_ = cli("runs").stdout.split()
    assert (paused.returncode, status) == (4, "paused") and "--approve p" in paused.stderr
    assert cli("resume", run_id[:6], "--approve", "p").stdout == ANSWER + "\n"
    assert all(part in cli("show").stdout for part in (TRACE, "approved", "paid", ANSWER))
    assert cli("run", "More", "--continue", cwd=tmp_path).returncode == 0
    assert results(server.requests[-1]) == ["paid"] and server.requests[-1]["tools"]
    assert cli("runs", "--prune", "0").stdout == "Deleted 2.\n"


def test_a_wrapped_up_run_prints_its_answer_and_can_be_given_more(serve, tmp_path):
    (tmp_path / "t.py").write_text("def lookup(topic: str):\n    return topic\n")
    server = serve(researcher())
    done = cli("run", "Go", "-t", tmp_path / "t.py", "--steps", "2", server=server)
    assert (done.returncode, done.stdout) == (3, ANSWER + "\n")
    cli("resume", cli("runs").stdout.split()[0], "--steps", "5")
    assert len(server.requests) == 5


@pytest.fixture
def project(tmp_path):
    need(provision.program, "bwrap")
    (tmp_path / "a.txt").write_text("one\n")
    (tmp_path / "agents.md").write_bytes("\ufeffUse tabs.\r\n".encode())
    return tmp_path


EDIT = use(call("edit_file", {"path": "a.txt", "old": "one", "new": "two"}))


def test_code_unattended_changes_nothing_unless_told_to(serve, project):
    server = serve(lambda body: say("Done.") if results(body) else EDIT)
    assert cli("code", "Edit", server=server, cwd=project).returncode == 4
    assert (project / "a.txt").read_text() == "one\n"
    assert cli("code", "Edit", "--yes", server=server, cwd=project).stdout == "Done.\n"
    assert (project / "a.txt").read_text() == "two\n"
    assert server.requests[0]["messages"][0]["content"].endswith("says:\n\nUse tabs.\n")


@contextmanager
def terminal(*arguments, cwd):
    ours, theirs = pty.openpty()
    program = (
        "import signal; signal.signal(2, signal.default_int_handler); import agentloop.__main__"
    )
    env = os.environ | {"TERM": "xterm"}
    process = subprocess.Popen(
        [sys.executable, "-c", program, *arguments],
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        cwd=cwd,
        env=env,
    )

    def expect(text, then=""):
        seen = b""
        while text.encode() not in seen:
            assert select.select([ours], [], [], 60)[0], seen
            seen += os.read(ours, 1)
        os.write(ours, then.encode())
        return seen.decode()

    try:
        yield process, expect
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)


def test_code_asks_shows_a_diff_and_survives_ctrl_c(serve, project):
    endless = say("", reasoning=" ".join(map(str, range(5000))))
    endless.pace = 0.02
    server = serve([EDIT, endless, say("Still here.")])
    with terminal("code", "-m", "m", "--base-url", server.url, cwd=project) as (process, expect):
        expect("> ", "Edit it\nn\n")  # what is typed ahead answers no question
        assert "\x1b[32m  +two" in expect("why not: ", "y\n")
        expect("of 2,000,000 tokens")
        expect("5 6 7")
        process.send_signal(signal.SIGINT)
        expect("The conversation is kept.")
        expect("> ", "Go on\n")
        expect("Still here.")
        expect("> ", "/exit\n")
        assert process.wait(30) == 0
    assert server.hung_up.is_set() and results(server.requests[2]) == ["Edited a.txt at line 1."]
