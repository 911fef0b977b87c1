"""Odd files, hostile commands and awkward pages."""

import asyncio
import gzip
import os
import shutil
import subprocess
import sys

import pytest
from kit import is_listening, python
from wire import Raw, call

from agentloop import Agent, ConfigError, ToolError
from agentloop.testing import ScriptedModel
from agentloop.testing import call as scripted_call
from agentloop.toolkits import Files, Shell, Web, check_citations
from agentloop.toolkits.fetch import is_public


def test_reads_are_paged_and_numbered(root):
    (root / "a.txt").write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\n" + b"x" * 3_000_000)
    files = Files(root)
    assert (
        files.read_file("a.txt", limit=2) == "1\tone\n2\ttwo\n[More follows. Go on with offset=3.]"
    )
    assert files.read_file("a.txt", 3).endswith("2,990,000 more characters in this line]")
    assert files.read_file("a.txt", 9) == "[a.txt has only 3 lines.]"


def test_odd_files_get_a_clear_answer(root):
    (root / "bin").write_bytes(b"\0\1")
    (root / "wide").write_text("hi", "utf-16")
    (root / "Readme").touch()
    os.mkfifo(root / "pipe")
    with (root / "huge").open("w") as huge:
        huge.write("x" * 9000)
        huge.truncate(2**31)
    for name, cause in {
        "bin": "binary",
        "wide": "UTF-16",
        "pipe": "special",
        "huge": "too large",
        ".": "folder",
        "README": "Readme",
    }.items():
        with pytest.raises(ToolError, match=cause):
            Files(root).read_file(name)
    assert "wide (saved as UTF-16" in Files(root).grep("hi")


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\nc\r\n", "a\nb\nc", "a\nX\nc", b"a\r\nX\nc\r\n"),
        (b"a\r\nb\r\n", "b", "b\nc", b"a\r\nb\r\nc\r\n"),
        (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
        (b"a", "a", "\\1 \\n", b"\\1 \\n"),
        (b"a\r\nb\nc", "a\nb\nc", "x\na\nb\nc", b"x\r\na\r\nb\nc"),
        (b"p\rq\n", "p", "n\np", b"n\np\rq\n"),
        (b"aaa", "aa", "b", None),
        (b"caf\xe9 x", "x", "é", None),
    ],
)
def test_edits(perform, root, before, old, new, after):
    (root / "f").write_bytes(before)
    (told,) = perform(Files(root), call("edit_file", {"path": "f", "old": old, "new": new}))
    assert (root / "f").read_bytes() == (after or before) and told.startswith("Error") == (
        not after
    )
    assert os.listdir(root) == ["f"]


def test_ignore_files_are_respected(root):
    for name in (
        "a.py",
        "a.log",
        "build/b.py",
        "sub/keep.log",
        "sub/c.py",
        ".env.local",
        ".env.example",
    ):
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text("x\r\nneedle\r\n")
    (root / ".gitignore").write_bytes(b"\xef\xbb\xbf*.log\r\nbuild/\r\n")
    (root / "sub/.gitignore").write_text("!keep.log\n/c.py\n")
    files = Files(root)
    assert files.list_files("*.py") == "a.py"
    assert files.grep("^needle$").split() == [
        f"{n}:2:needle" for n in (".env.example", "a.py", "sub/keep.log")
    ]
    assert files.grep("needle", "sub") == "sub/keep.log:2:needle"


def test_a_runaway_pattern_is_stopped(root):
    (root / "a").write_text("a" * 5000 + "!")
    assert "timed out" in Files(root).grep(r"(a|aa)+\1$")


def test_links_and_letter_case_open_no_way_around_the_rules(perform, repository):
    (repository / "alias").symlink_to(".env")
    (repository / "hooks").symlink_to(".git/hooks")
    (repository / "out").symlink_to("../new.txt")
    writes = [
        call("write_file", {"path": p, "content": "x"})
        for p in ("hooks/a", ".GIT/a", "sub/.git/a", "out", ".ENV")
    ]
    told = perform(Files(repository), call("read_file", {"path": "alias"}), *writes)
    assert all(text.startswith("Error") for text in told) and Files(
        repository
    ).list_files().startswith("[No file")


def shell(root, command, **options):
    return asyncio.run(Shell(root, **options).shell(command))


