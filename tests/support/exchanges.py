"""Record what a real server and agentloop say to each other, and play it back with no server."""

import gzip
import json
import re
import select
import threading
from contextlib import closing, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from agentloop.models.llama.template import PROSE


class _Handler(BaseHTTPRequestHandler):
    """Speaks HTTP/1.0, so the end of a reply is the end of its connection."""

    def log_message(self, *args):
        pass

    def do_GET(self):
        raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with suppress(ConnectionError):
            self.server.answer(self, {"path": self.path, "body": json.loads(raw or "null")}, raw)

    do_POST = do_GET

    def begin(self, status):
        self.send_response(status)
        self.end_headers()

    def has_hung_up(self, seconds):
        return bool(select.select([self.connection], [], [], seconds)[0])


class _Server(ThreadingHTTPServer):
    daemon_threads = False  # so that closing waits for the last exchange

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Recorder(_Server):
    """Passes requests on to a real server, and keeps as much of each reply as the client read."""

    def __init__(self, upstream):
        super().__init__()
        self.upstream, self.exchanges = urlsplit(upstream).netloc, []

    def answer(self, client, request, raw):
        with closing(HTTPConnection(self.upstream)) as server:
            server.request(client.command, client.path, raw, {"Content-Type": "application/json"})
            with server.getresponse() as response:
                kept = {"request": request, "status": response.status, "reply": "", "whole": False}
                self.exchanges.append(kept)
                client.begin(response.status)
                for line in response:
                    if line.strip() and client.has_hung_up(0.01):
                        return
                    kept["reply"] += _without_template(line.decode(), request)
                    client.wfile.write(line)
                kept["whole"] = True

    def save(self, file):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(gzip.compress(json.dumps(self.exchanges, indent=1).encode(), mtime=0))


def _without_template(page, request):
    """A chat template is its author's text, so only the marks that agentloop looks for are kept."""
    if request["path"] != "/props" or not page.startswith("{"):
        return page
    props = json.loads(page)
    template = props.get("chat_template", "")
    marks = re.findall(r"if \w*thinking|<\w+></\w+>", template)
    marks += ["x" * len(prose) for prose in PROSE.findall(template)]
    return json.dumps(props | {"chat_template": "\n".join(marks)})


class Player(_Server):
    """Gives the recorded replies in order. `differences` holds each request that has changed."""

    def __init__(self, file):
        super().__init__()
        self.left, self.differences = json.loads(gzip.decompress(file.read_bytes())), []

    def answer(self, client, request, raw):
        kept = self.left.pop(0) if self.left else {"request": None}
        if _essence(request) != _essence(kept["request"]):
            self.differences.append((_essence(request), _essence(kept["request"])))
            client.begin(418)
            return
        client.begin(kept["status"])
        client.wfile.write(kept["reply"].encode())
        if not kept["whole"]:
            client.has_hung_up(10)


def _essence(request):
    """The output limit is left out: it follows from estimates, which may improve."""
    if not (request and request["body"]):
        return request
    return {key: value for key, value in request["body"].items() if key != "max_tokens"}
