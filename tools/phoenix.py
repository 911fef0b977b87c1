"""Send a run to a real Phoenix on 127.0.0.1 and read its spans back. --keep leaves it up to look at."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.request import urlopen

from .provision import CACHE

# Phoenix fails on import with a newer SDK.
REQUIREMENTS = ("arize-phoenix==20.26.1", "opentelemetry-sdk<1.46")
SEND = "import agentloop, tools.sample_run as sample; agentloop.instrument(); sample.run()"


def wait_for(url: str, ready: Any = bool) -> bytes:
    for _ in range(360):
        with suppress(OSError), urlopen(url) as response:
            if ready(body := response.read()):
                return body
        time.sleep(0.5)
    raise SystemExit(f"{url} never answered as expected")


def check(spans: list[dict[str, Any]]) -> None:
    by_kind = {
        kind: [s["attributes"] for s in spans if s["span_kind"] == kind]
        for kind in ("AGENT", "LLM", "TOOL")
    }
    assert any(
        "picnic" in agent["input.value"] and "Lyon" in agent["output.value"]
        for agent in by_kind["AGENT"]
    )
    assert any(
        "Paris" in tool["input.value"] and "rain_mm" in tool["output.value"]
        for tool in by_kind["TOOL"]
    )
    assert sum(llm["llm.token_count.prompt"] for llm in by_kind["LLM"]) == 2776
    assert sum(llm["llm.token_count.completion_details.reasoning"] for llm in by_kind["LLM"]) == 388
    converted = [
        str(value) for llm in by_kind["LLM"] for key, value in llm.items() if key.startswith("llm.")
    ]
    assert all(
        any(words in value for value in converted) for words in ("picnic", "7 degrees warmer")
    )
    counts = ", ".join(f"{len(found)} {kind}" for kind, found in by_kind.items())
    print(f"Phoenix returned {counts} spans, with inputs, reasoning and token counts.")


def main() -> None:
    uv, environment = Path(sys.executable).with_name("uv"), CACHE / "phoenix"
    subprocess.run(
        [uv, "venv", "-q", "--allow-existing", "-p", sys.executable, environment], check=True
    )
    subprocess.run([uv, "pip", "install", "-q", "-p", environment, *REQUIREMENTS], check=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    base = f"http://127.0.0.1:{port}"
    # -P keeps this folder, and so this very file, from shadowing the phoenix package.
    command = [environment / "bin/python", "-P", Path(__file__).with_name("phoenix_loopback.py")]
    with tempfile.TemporaryDirectory() as data:
        settings = os.environ | {"PHOENIX_PORT": str(port), "PHOENIX_WORKING_DIR": data}
        with subprocess.Popen(command, env=settings, stdout=subprocess.DEVNULL) as server:
            try:
                wait_for(f"{base}/healthz")
                export = {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{base}/v1/traces"}
                subprocess.run([sys.executable, "-c", SEND], env=os.environ | export, check=True)
                page = wait_for(
                    f"{base}/v1/projects/default/spans", lambda b: b"invoke_agent planner" in b
                )
                check(json.loads(page)["data"])
                if "--keep" in sys.argv:
                    print(f"Look at {base}. Ctrl-C stops it.", flush=True)
                    server.wait()
            finally:
                server.kill()


if __name__ == "__main__":
    main()
