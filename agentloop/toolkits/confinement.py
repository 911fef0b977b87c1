"""Run a command in the sandbox, with `.git` and secret files protected before and after it.

1. Survey the folders as they are now: what to make read-only, and what to hide.
2. Run the command, with a watchdog beside it.
3. Sweep away the protected names that it made, and withhold its output if it may hold a secret.
"""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from anyio import to_thread

from ..tools.tool import ToolError
from .git_secrets import GitSecrets, Repository
from .process import run_command
from .protected import Snapshot, Swept, is_secret, scan, snapshot
from .sandbox import Policy, confined, is_bubblewrap, toolchains
from .watchdog import Watchdog, sweep_afterwards

_MOST_NAMES = 10  # in one note


@dataclass
class _Survey:
    frozen: list[str]
    hidden: list[str]
    git_folders: list[str]
    snapshot: Snapshot


class Confinement:
    """Commands start in the first of the writable folders."""

    def __init__(
        self,
        sandbox: str,
        writable: Sequence[Path],
        readable: Sequence[Path],
        *,
        network: bool,
        allow_committed_secrets: bool,
    ) -> None:
        self._sandbox, self._network, self._root = sandbox, network, writable[0]
        self._writable, self._readable = list(map(str, writable)), list(map(str, readable))
        self._folders = [*writable, *readable]
        self._toolchains = toolchains(self._root)
        self._git_secrets: GitSecrets | None = None
        if not allow_committed_secrets:
            visible = [*self._toolchains, *self._writable, *self._readable]
            self._git_secrets = GitSecrets(sandbox, _trusted_git(writable), visible)

    async def run(
        self, arguments: list[str], env: dict[str, str], seconds: float
    ) -> tuple[str, int | None]:
        """The output with notes for the model, and the exit code unless time ran out."""
        survey = await to_thread.run_sync(self._survey)
        repositories = await self._repositories(survey)
        policy = self._policy(survey, repositories)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            sweeping = sweep_afterwards(self._writable, self._readable, survey.snapshot)
            async with sweeping as watchdog:
                output, code = await self._run_watched(
                    arguments, env, seconds, policy, scratch, watchdog
                )
        exposed = watchdog.swept.exposed + _with_new_secrets(
            repositories, await self._repositories(survey)
        )
        if exposed:
            output = (
                "[The output is withheld, because it may hold a secret that appeared or changed "
                f"while the command ran: {_listed(exposed)}. The command did run.]"
            )
        notes = _notes(watchdog.swept, repositories)
        return "\n".join(filter(None, [output.rstrip("\n"), *notes])), code

    async def _run_watched(
        self,
        arguments: list[str],
        env: dict[str, str],
        seconds: float,
        policy: Policy,
        scratch: str,
        watchdog: Watchdog,
    ) -> tuple[str, int | None]:
        if not is_bubblewrap(self._sandbox):
            command = confined(self._sandbox, policy, scratch) + arguments
            env = env | {"TMPDIR": scratch}
            return await run_command(
                command, self._root, env, seconds, on_start=watchdog.watch_group
            )
        # Bubblewrap holds the pipe while the sandbox lives, and gives the command neither of them.
        shared = pipe, status = watchdog.sandbox_pipe, watchdog.status_file
        options = ["--sync-fd", str(pipe), "--info-fd", str(status)]
        command = confined(self._sandbox, policy, scratch, options) + arguments
        env = env | {"TMPDIR": "/tmp"}
        return await run_command(command, self._root, env, seconds, pass_fds=shared)

    def _survey(self) -> _Survey:
        with scan(self._writable, self._readable) as found:
            if found.too_deep:
                raise ToolError(
                    f"no command can run, because {found.too_deep[0][:200]}... is nested too "
                    "deeply to be checked for secrets. Ask the user to move or remove it."
                )
            return _Survey(
                frozen=self._real_paths(found.dot_gits),
                hidden=[*self._real_paths(found.secrets), *self._toolchain_secrets()],
                git_folders=[
                    folder
                    for folder in dict.fromkeys(found.git_folders)
                    if any(map(os.path.isdir, self._real_paths([f"{folder}/objects"])))
                ],
                snapshot=snapshot(found),
            )

    def _real_paths(self, paths: Iterable[str]) -> list[str]:
        """A link is followed only within the folders, or it would bring in what it points at."""
        return [
            str(real)
            for real in (Path(os.path.realpath(path)) for path in paths)
            if any(map(real.is_relative_to, self._folders)) and os.path.exists(real)
        ]

    def _toolchain_secrets(self) -> Iterator[str]:
        """A folder of programs may be some other project, with secrets of its own."""
        for folder in self._toolchains:
            for file in Path(folder).glob(".env*"):
                if is_secret(str(file)) and file.is_file() and not file.is_symlink():
                    yield str(file)

    async def _repositories(self, survey: _Survey) -> list[Repository]:
        if not (self._git_secrets and survey.git_folders):
            return []
        return await self._git_secrets.search(survey.git_folders)

    def _policy(self, survey: _Survey, repositories: list[Repository]) -> Policy:
        replaced = {each.objects: each.stand_in.path for each in repositories if each.stand_in}
        # A bare repository that a command could take apart would not be recognised next time.
        frozen = survey.frozen + [each.folder for each in repositories if each.stand_in]
        readable = self._toolchains + self._readable
        return Policy(readable, self._writable, frozen, survey.hidden, self._network, replaced)


def _trusted_git(writable: Sequence[Path]) -> str | None:
    """Not one that a command could have planted."""
    for folder in filter(os.path.isabs, os.get_exec_path()):
        if program := shutil.which("git", path=folder):
            real = Path(program).resolve()
            if not any(Path(program).is_relative_to(w) or real.is_relative_to(w) for w in writable):
                return program
    return None


def _with_new_secrets(before: list[Repository], after: list[Repository]) -> list[str]:
    """The repositories that gained a secret while a command could see their real objects."""
    return [
        new.folder
        for old, new in zip(before, after, strict=True)
        if new.secrets and not old.stand_in
    ]


def _notes(swept: Swept, repositories: list[Repository]) -> Iterator[str]:
    if swept.renamed:
        yield (
            "[Commands may not create .git or .env files, which other programs load outside the "
            f"sandbox. What was new was renamed to {_listed(swept.renamed)}. "
            "If the user made it or wants it, tell them to rename it back.]"
        )
    if swept.not_renamed:
        yield (
            "[Commands may not create .git or .env files, and renaming failed for "
            f"{_listed(swept.not_renamed)}. Tell the user to check it before they use it.]"
        )
    if failed := [each.folder for each in repositories if each.failed]:
        yield (
            f"[Git's objects are hidden in {_listed(failed)}, because committed secrets could not "
            "be ruled out. The user can lift this with Shell(allow_committed_secrets=True).]"
        )


def _listed(paths: Sequence[str]) -> str:
    names = os.fsencode(", ".join(paths[:_MOST_NAMES])).decode(errors="replace")
    more = len(paths) - _MOST_NAMES
    return f"{names} and {more:,} more" if more > 0 else names
