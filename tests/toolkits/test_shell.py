"""The shell on real projects: long and redrawn output, servers, and git from a subfolder."""

import asyncio
import os
import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kit import ANSWER, model
from wire import call, results, say, use

from agentloop import Agent
from agentloop.toolkits import Shell
from agentloop.toolkits.screen import Screen

PYTHON = os.path.realpath(sys.executable)


def sh(command, **options):
    return call("shell", {"command": command, **options})


def shell(root, command, **options):
    return asyncio.run(Shell(root, **options).shell(command))


FRAMES = {
    "\x1b[1;31mred\x1b[0m \x1b]8;;http://a\x1b\\link\x1b]8;;\x07\r\n\r\nend": "red link\n\nend",
    "copied 5%\rcopied 100%\r\ndone": "copied 100%\ndone",
    "top\na 1\nb 1\n\x1b[2A\x1b[2Ka 2\n\x1b[2Kb 2\n": "top\na 2\nb 2\n",
    "top\na 1\nb 1\n\x1b[2F\x1b[Jok\n": "top\nok\n",
    "wait |\b/\b-\bok\x07": "wait ok",
    "spin\x1b[1G\x1b[0K\x1b(Bdone\x1b[K": "done",
    "line\n" * 300: "line\n" * 300,
}


@given(st.sampled_from(list(FRAMES)), st.lists(st.integers(0, 60)))
def test_output_is_what_a_terminal_would_be_left_with_however_it_is_split(written, cuts):
    screen, cuts = Screen(), sorted(cuts)
    pieces = [written[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
    assert "".join(map(screen.feed, pieces)) + screen.clear() == FRAMES[written]


def test_long_output_is_cut_to_the_window_and_kept_in_a_file(serve, root):
    def script(body):
        if not (told := results(body)):
            return use(sh("seq 1 50000"))
        file = re.search(r"is in (\S+),", told[0])[1]
        return say(ANSWER) if told[1:] else use(sh(f"sed -n 25000p {file}; echo x >> {file}"))

    live, server = [], serve(script)
    tools = [Shell(root, on_output=live.append)]
    result = Agent(model(server, context_window=8000), tools=tools).run_sync("Go")
    cut, found = results(server.requests[-1])
    assert cut.startswith("1\n2\n") and cut.endswith("50000\n[exit code 0]")
    assert found.startswith("25000\n") and "Read-only" in found and not result.recoveries
    assert "\n25000\n" in "".join(live)


def test_tmp_lasts_for_a_run_and_its_pauses_and_no_longer(serve, root):
    server = serve(
        [use(sh("ls /tmp/x; echo kept > /tmp/x")), use(sh("cat /tmp/x")), say(ANSWER)] * 2
    )
    agent = Agent(model(server), tools=[Shell(root, requires_approval=True)])
    for _ in range(2):
        result = agent.run_sync("Go")
        while result.pending:
            result = agent.resume_sync(result.run_id, approve=[result.pending[0].id])
        first, second = results(server.requests[-1])
        assert "No such file" in first and second.startswith("kept")


def test_a_command_cannot_lay_a_link_in_the_way_of_the_next_ones_mounts(perform, root):
    if not root.is_relative_to("/tmp"):
        pytest.skip("the project is not under /tmp")
    way = f"/tmp/{root.parts[2]}"
    moved, after = perform(Shell(root), sh(f"mv {way} /tmp/moved"), sh("pwd"))
    assert "busy" in moved and after.startswith(str(root))


def test_a_timeout_is_the_models_to_shorten_but_not_to_lift(perform, root):
    calls = sh("sleep 30", timeout=0.2), sh("sleep 30", timeout=99)
    short, long = perform(Shell(root, timeout=1), *calls)
    assert "after 0.2 seconds" in short and "after 1 seconds" in long


def test_a_server_can_be_reached_read_and_stopped(perform, root, serve):
    (root / "page").write_text("SERVED")
    get = f"{PYTHON} -c 'import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read())'"
    outside = serve([]).url
    started, page, host, log, stopped, unknown = perform(
        Shell(root),
        sh(f"{PYTHON} -m http.server 8000 --bind 127.0.0.1", background=True),
        sh(f"until {get} http://127.0.0.1:8000/page 2>/dev/null; do sleep 0.2; done"),
        sh(f"{get} {outside}"),
        call("read_process", {"id": 1}),
        call("read_process", {"id": 1, "stop": True}),
        call("read_process", {"id": 2}),
    )
    assert started.endswith("[Process 1 is running.]") and "SERVED" in page and "refused" in host
    assert "GET /page" in log and stopped == "[Process 1 was stopped.]" and "no process" in unknown


def test_a_background_command_ends_with_its_run(perform, root):
    os.mkfifo(root / "alive")
    watcher = os.open(root / "alive", os.O_RDONLY | os.O_NONBLOCK)
    perform(
        Shell(root),
        sh("exec > alive; echo up; touch began; sleep 99", background=True),
        sh("until test -e began; do sleep 0.1; done"),
    )
    os.set_blocking(watcher, True)
    with open(watcher) as pipe:
        assert pipe.read() == "up\n"


def test_a_background_command_is_stopped_when_a_secret_appears(root):
    async def go():
        async with Shell(root) as shell:
            await shell.shell(
                "touch began; while :; do cat .env; sleep 0.05; done", background=True
            )
            await shell.shell("until test -e began; do sleep 0.1; done")
            (root / ".env").write_text("NOT-YOURS")
            return await shell.read_process(1)

    told = asyncio.run(go())
    assert "NOT-YOURS" not in told and "withheld" in told and told.endswith("was stopped.]")


@pytest.fixture
def monorepo(root):
    for name in ("app/a.py", "lib/b.py", ".env", "scratch/c"):
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text("NOT-YOURS" if name == ".env" else name)
    (root / ".gitignore").write_text("*.log\nscratch/\n")
    commit = "git init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm First"
    subprocess.run(commit, shell=True, cwd=root, check=True)
    (root / "lib/notes").write_text("NOT-YOURS, and not tracked")
    return root


def test_git_works_from_a_subfolder_which_sees_no_other(monorepo):
    told = shell(
        monorepo / "app", "echo x >> a.py; touch a.log; git status -s; git log --format=%s"
    )
    assert told == " M a.py\nFirst\n[exit code 0]"
    assert "NOT-YOURS" not in shell(monorepo / "app", "cat ../lib/* ../.env; git show HEAD:.env")
    assert "First" not in shell(monorepo / "scratch", "git log")


def test_git_works_in_a_worktree_but_not_by_a_forged_pointer(monorepo):
    subprocess.run(["git", "worktree", "add", "-q", "../tree"], cwd=monorepo, check=True)
    assert shell(monorepo.parent / "tree", "git log --format=%s") == "First\n[exit code 0]"
    (forged := monorepo.parent / "forged").mkdir()
    (forged / ".git").write_text(f"gitdir: {monorepo}/.git/worktrees/tree\n")
    assert "First" not in shell(forged, "git log")