def test_the_shell_sees_toolchains_but_no_other_files_and_no_network(root, serve, monkeypatch):
    home = root.parent / "home"
    (home / ".ssh").mkdir(parents=True)
    (home / ".ssh/key").write_text("NOT-YOURS")
    (root / ".git").symlink_to(home / ".ssh")
    base = os.path.realpath(sys.executable)
    monkeypatch.setenv("HOME", str(home))
    port = serve([]).server_port
    connect = f"{base} -c 'import socket; print(socket.socket().connect_ex((\"127.0.0.1\", {port})) == 0)'"
    assert is_listening(port) and shell(root, connect).startswith("False")
    assert shell(root, connect, network=True).startswith("True")
    assert "NOT-YOURS" not in shell(root, "cat ~/.ssh/key .git/key")
    assert "NOT-YOURS" in shell(root, "cat ~/.ssh/key", readable=[home])
    with pytest.raises(ConfigError, match="home folder"):
        Shell(home)


@pytest.mark.skipif(not shutil.which("node"), reason="node is not installed")
def test_node_works_in_the_sandbox(root):
    assert shell(root, "node -p 6*7") == "42\n[exit code 0]"


def test_nested_secrets_and_new_repositories(repository):
    (repository / "app/.git").mkdir(parents=True)
    (repository / "app/.env.local").write_text("NOT-YOURS")
    told = shell(
        repository,
        "mv app b; cat b/.env.local; cp b/.env.local c; touch b/.git/x; mv .git g; mkdir -p n/.git",
    )
    assert "NOT-YOURS" not in told + shell(repository, "cat b/.env.local c") and "renamed" in told
    assert os.listdir(repository / "b/.git") == [] and (repository / ".git").exists()
    assert not (repository / "n/.git").exists()


def test_a_timeout_ends_every_process(root):
    os.mkfifo(root / "alive")
    watcher = os.open(root / "alive", os.O_RDONLY | os.O_NONBLOCK)
    with pytest.raises(ToolError, match="timed out"):
        shell(root, "setsid sh -c 'echo up; sleep 99' > alive & sleep 99", timeout=2)
    os.set_blocking(watcher, True)
    with open(watcher) as pipe:
        assert pipe.read() == "up\n"  # the end comes only when no process holds it


def test_with_no_sandbox_each_command_needs_approval(root, monkeypatch):
    monkeypatch.setenv("PATH", str(root))
    agent = Agent(
        ScriptedModel(scripted_call("shell", command="echo hi"), "done"), tools=[Shell(root)]
    )
    paused = agent.run_sync("Go")
    done = agent.resume_sync(paused.run_id, approve=[paused.pending[0].id])
    assert done.steps[0].results[0].content == "hi\n[exit code 0]"


def pdf(text):
    from io import BytesIO

    from pypdf import PdfWriter
    from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

    def named(**entries):
        return DictionaryObject(
            {
                NameObject(f"/{k}"): NameObject(f"/{v}") if isinstance(v, str) else v
                for k, v in entries.items()
            }
        )

    writer, content, out = PdfWriter(), DecodedStreamObject(), BytesIO()
    page = writer.add_blank_page(200, 200)
    page.update(
        named(
            Resources=named(Font=named(F=named(Type="Font", Subtype="Type1", BaseFont="Helvetica")))
        )
    )
    content.set_data(f"BT /F 12 Tf 10 100 Td ({text}) Tj ET".encode())
    page.replace_contents(content)
    writer.write(out)
    return out.getvalue()


@pytest.fixture
def site(serve):
    server = serve([])
    base = server.url.removesuffix("/v1")
    server.pages = {
        "/a.pdf": Raw(pdf("Tides are high"), content_type="application/octet-stream"),
        "/long": Raw(
            b"caf\xe9 " + b"x" * 30_000 + b" END", content_type="text/plain; charset=latin-1"
        ),
        "/bomb": Raw(
            gzip.compress(b" " * 50_000_000),
            content_type="text/plain",
            headers={"Content-Encoding": "gzip"},
        ),
        "/picture": Raw(b"x", content_type="image/png"),
        "/circle": Raw(b"", 302, headers={"Location": "/circle"}),
        "/moved": Raw(b"", 302, headers={"Location": "/long"}),
        "/sideways": Raw(
            b"", 302, headers={"Location": f"http://localhost:{server.server_port}/long"}
        ),
        "/search?q=a+%26+b&format=json": {
            "results": [
                {"title": "T", "url": u, "content": "c"} for u in (base, "http://other.test/")
            ]
        },
    }
    return base


