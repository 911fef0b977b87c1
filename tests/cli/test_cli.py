"""The command, as a user's shell sees it."""

import json
import subprocess
import sys

import pytest
from actors import researcher
from kit import ANSWER, ROOT, TRACE, cli, round_trip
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


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_standard_input_in_another_encoding_is_refused(serve, encoding):
    command = [
        sys.executable,
        "-m",
        "agentloop",
        "run",
        "-",
        "-m",
        "m",
        "--base-url",
        serve([]).url,
    ]
    done = subprocess.run(command, input="5 € für Müller".encode(encoding), capture_output=True)
    assert done.returncode == 2 and b"Standard input is not UTF-8" in done.stderr
