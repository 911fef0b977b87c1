"""What a command leaves behind, and secret files that change while it runs."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
from kit import model, until
from wire import call, use

from agentloop import Agent
from agentloop.toolkits import Files, Shell

PLANT = "mkdir -p sub/.git; echo planted > .envrc; touch started; sleep 200"
# It makes the name again and again, so a sweep that comes before its death is undone.
KEEP_PLANTING = (
    "setsid sh -c 'while :; do mkdir -p .git; touch started; done' >/dev/null 2>&1 & "
    "until [ -e started ]; do sleep 0.01; done"
)
AGENT = """
import os, signal, sys, time
from agentloop import Agent, Model
from agentloop.toolkits import Shell

def fork_a_worker(*_):
    if os.fork() == 0:
        print("forked", flush=True)
        sys.stdin.read()
        os._exit(0)

signal.signal(signal.SIGUSR1, fork_a_worker)
Agent(Model("m", base_url=sys.argv[1]), tools=[Shell(sys.argv[2])]).run_sync("Go")
"""


def shell(command):
    return call("shell", {"command": command})


def start_agent(serve, root, command):
    arguments = [sys.executable, "-c", AGENT, serve([use(shell(command))]).url, root]
    return subprocess.Popen(
        arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
    )


def is_swept(root):
    return any(root.glob("sub/.git-disabled-*")) and any(root.glob(".envrc-disabled-*"))


@pytest.fixture
def meanwhile(perform, root):
    """Run a command, and do something from outside between its start and its work."""

    def run(toolkit, action, command):
        def act():
            until((root / "started").exists)
            action()
            (root / "go").touch()

        with ThreadPoolExecutor() as pool:
            acting = pool.submit(act)
            wait = "touch started; until [ -e go ]; do sleep 0.02; done"
            (told,) = perform(toolkit, shell(f"{wait}; {command}"))
            acting.result()
        return told

    return run


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_the_sweep_happens_after_a_kill(serve, repository, kill):
    with start_agent(serve, repository, PLANT) as agent:
        until((repository / "started").exists)
        kill(agent.pid, signal.SIGKILL)
    until(lambda: is_swept(repository))
    assert not (repository / "sub/.git").exists() and not (repository / ".envrc").exists()
    assert (repository / ".git/hooks").is_dir()
    assert (repository / ".env").read_text() == "TOKEN=NOT-YOURS"


def test_a_forked_worker_does_not_hold_up_the_sweep(serve, root):
    with start_agent(serve, root, PLANT) as agent:
        until((root / "started").exists)
        agent.send_signal(signal.SIGUSR1)
        assert agent.stdout.readline() == b"forked\n"
        agent.kill()
        assert until(lambda: is_swept(root))


def test_the_sweep_after_a_kill_waits_for_the_last_process(serve, root):
    with start_agent(serve, root, f"{KEEP_PLANTING}; sleep 200") as agent:
        until((root / "started").exists)
        agent.kill()
    until(lambda: any(root.glob(".git-disabled-*")))
    assert not (root / ".git").exists()


def test_a_sandbox_that_outlives_a_kill_is_ended(serve, root, monkeypatch):
    """Bubblewrap does not die with its parent in its first moments. This one never does."""
    (programs := root.parent / "programs").mkdir()
    (programs / "bwrap").write_text(
        f'#!/bin/bash\nexec {shutil.which("bwrap")} "${{@/--die-with-parent/--new-session}}"'
    )
    (programs / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(programs), prepend=os.pathsep)
    os.mkfifo(root / "alive")
    with (
        start_agent(serve, root, f"exec 3>alive; {PLANT}; sleep 200") as agent,
        open(root / "alive") as alive,
    ):
        until((root / "started").exists)
        agent.kill()
        assert alive.read() == ""  # the end comes only when no process holds it
    assert until(lambda: is_swept(root))


def test_the_sweep_waits_for_the_last_process(perform, root):
    (told,) = perform(Shell(root), shell(KEEP_PLANTING))
    assert "renamed" in told and not (root / ".git").exists()


@pytest.mark.parametrize("by", ["task", "scope"])
def test_a_cancelled_run_sweeps(serve, root, by):
    agent = Agent(model(serve([use(shell(PLANT))])), tools=[Shell(root)])

    async def cancel_once_started():
        scope = anyio.CancelScope()

        async def run():
            with scope:
                await agent.run("Go")

        task = asyncio.create_task(run())
        await anyio.to_thread.run_sync(until, (root / "started").exists)
        (task if by == "task" else scope).cancel()
        await asyncio.wait([task])

    asyncio.run(cancel_once_started())
    assert is_swept(root)


def test_a_command_that_timed_out_is_swept(perform, root):
    (told,) = perform(Shell(root, timeout=3), shell(PLANT))
    assert "timed out" in told and "renamed" in told and is_swept(root)


def test_a_command_gets_none_of_the_watchdogs_files(perform, root):
    (told,) = perform(Shell(root), shell("ls /proc/$$/fd; :"))
    assert told == "0\n1\n2\n[exit code 0]"


@pytest.mark.parametrize(
    "name", [".env", ".envrc", "app/.env.local", "prod.env", ".ENV", "x" * 250 + ".env"]
)
def test_a_new_secret_file_is_set_aside_and_stays_hidden(perform, root, name):
    made, again = perform(
        Shell(root), shell(f"mkdir app; echo PLANTED > {name}"), shell("grep -r PLANTED .")
    )
    (kept,) = root.rglob("*-disabled-*")
    assert kept.name in made and kept.read_text() == "PLANTED\n" and not (root / name).exists()
    assert again == "[exit code 1]" and Files(root).grep("PLANTED").startswith("[No matches.")


def test_a_new_secret_file_in_another_writable_folder_is_set_aside(perform, root, tmp_path):
    (other := tmp_path / "other").mkdir()
    perform(Shell(root, writable=[other]), shell(f"touch {other}/.env"))
    assert [path.name[:14] for path in other.iterdir()] == [".env-disabled-"]


@pytest.mark.parametrize(
    "command",
    [
        "echo planted > other; ln -s other linked/.env",
        "ln -s nowhere linked/.env",
        "mv app old; mkdir app; echo planted > app/.env",
        "rm linked/.envrc; echo planted > linked/.envrc",
        "echo planted > other; ln -sf ../other linked/.envrc",
        "echo planted > linked/missing",
        "mkdir a; touch a/.env; chmod 0 a",
        "mkdir a; touch a/.env; chmod 555 a",
    ],
)
def test_other_ways_to_make_a_secret_file(perform, root, command):
    for folder in ("app", "linked"):
        (root / folder).mkdir()
    (root / "app/.env").write_text("mine")
    (root / "linked/.envrc").symlink_to("../settings")
    (root / "linked/.env.local").symlink_to("missing")
    (root / "settings").write_text("mine")
    (told,) = perform(Shell(root), shell(command))
    assert "was renamed to" in told and "failed" not in told


def test_a_locked_folder_does_not_uncover_a_secret(perform, root):
    (root / "app").mkdir()
    (root / "app/.env").write_text("NOT-YOURS")
    _, told = perform(Shell(root), shell("chmod 0 app"), shell("chmod 755 app; cat app/.env"))
    assert "NOT-YOURS" not in told and (root / "app/.env").read_text() == "NOT-YOURS"


def test_a_folder_too_deep_to_check_stops_commands(perform, root):
    bury = f"for _ in $(seq 25); do mkdir {'d' * 200}; cd {'d' * 200}; done"
    _, told = perform(Shell(root), shell(bury), shell("touch ran"))
    assert "nested too deeply" in told and not (root / "ran").exists()


def test_the_users_files_and_harmless_names_are_left_alone(perform, repository):
    (repository / "app/.git").mkdir(parents=True)
    (repository / "app/.env").write_text("mine")
    command = "mv app moved; mkdir moved/venv.env; touch .env.example; echo shown"
    assert perform(Shell(repository), shell(command)) == ["shown\n[exit code 0]"]
    assert (repository / "moved/.env").read_text() == "mine"
    assert not any(repository.rglob("*-disabled-*"))


def test_a_secret_file_that_the_user_creates_meanwhile_is_not_shown_or_lost(meanwhile, root):
    told = meanwhile(Shell(root), lambda: (root / ".env").write_text("NOT-YOURS"), "cat .env")
    (kept,) = root.glob(".env-disabled-*")
    assert "withheld" in told and "NOT-YOURS" not in told and kept.read_text() == "NOT-YOURS"


def test_a_secret_file_that_an_editor_saves_meanwhile_stays_in_place(meanwhile, repository):
    def save():
        (repository / "draft").write_text("NOT-YOURS-EITHER")
        (repository / "draft").replace(repository / ".env")

    told = meanwhile(Shell(repository), save, "cat .env")
    assert "withheld" in told and "NOT-YOURS" not in told and "renamed" not in told
    assert (repository / ".env").read_text() == "NOT-YOURS-EITHER"


def test_a_secret_file_in_a_readable_folder_is_withheld_but_not_renamed(meanwhile, root, tmp_path):
    (other := tmp_path / "other").mkdir()
    toolkit = Shell(root, readable=[other])
    told = meanwhile(toolkit, lambda: (other / ".env").write_text("NOT-YOURS"), f"cat {other}/.env")
    assert "withheld" in told and "NOT-YOURS" not in told and (other / ".env").exists()


def test_a_secret_that_is_staged_meanwhile_is_withheld(meanwhile, root):
    (root / ".env").write_text("NOT-YOURS")
    subprocess.run(["git", "init", "-q"], cwd=root, check=True)
    told = meanwhile(
        Shell(root),
        lambda: subprocess.run(["git", "add", ".env"], cwd=root, check=True),
        "git show :.env",
    )
    assert "withheld" in told and "NOT-YOURS" not in told