def test_pages_of_several_kinds(perform, site):
    web = Web(allow_private=["127.0.0.1"])
    paths = ("/a.pdf", "/moved", "/bomb", "/picture", "/circle", "/sideways", "/gone")
    told = perform(web, *(call("fetch_url", {"url": site + path}) for path in paths))
    expected = (
        "Tides are high",
        "café",
        "too large",
        "image/png",
        "redirects more",
        "private address",
        "404",
    )
    assert [word for word, text in zip(expected, told, strict=True) if word not in text] == []
    assert (
        asyncio.run(web.fetch_url(site + "/moved", 20_000)).endswith("END")
        and "offset=20000" in told[1]
    )
    assert set(web.fetched) == {site + path for path in ("/a.pdf", "/moved", "/long")}


def test_only_and_other_spellings_of_loopback(perform, site):
    port = site.rpartition(":")[2]
    urls = [
        f"http://{host}:{port}/long" for host in ("localhost", "2130706433", "[::ffff:127.0.0.1]")
    ]
    told = perform(Web(), *(call("fetch_url", {"url": url}) for url in urls))
    assert all(text.startswith("Error") and "café" not in text for text in told)
    (unlisted,) = perform(
        Web(only=["example.org"], allow_private=["127.0.0.1"]), call("fetch_url", {"url": site})
    )
    assert "not among the allowed hosts" in unlisted


def test_which_addresses_are_public():
    private = [
        "10.0.0.1",
        "100.64.0.1",
        "0.0.0.0",
        "224.0.0.1",
        "::1",
        "fe80::1",
        "64:ff9b::a00:1",
        "2002:a00:1::",
    ]
    assert not any(map(is_public, private)) and is_public("93.184.216.34")


def test_search_with_searxng(site):
    assert asyncio.run(Web(searxng=site, only=["127.0.0.1"]).web_search("a & b")) == f"T\n{site}\nc"


def test_citation_forms():
    report = "[a](https://x.test/a_(b)#c), <https://y.test>, https://z.test/p. ![i](https://z.test/i.png)"
    checked, removed = check_citations(report, ["https://x.test/a_(b)"])
    assert checked.startswith("[a](https://x.test/a_(b)#c), ") and len(removed) == 3


@pytest.mark.parametrize(
    ("package", "code", "extra"),
    [
        ("mcp", "from agentloop.toolkits import MCP; MCP(url='http://127.0.0.1')", "mcp"),
        ("trafilatura", "from agentloop.toolkits import Web; Web()", "web"),
        ("temporalio", "import agentloop.temporal", "temporal"),
        (
            "huggingface_hub",
            "from agentloop.models.llama.server import model_file; model_file('a/b')",
            "local",
        ),
        ("opentelemetry.exporter", "import agentloop; agentloop.instrument()", "otlp"),
    ],
)
def test_a_missing_extra_names_its_install_command(package, code, extra):
    done = python(
        "-c",
        f"import sys; sys.modules['{package}'] = None; {code}",
        env={"OTEL_TRACES_EXPORTER": "otlp"},
    )
    assert f"pip install '.[{extra}]'" in done.stderr.splitlines()[-1]


def test_listing_and_search_take_patterns_as_models_write_them(root):
    for name in ("app/[id]/page.tsx", "a.py", "b.js", "dist/c.js", ".env_prod", "prod.env.bak"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("\n\n  def f():\n")
    (root / ".gitignore").write_text("dist/\n")
    files = Files(root)
    assert [files.list_files(p) for p in ("app/[id]/page.tsx", "*.{py,js}", "dist/")] == [
        "app/[id]/page.tsx",
        "a.py\nb.js",
        "dist/c.js",
    ]
    assert files.list_files("{app,lib}/**/*.{tsx,py}") == "app/[id]/page.tsx"
    assert files.grep(r"\A  def", "a.py") == "a.py:3:  def f():"
    assert files.grep(r"^\s*def ").splitlines() == [
        f"{n}:3:  def f():" for n in ("a.py", "b.js", "app/[id]/page.tsx")
    ]


def test_git_works_beside_a_hidden_file(root):
    (root / ".env.test").write_text("TOKEN=NOT-YOURS")
    subprocess.run("git init -q && git add .env.test", shell=True, cwd=root, check=True)
    assert shell(root, "git diff --stat && cp -r . /tmp/copy && cat .env.test").endswith(
        "secrets.\n[exit code 0]"
    )


def test_a_citation_check_spares_the_text_around_a_link():
    kept = "|https://x.test/a|true| 见https://x.test/a。然后 `curl http://localhost/health`"
    kept += " [www.x.test](https://www.x.test/a–b)"
    assert check_citations(kept, ["https://x.test/a", "https://www.x.test/a–b"]) == (kept, [])
    assert len(check_citations("[a](www.y.test/x) [b](//z.test) `https://w.test`", [])[1]) == 3
