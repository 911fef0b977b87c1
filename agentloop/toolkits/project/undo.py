"""Take a folder back from one snapshot to another, and lose nothing that exists only now."""

from typing import NamedTuple

from .snapshots import Snapshot, Snapshots, is_same


class Undone(NamedTuple):
    restored: list[str]
    left: list[str]
    """These have changed again since, or no copy of them was kept from before."""


def undo(snapshots: Snapshots, start: Snapshot, end: Snapshot, *, redo: bool) -> Undone:
    source, target = (start, end) if redo else (end, start)
    now, undone = snapshots.take(start), Undone([], [])
    strays = set() if redo else _moved_in(snapshots, start, end)
    # Removals go first, since a file may stand where a folder was.
    for path in sorted(start.changed_in(end), key=lambda path: path in target.files):
        file, wanted = now.files.get(path), target.files.get(path)
        if is_same(file, wanted):
            continue
        has_a_copy = not file or bool(file.digest)
        may_go = has_a_copy and is_same(file, source.files.get(path)) and path not in strays
        (undone.restored if may_go and snapshots.put(path, wanted) else undone.left).append(path)
    return undone


def _moved_in(snapshots: Snapshots, start: Snapshot, end: Snapshot) -> set[str]:
    """Files that look new, but may be old ones that were ignored where they stood."""
    known, listed = {file.digest for file in start.files.values()}, snapshots.take().files
    return {
        path
        for path, file in end.files.items()
        if path not in start.files and path not in start.named and file.digest not in known
        if file.modified < start.at or path not in listed
    }
