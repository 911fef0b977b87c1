"""Secret files in git's objects."""

import os
import shutil
import subprocess

import pytest
from wire import call

from agentloop.toolkits import Shell

EVERY_OBJECT = "git cat-file --batch-all-objects --batch | grep -a YOURS"
EVERYDAY = "git status --short && git diff && git log -p"
COMMIT = "echo NOT-YOURS > .env; git add .env; git commit -m secret"


def shell(command):
    return call("shell", {"command": command})


@pytest.fixture
def user(root):
    """Run commands as the user does, in a repository with one commit."""
    env = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
    for role in ("AUTHOR", "COMMITTER"):
        env |= {f"GIT_{role}_NAME": "A", f"GIT_{role}_EMAIL": "a@example.test"}

    def run(script):
        subprocess.run(["sh", "-ec", script], cwd=root, env=env, check=True, capture_output=True)

    run("git init -b main; echo ALL-YOURS > a.txt; git add .; git commit -m first")
    return run


@pytest.mark.parametrize(
    "history",
    [
        COMMIT,
        f"{COMMIT}; git gc",
        f"{COMMIT}; git rm .env; git commit -m removed; git gc",
        f"git checkout -b side; {COMMIT}; git checkout main",
        f"{COMMIT}; git reset --hard HEAD~; git reflog expire --expire=now --all",
        "echo NOT-YOURS > .env; git add .env",
        "echo NOT-YOURS > .env; git stash -u",
        "mkdir 'é b'; echo NOT-YOURS > 'é b/Prod.ENV.bak'; git add .; git commit -m nested",
        "git worktree add ../linked; cd ../linked; echo NOT-YOURS > .env; git add .env",
        f"rm -rf .git; git init --object-format=sha256; git add .; {COMMIT}",
    ],
)
def test_a_secret_cannot_be_read_and_git_still_works(perform, root, user, history):
    user(f"{history}; echo edited >> '{root}/a.txt'")
    objects, everyday = perform(Shell(root), shell(EVERY_OBJECT), shell(EVERYDAY))
    assert objects == "ALL-YOURS\n[exit code 0]"
    assert "+edited" in everyday and everyday.endswith("[exit code 0]")
    assert "NOT-YOURS" not in everyday


def test_the_users_repository_is_not_changed(perform, root, user):
    user(COMMIT)
    (told,) = perform(Shell(root), shell("git show HEAD:.env"))
    assert "hidden in the sandbox" in told
    user("git fsck --strict; git show HEAD:.env | grep NOT-YOURS")


def test_with_no_committed_secret_git_sees_the_real_objects(perform, root, user):
    user(
        "echo KEY= > .env.example; cp .env.example .env.test; touch .envrc; git add .; "
        "git commit -m harmless; echo NOT-YOURS > .env"
    )
    (told,) = perform(Shell(root), shell(f"git fsck --strict && {EVERYDAY}"))
    assert "+KEY=" in told and told.endswith("[exit code 0]") and "NOT-YOURS" not in told


def test_the_user_can_allow_committed_secrets(perform, root, user):
    user(COMMIT)
    toolkit = Shell(root, allow_committed_secrets=True)
    through_git, direct = perform(toolkit, shell("git show HEAD:.env"), shell("cat .env"))
    assert "NOT-YOURS" in through_git and "NOT-YOURS" not in direct


def test_commits_between_commands_are_seen(perform, root, user):
    toolkit = Shell(root)
    for history, subject in [
        (":", "first"),
        (COMMIT, "secret"),
        ("git commit --allow-empty -m last", "last"),
    ]:
        user(history)
        (told,) = perform(toolkit, shell("git log -p"))
        assert f"    {subject}\n" in told and "NOT-YOURS" not in told


@pytest.mark.parametrize(
    ("make", "folder"),
    [
        ("git clone ../other nested", "nested/.git"),
        ("git clone --bare ../other bare.git", "bare.git"),
        ("git clone --depth 1 file://$PWD/../other shallow", "shallow/.git"),
        ("git -c protocol.file.allow=always submodule add ../other lib/sub", "lib/sub/.git"),
    ],
)
def test_repositories_inside_the_root(perform, root, user, make, folder):
    user(f"git clone . ../other; (cd ../other; {COMMIT}); {make}")
    (told,) = perform(Shell(root), shell(f"GIT_DIR={folder} {EVERY_OBJECT}"))
    assert told == "ALL-YOURS\n[exit code 0]"


def test_a_linked_worktree_with_its_repository_readable(perform, root, user):
    user(f"{COMMIT}; git worktree add ../linked")
    (told,) = perform(Shell(root.parent / "linked", readable=[root]), shell(EVERYDAY))
    assert "+ALL-YOURS" in told and "NOT-YOURS" not in told and told.endswith("[exit code 0]")


def test_a_repository_that_cannot_be_searched_is_hidden(perform, root, user):
    user(f"{COMMIT}; echo '[broken' >> .git/config")
    (told,) = perform(Shell(root), shell("find .git/objects -type f | wc -l"))
    assert told.startswith("0\n") and "allow_committed_secrets=True" in told


def test_a_git_in_the_project_is_not_trusted_with_the_search(perform, root, user, monkeypatch):
    user(f"{COMMIT}; mkdir bin; echo '#!/bin/sh' > bin/git; chmod +x bin/git")
    real_git = shutil.which("git")
    monkeypatch.setenv("PATH", f"{root}/bin", prepend=os.pathsep)
    (told,) = perform(Shell(root), shell(f"{real_git} show HEAD:.env"))
    assert "hidden in the sandbox" in told
