"""Keep secret files that were committed or staged from being read through git.

Hiding `.env` is no use if `git show HEAD:.env` prints it. So each repository is searched for
blobs that have had a secret name. One that has none is left alone. For one that has some, commands
get a copy of its objects in which those blobs hold the same notice as a hidden file.

An answer is kept until the repository changes, and no commit is searched twice.
"""

from __future__ import annotations

import hashlib
import json
import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import CalledProcessError

import anyio
from anyio import to_thread

from .git import Git, TemporaryFolder
from .protected import is_secret_file_name
from .sandbox import HIDDEN_NOTICE

_SEARCH_SECONDS = 120
_EMPTY_BLOBS = {
    hashlib.new(name, b"blob 0\0", usedforsecurity=False).hexdigest() for name in ("sha1", "sha256")
}


@dataclass
class Repository:
    """What a search found in one git folder."""

    folder: str
    version: list[tuple[str, int]] = field(default_factory=list)
    commits: frozenset[str] = frozenset()
    committed: frozenset[str] = frozenset()
    """The blobs that have a secret name in any of `commits`."""
    secrets: frozenset[str] = frozenset()
    """The blobs to hide."""
    stand_in: TemporaryFolder | None = None
    """What commands see in place of its objects."""
    failed: bool = False
    """It could not be searched or copied, so the stand-in is empty."""

    @property
    def objects(self) -> str:
        return os.path.realpath(os.path.join(self.folder, "objects"))


class GitSecrets:
    def __init__(self, git: Git) -> None:
        self._git = git
        self._known: dict[str, Repository] = {}

    async def search(self, folders: Sequence[str]) -> list[Repository]:
        versions = await to_thread.run_sync(lambda: [_version(f) for f in folders])
        found = []
        for folder, version in zip(folders, versions, strict=True):
            repository = self._known.get(folder) or Repository(folder)
            if repository.version != version:
                repository = await self._search_or_hide(repository, version)
            found.append(repository)
        self._known = {repository.folder: repository for repository in found}
        return found

    async def _search_or_hide(self, last: Repository, version: list[tuple[str, int]]) -> Repository:
        try:
            with anyio.fail_after(_SEARCH_SECONDS):
                repository = await self._search(last)
        except (CalledProcessError, OSError):  # a timeout is an OSError
            repository = Repository(last.folder, stand_in=TemporaryFolder(), failed=True)
        repository.version = version
        return repository

    async def _search(self, last: Repository) -> Repository:
        folder = last.folder
        # All objects, not only those on a branch: a dropped stash or amended commit is readable.
        listing = await self._git.run(
            folder, "cat-file --batch-all-objects --unordered --buffer --batch-check"
        )
        commits = {line.split()[0] for line in listing.splitlines() if " commit " in line}
        changes = await self._git.run(
            folder,
            "diff-tree --stdin --root -r -m -z --no-renames --no-commit-id -- :(icase)*.env*",
            lines=commits - last.commits,
        )
        committed = last.committed | _secret_blobs(_changed_files(changes))
        staged: list[_File] = []
        for index in _indexes(folder):
            staged += _staged_files(await self._git.run(str(index.parent), "ls-files --stage -z"))
        # A `.env` that is a plain copy of `.env.example` shares its blob, and gives nothing away.
        public = {file.blob for file in staged if not file.is_secret} | _EMPTY_BLOBS
        secrets = (committed | _secret_blobs(staged)) - public
        repository = Repository(folder, [], frozenset(commits), committed, secrets)
        if secrets:
            repository.stand_in = await self._copy_without_secrets(repository)
        return repository

    async def _copy_without_secrets(self, repository: Repository) -> TemporaryFolder:
        copy = TemporaryFolder()
        reachable = await self._git.run(
            repository.folder,
            "rev-list --objects --no-object-names --missing=allow-any "
            "--all --reflog --indexed-objects",
        )
        Path(copy.path, "pack").mkdir()
        await self._git.run(
            repository.folder,
            "pack-objects --quiet --window=0 pack/pack",
            lines=(name for name in reachable.split() if name not in repository.secrets),
            into=copy,
            GIT_OBJECT_DIRECTORY=copy.path,
            GIT_ALTERNATE_OBJECT_DIRECTORIES=json.dumps(repository.objects, ensure_ascii=False),
        )
        await to_thread.run_sync(_write_notices, copy.path, repository.secrets)
        return copy


@dataclass
class _File:
    mode: str
    blob: str
    path: str

    @property
    def is_secret(self) -> bool:
        is_regular = self.mode.startswith("100")
        return is_regular and is_secret_file_name(self.path.rpartition("/")[2])


def _secret_blobs(files: Iterable[_File]) -> frozenset[str]:
    return frozenset(file.blob for file in files if file.is_secret)


def _changed_files(output: str) -> Iterator[_File]:
    fields = output.split("\0")[:-1]
    for change, path in zip(fields[::2], fields[1::2], strict=True):
        _, mode, _, blob, _ = change.split()
        yield _File(mode, blob, path)


def _staged_files(output: str) -> Iterator[_File]:
    for line in output.split("\0")[:-1]:
        details, _, path = line.partition("\t")
        mode, blob, _ = details.split()
        yield _File(mode, blob, path)


def _indexes(folder: str) -> list[Path]:
    """Each linked worktree stages into an index of its own."""
    return [*Path(folder).glob("index"), *Path(folder).glob("worktrees/*/index")]


def _version(folder: str) -> list[tuple[str, int]]:
    """Changes when an object is added or removed, or an index is written."""
    objects, version = os.path.join(folder, "objects"), [(folder, 0)]
    with suppress(OSError):
        below = [os.path.join(objects, name) for name in os.listdir(objects)]
        for path in (objects, *below, *map(str, _indexes(folder))):
            with suppress(OSError):
                version.append((path, os.stat(path).st_ctime_ns))
    return sorted(version)


def _write_notices(objects: str, blobs: Iterable[str]) -> None:
    """Git stops at a blob that is missing, but a diff does not check a blob against its name."""
    notice = HIDDEN_NOTICE.read_bytes()
    loose_object = zlib.compress(b"blob %d\0%s" % (len(notice), notice))
    for blob in blobs:
        Path(objects, blob[:2]).mkdir(exist_ok=True)
        Path(objects, blob[:2], blob[2:]).write_bytes(loose_object)
