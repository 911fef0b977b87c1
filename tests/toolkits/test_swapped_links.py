"""Links inside the root, and links that appear after a path was checked."""

import os

import pytest
from wire import call

from agentloop.toolkits import Files, folder

CALLS = {
    "read": call("read_file", {"path": "sub/a.txt"}),
    "write": call("write_file", {"path": "sub/a.txt", "content": "changed"}),
    "create": call("write_file", {"path": "sub/new/b.txt", "content": "changed"}),
    "edit": call("edit_file", {"path": "sub/a.txt", "old": "YOURS", "new": "changed"}),
    "list": call("list_files", {"pattern": "sub/"}),
    "grep a folder": call("grep", {"pattern": "YOURS", "path": "sub"}),
    "grep a file": call("grep", {"pattern": "YOURS", "path": "sub/a.txt"}),
}


def contents(top):
    return {path: path.is_file() and path.read_text() for path in top.rglob("*")}


@pytest.mark.parametrize("swapped", ["", "sub", "sub/a.txt"], ids=["root", "folder", "file"])
@pytest.mark.parametrize("name", CALLS)
def test_a_link_swapped_in_after_the_check_leads_nowhere(perform, root, monkeypatch, name, swapped):
    outside = root.parent / "outside"
    for top, text in ((root, "ALL-YOURS"), (outside, "NOT-YOURS")):
        (top / "sub").mkdir(parents=True)
        (top / "sub/a.txt").write_text(text)
    (outside / "sub/NOT-YOURS.txt").touch()
    before, files, realpath = contents(outside), Files(root), os.path.realpath

    def resolve_then_swap(path, **options):
        """Stands in for another process, at the worst moment."""
        real = realpath(path, **options)
        if str(path).startswith(str(root / "sub")) and not (root / swapped).is_symlink():
            (root / swapped).rename(root.parent / "moved")
            (root / swapped).symlink_to(outside / swapped)
        return real

    monkeypatch.setattr(os.path, "realpath", resolve_then_swap)
    (told,) = perform(files, CALLS[name])
    assert (root / swapped).is_symlink()
    assert "NOT-YOURS" not in told and contents(outside) == before


@pytest.mark.parametrize("has_dir_fd", [True, False])
def test_links_that_stay_inside_work(perform, root, monkeypatch, has_dir_fd):
    monkeypatch.setattr(folder, "_HAS_DIR_FD", has_dir_fd)
    (root / "real").mkdir()
    (root / "real/a.txt").write_text("one")
    (root / "relative").symlink_to("real")
    (root / "absolute.txt").symlink_to(root / "real/a.txt")
    (root / "out.txt").symlink_to("../outside.txt")
    told = perform(
        Files(root),
        call("edit_file", {"path": "absolute.txt", "old": "one", "new": "two"}),
        call("write_file", {"path": "relative/new/b.txt", "content": "three"}),
        call("read_file", {"path": "relative/a.txt"}),
        call("list_files", {}),
        call("grep", {"pattern": "two|YOURS"}),
    )
    assert told[2:] == [
        "1\ttwo",
        "absolute.txt\nreal/a.txt\nreal/new/b.txt",
        "absolute.txt:1:two\nreal/a.txt:1:two",
    ]
    assert (root / "absolute.txt").is_symlink()


def test_a_loop_of_links_is_an_error(perform, root):
    (root / "loop").symlink_to("loop")
    told = perform(
        Files(root),
        call("read_file", {"path": "loop"}),
        call("write_file", {"path": "loop/a", "content": "x"}),
    )
    assert all("loop of links" in text for text in told)
