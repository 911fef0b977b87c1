"""The ready-made tools, driven through the loop. The shell tests need bubblewrap."""

import time

import pytest
from actors import PAGE, lookup, researcher
from kit import ANSWER, model
from wire import Raw, call, offered, results, use

from agentloop import Agent, Budget
from agentloop.toolkits import Files, Shell, Web


@pytest.mark.parametrize(
    "before",
    [b"k=1\nj=2\n", b"k=1\r\nj=2\r\n", b"\xef\xbb\xbfk=1\nj=2", b"na\xefve\r\nk=1\r\nj=2\r\n"],
    ids=["plain", "crlf", "bom", "latin-1"],
)
def test_an_edit_changes_only_what_it_names(perform, root, before):
    path = root / "a.cfg"
    path.write_bytes(before)
    path.chmod(0o755)
    perform(Files(root), call("edit_file", {"path": "a.cfg", "old": "k=1\nj=2", "new": "k=3\nj=2"}))
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (
        before.replace(b"k=1", b"k=3"),
        0o755,
    )


def test_edits_in_one_step_all_land_and_an_ambiguous_one_does_not(perform, root):
    (root / "a.txt").write_text("one two three x x")
    pairs = [("one", "1"), ("two", "2"), ("three", "3"), ("x", "y")]
    perform(
        Files(root), *(call("edit_file", {"path": "a.txt", "old": a, "new": b}) for a, b in pairs)
    )
    assert (root / "a.txt").read_text() == "1 2 3 x x"


def test_files_stay_inside_their_root(perform, root):
    (root / "link").symlink_to(root.parent)
    (root / "mine.txt").write_text("ALL-YOURS")
    paths = ["../outside.txt", "link/outside.txt", str(root.parent / "outside.txt")]
    told = perform(
        Files(root),
        call("grep", {"pattern": "YOURS"}),
        *(call("read_file", {"path": path}) for path in paths),
        *(call("write_file", {"path": path, "content": "changed"}) for path in paths),
    )
    assert "mine.txt" in told[0] and "NOT-YOURS" not in "".join(told)
    assert (root.parent / "outside.txt").read_text() == "NOT-YOURS"


def test_the_shell_is_confined(perform, root, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-for-commands")
    command = "echo made > in.txt; echo changed > ../outside.txt; env; echo finished"
    (told,) = perform(Shell(root), call("shell", {"command": command}))
    assert "finished" in told and "sk-not-for-commands" not in told
    assert (root / "in.txt").read_text() == "made\n"
    assert (root.parent / "outside.txt").read_text() == "NOT-YOURS"


def test_files_cannot_plant_a_git_hook_or_read_secrets(perform, repository):
    hook = call("write_file", {"path": ".git/hooks/pre-push", "content": "x"})
    told = perform(
        Files(repository),
        hook,
        call("read_file", {"path": ".env"}),
        call("grep", {"pattern": "TOKEN"}),
    )
    assert not (repository / ".git/hooks/pre-push").exists() and "NOT-YOURS" not in "".join(told)


def test_the_shell_cannot_plant_a_git_hook_or_read_secrets(perform, repository):
    command = "echo x > .git/hooks/pre-push; cat .env ../outside.txt; echo up$((6*7))"
    (told,) = perform(Shell(repository), call("shell", {"command": command}))
    assert "up42" in told and "NOT-YOURS" not in told
    assert not (repository / ".git/hooks/pre-push").exists()


@pytest.mark.parametrize(
    "form", ["sleep 40 & {}", "cat; {}", "trap '' TERM; {}; sleep 40", "{}; yes"]
)
def test_the_shell_always_comes_back(perform, root, form):
    started = time.monotonic()
    command = form.format("echo up$((6*7))")  # an error that quotes the command is not its output
    (told,) = perform(Shell(root, timeout=2), call("shell", {"command": command}))
    assert "up42" in told and len(told) < 120_000 and time.monotonic() - started < 25


def test_a_page_is_read_as_text_and_a_private_one_only_if_allowed(perform, serve):
    site = serve([], pages={"/tides": Raw(PAGE.encode("latin-1"), content_type="text/html")})
    fetch = call("fetch_url", {"url": site.url.replace("/v1", "/tides")})
    (allowed,), (refused,) = perform(Web(allow_private=["127.0.0.1"]), fetch), perform(Web(), fetch)
    assert "marée rises by up to 13 metres" in allowed and "hidden" not in allowed
    assert "13 metres" not in refused


def test_sub_agents_share_their_parents_budget(serve):
    worker_script = researcher()

    def script(body):
        if "research" in offered(body) and not results(body):
            return use(*(call("research", {"task": f"part {n}"}) for n in range(4)))
        return worker_script(body)

    server = serve(script)
    worker = Agent(model(server), tools=[lookup]).as_tool("research", "Research one part.")
    result = Agent(model(server), tools=[worker], budget=Budget(total_tokens=30_000)).run_sync("Go")
    assert result.output == ANSWER
    assert all(ANSWER in told for told in results(server.requests[-1]))
    assert result.usage.total_tokens == server.spent() <= 30_000
