"""Send a real model's run to each backend on 127.0.0.1, and read its reasoning back.

python -m tools.backends [--keep] [--base-url URL] [BACKEND ...]

Phoenix and MLflow are real servers, which --keep leaves up to look at. Logfire and Langfuse are
their real SDKs, sending to a receiver here.
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.request import urlopen

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from ..provision import environment, real_model
from ..servers import free_port, llama_server, serving

HERE = Path(__file__).parent
SDKS = ("logfire==6.2.0", "langfuse==5.4.0", "--editable", str(HERE.parents[1]))
READ_MLFLOW = """
import json, mlflow
spans = (span for each in mlflow.search_traces(locations=["0"], return_type="list") for span in each.data.spans)
print(json.dumps([[span.name, span.outputs] for span in spans]))
"""
Spans = list[tuple[str, object]]
"""Each one's name and output, as the backend has them."""


def send(python: Path | str, arguments: list[str], **variables: str) -> str:
    command = [python, "-P", HERE / "send.py", *arguments]
    with tempfile.TemporaryDirectory() as folder:  # for what an SDK leaves behind
        return subprocess.check_output(command, text=True, env=os.environ | variables, cwd=folder)


def phoenix(model: str, stack: ExitStack) -> tuple[str, str, Callable[[], Spans]]:
    # Phoenix fails on import with a newer SDK.
    python = environment("phoenix", "arize-phoenix==20.26.1", "opentelemetry-sdk<1.46")
    port, data = free_port(), stack.enter_context(tempfile.TemporaryDirectory())
    url = f"http://127.0.0.1:{port}"
    settings = os.environ | {"PHOENIX_PORT": port, "PHOENIX_WORKING_DIR": data}
    command = [python, "-P", HERE / "phoenix_loopback.py"]
    stack.enter_context(serving(command, f"{url}/healthz", env=settings))

    def read() -> Spans:
        with urlopen(f"{url}/v1/projects/default/spans") as page:
            spans = json.load(page)["data"]
        return [(span["name"], span["attributes"].get("output.value")) for span in spans]

    export = {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{url}/v1/traces"}
    return url, send(sys.executable, [model], **export), read


def mlflow(model: str, stack: ExitStack) -> tuple[str, str, Callable[[], Spans]]:
    python = environment("mlflow", "mlflow==3.19.0")
    port, data = free_port(), stack.enter_context(tempfile.TemporaryDirectory())
    url = f"http://127.0.0.1:{port}"
    settings = os.environ | {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_TRACKING_URI": url,
    }
    command = [python, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", port]
    command += ["--workers", "1", "--backend-store-uri", "sqlite:///mlflow.db"]
    stack.enter_context(serving(command, f"{url}/health", env=settings, cwd=data))

    def read() -> Spans:
        return json.loads(subprocess.check_output([python, "-P", "-c", READ_MLFLOW], env=settings))

    export = {
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{url}/v1/traces",
        "OTEL_EXPORTER_OTLP_TRACES_HEADERS": "x-mlflow-experiment-id=0",
    }
    return url, send(sys.executable, [model], **export), read


def through_an_sdk(sdk: str, model: str, stack: ExitStack) -> tuple[str, str, Callable[[], Spans]]:
    url, spans = stack.enter_context(receiver())
    return url, send(environment("sdks", *SDKS), [model, sdk, url]), lambda: spans


@contextmanager
def receiver() -> Iterator[tuple[str, Spans]]:
    spans: Spans = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if self.path.endswith("/v1/traces"):
                is_zipped = self.headers["Content-Encoding"] == "gzip"
                spans.extend(spans_in(gzip.decompress(body) if is_zipped else body))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", spans
        server.shutdown()


def spans_in(body: bytes) -> Spans:
    scopes = (
        s for r in ExportTraceServiceRequest.FromString(body).resource_spans for s in r.scope_spans
    )
    return [
        (
            span.name,
            {each.key: each.value.string_value for each in span.attributes}.get("output.value"),
        )
        for scope in scopes
        for span in scope.spans
    ]


def check(name: str, reasoning: str, read: Callable[[], Spans]) -> None:
    for _ in range(30):  # a server stores spans a moment after it takes them
        with suppress(OSError):
            if "invoke_agent weather" in dict(spans := read()):
                break
        time.sleep(1)
    thoughts = [str(output).strip() for kind, output in spans if kind == "reasoning" and output]
    words = sorted(" ".join(thoughts).split())
    if not words or words != sorted(reasoning.split()):
        raise SystemExit(f"{name} does not have the run's reasoning. It has: {spans}")
    kinds = ", ".join(sorted({kind.split()[0] for kind, _ in spans}))
    print(f"{name} has all {len(words)} words of the reasoning. Its spans: {kinds}.", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("names", nargs="*", default=["phoenix", "mlflow", "logfire", "langfuse"])
    parser.add_argument("--keep", action="store_true")
    parser.add_argument("--base-url")
    given, servers = parser.parse_args(), {"phoenix": phoenix, "mlflow": mlflow}
    with ExitStack() as stack:
        model = given.base_url or stack.enter_context(llama_server(real_model()))
        for name in given.names:
            start = servers.get(name) or (lambda *rest, sdk=name: through_an_sdk(sdk, *rest))
            url, reasoning, read = start(model, stack)
            check(name, reasoning, read)
            if given.keep and name in servers:
                print(f"Look at {url}. Ctrl-C stops it.", flush=True)
        if given.keep:
            threading.Event().wait()


main()
