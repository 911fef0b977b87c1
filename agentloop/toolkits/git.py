"""Run git in the sandbox, because a repository's settings can name programs."""

from __future__ import annotations

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Sequence
from pathlib import Path
from subprocess import DEVNULL

import anyio

from .sandbox import Policy, confined


class TemporaryFolder:
    """Removed once nothing refers to it, so a running command keeps the copy that it has."""

    def __init__(self) -> None:
        self.path = os.path.realpath(tempfile.mkdtemp(prefix="agentloop-git-"))
        weakref.finalize(self, _remove, self.path, os.getpid())


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:  # not in a forked worker
        shutil.rmtree(path, ignore_errors=True)


class Git:
    def __init__(self, sandbox: str, readable: Sequence[str], writable: Sequence[Path]) -> None:
        self._sandbox, self._readable, self._program = sandbox, readable, _trusted_git(writable)

    async def run(
        self,
        folder: str,
        arguments: str,
        *,
        lines: Iterable[str] = (),
        into: TemporaryFolder | None = None,
        **env: str,
    ) -> str:
        """What git prints for `lines`. It has no network, and can write only `into`."""
        if not self._program:
            raise FileNotFoundError("git")
        ending = b"\0" if arguments.endswith("-z --stdin") else b"\n"
        with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as given:
            given.writelines(os.fsencode(line) + ending for line in lines)
            given.seek(0)
            policy = Policy(self._readable, [into.path if into else scratch])
            git = [self._program, f"--git-dir={folder}", "--work-tree=.", "--no-replace-objects"]
            git += ["-c", "core.fsmonitor=", *arguments.split()]
            done = await anyio.run_process(
                [*confined(self._sandbox, policy, scratch), *git],
                stdin=given,
                stderr=DEVNULL,
                cwd=policy.writable[0],
                env=env,
            )
        return os.fsdecode(done.stdout)


def _trusted_git(writable: Sequence[Path]) -> str | None:
    """Not one that a command could have planted."""
    for folder in filter(os.path.isabs, os.get_exec_path()):
        if program := shutil.which("git", path=folder):
            real = Path(program).resolve()
            if not any(Path(program).is_relative_to(w) or real.is_relative_to(w) for w in writable):
                return program
    return None
