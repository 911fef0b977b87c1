"""Run a command in the sandbox, with `.git` and secret files protected before and after it.

1. Survey the folders as they are now: what to make read-only, and what to hide.
2. Run the command, with a watchdog beside it.
3. Sweep away the protected names that it made, and withhold its output if it may hold a secret.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from anyio import to_thread

from ..tools.tool import ToolError
from ..util.text import listed
from .git import Git
from .git_secrets import GitSecrets, Repository
from .loopback import shared_loopback
from .outer_git import OuterGit, View
from .process import Job, run_job
from .protected import Snapshot, Swept, is_disturbed, is_secret, scan, snapshot
from .sandbox import Policy, confined, is_bubblewrap, toolchains
from .shell_session import ShellSession
from .watchdog import Watchdog, sweep_afterwards


@dataclass
class _Survey:
    readable: list[str]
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
        self._outer = OuterGit(self._root, self._folders)
        self._folders += self._outer.folders
        self._git = Git(sandbox, [*self._toolchains, *map(str, self._folders)], writable)
        self._git_secrets = None if allow_committed_secrets else GitSecrets(self._git)

    async def run(self, job: Job, session: ShellSession) -> None:
        outer = await self._outer.view(self._git) if is_bubblewrap(self._sandbox) else View()
        survey = await to_thread.run_sync(self._survey, outer)
        repositories = await self._repositories(survey)
        watched = self._writable, survey.readable, survey.snapshot

        async def with_new_secrets() -> list[str]:
            return _with_new_secrets(repositories, await self._repositories(survey))

        async def has_been_disturbed() -> bool:
            return await to_thread.run_sync(is_disturbed, *watched) or bool(
                await with_new_secrets()
            )

        job.is_disturbed = has_been_disturbed
        policy = self._policy(survey, repositories, outer, session)
        async with sweep_afterwards(*watched) as watchdog:
            await self._run_watched(job, policy, session, watchdog)
        if exposed := watchdog.swept.exposed + await with_new_secrets():
            job.may_hold_a_secret = True
            job.notes.append(
                "[The output is withheld, because it may hold a secret that appeared or changed "
                f"while the command ran: {listed(exposed)}. The command did run.]"
            )
        job.notes += _notes(watchdog.swept, repositories)

    async def share_a_loopback(self, session: ShellSession) -> bool:
        """Returns whether later commands can reach a server that is started now."""
        if session.loopback is None and not self._network and is_bubblewrap(self._sandbox):
            session.loopback = await to_thread.run_sync(
                shared_loopback, self._sandbox, session.held
            )
        return self._network or bool(session.loopback)

    async def _run_watched(
        self, job: Job, policy: Policy, session: ShellSession, watchdog: Watchdog
    ) -> None:
        tmp = str(session.tmp)
        if not is_bubblewrap(self._sandbox):
            sandbox = confined(self._sandbox, policy, tmp)
            await run_job(job, self._root, tmp, sandbox=sandbox, on_start=watchdog.watch_group)
            return
        # Bubblewrap holds the pipe while the sandbox lives, and gives the command neither of them.
        shared = pipe, status = watchdog.sandbox_pipe, watchdog.status_file
        options = ["--sync-fd", str(pipe), "--info-fd", str(status)]
        joining = session.loopback or []
        options += ["--share-net"] if joining else []  # which is then that private one
        sandbox = joining + confined(self._sandbox, policy, tmp, options)
        await run_job(job, self._root, "/tmp", sandbox=sandbox, pass_fds=shared)

    def _survey(self, outer: View) -> _Survey:
        readable = [*self._readable, *map(str, outer.folders)]
        with scan(self._writable, readable) as found:
            if found.too_deep:
                raise ToolError(
                    f"no command can run, because {found.too_deep[0][:200]}... is nested too "
                    "deeply to be checked for secrets. Ask the user to move or remove it."
                )
            return _Survey(
                readable=readable,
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

    def _policy(
        self, survey: _Survey, repositories: list[Repository], outer: View, session: ShellSession
    ) -> Policy:
        replaced = {each.objects: each.stand_in.path for each in repositories if each.stand_in}
        # A bare repository that a command could take apart would not be recognised next time.
        frozen = survey.frozen + [each.folder for each in repositories if each.stand_in]
        readable = [*self._toolchains, *survey.readable, *outer.files, str(session.saved)]
        replaced |= outer.replaced
        return Policy(readable, self._writable, frozen, survey.hidden, self._network, replaced)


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
            f"sandbox. What was new was renamed to {listed(swept.renamed)}. "
            "If the user made it or wants it, tell them to rename it back.]"
        )
    if swept.not_renamed:
        yield (
            "[Commands may not create .git or .env files, and renaming failed for "
            f"{listed(swept.not_renamed)}. Tell the user to check it before they use it.]"
        )
    if failed := [each.folder for each in repositories if each.failed]:
        yield (
            f"[Git's objects are hidden in {listed(failed)}, because committed secrets could not "
            "be ruled out. The user can lift this with Shell(allow_committed_secrets=True).]"
        )
