"""The tasks, their folders and their site."""

import subprocess
import sys
import threading
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from markdown_it import MarkdownIt

CHECK = "python3 -m unittest"
BUGS = tomllib.loads(Path(__file__).with_name("coding.toml").read_text())
_RESEARCH = tomllib.loads(Path(__file__).with_name("research.toml").read_text())
QUESTIONS, PAGES = _RESEARCH["questions"], _RESEARCH["pages"]


def write_files(files: dict[str, str], folder: Path) -> Path:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def is_fixed(bug: dict, folder: Path) -> bool:
    """Whether the bug's own tests pass. They are put back first, and run in a sandbox."""
    tests = {name: text for name, text in bug["files"].items() if name.startswith("test_")}
    write_files(tests, folder)
    sandbox = ["bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--unshare-all"]
    command = ["timeout", "20", *sandbox, "--die-with-parent", sys.executable, "-m", "unittest"]
    return not subprocess.run([*command, *tests], cwd=folder, capture_output=True).returncode


class _Page(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        name = self.path.strip("/")
        if not (text := PAGES.get(name) or PAGES.get(f"{name}/")):
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.end_headers()
        body = MarkdownIt().enable("table").render(text)
        self.wfile.write(f"<!doctype html><html><body><main>{body}</main></body></html>".encode())

    def log_message(self, *_) -> None:
        pass


@contextmanager
def site(port: int = 0) -> Iterator[str]:
    with ThreadingHTTPServer(("127.0.0.1", port), _Page) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
