"""Cases that are work on a folder of code. Each run has a copy of its own."""

from __future__ import annotations

import hashlib
import shutil
from dataclasses import replace
from pathlib import Path

from ..run.config import AgentConfig
from .cases import Case


def folder_digest(folder: Path) -> str:
    from ..toolkits.workspace import Workspace

    workspace, digest = Workspace(folder), hashlib.sha256()
    for path, opener in workspace.files(workspace.root):
        with opener() as file:
            digest.update(ascii(path).encode() + hashlib.sha256(file.read()).digest())
    return digest.hexdigest()


def in_a_copy(config: AgentConfig, case: Case, copy: Path, *, is_resumed: bool) -> AgentConfig:
    from ..toolkits import Project

    if not is_resumed:
        shutil.rmtree(copy, ignore_errors=True)  # of a run that was killed before it began
        shutil.copytree(case.folder, copy, symlinks=True)
    project = Project(copy, check=case.check or None, snapshots=copy.parent / "snapshots")
    return replace(config, tool_sources=(*config.tool_sources, project))
