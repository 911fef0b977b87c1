"""Start real model servers on loopback, for the tests and the measurements."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .provision import Unavailable, program

MODELFILE = Path(__file__).with_name("smollm3.Modelfile")
_LOADING_SECONDS = 120


@contextmanager
def llama_server(model: Path, *flags: str) -> Iterator[str]:
    """The base URL of a llama-server that serves `model`."""
    port = free_port()
    command = [program("llama-server"), "-m", model.name, "--host", "127.0.0.1", "--port", port]
    command += ["--offline", "--no-webui", "--jinja", "-np", "1", "-c", "8192", *flags]
    with serving(command, f"http://127.0.0.1:{port}/health", cwd=model.parent):
        yield f"http://127.0.0.1:{port}/v1"


@contextmanager
def ollama(model: Path) -> Iterator[str]:
    """The base URL of an Ollama that serves SmolLM3 as "smollm3", with a template without tools."""
    host, command = f"127.0.0.1:{free_port()}", program("ollama")
    with tempfile.TemporaryDirectory(dir=model.parent) as folder:
        settings = {"OLLAMA_HOST": host, "OLLAMA_MODELS": folder, "OLLAMA_NO_CLOUD": "1"}
        options = {"cwd": folder, "env": os.environ | settings | {"HOME": folder}}
        Path(folder, model.name).symlink_to(model)
        shutil.copy(MODELFILE, Path(folder, "Modelfile"))
        with serving([command, "serve"], f"http://{host}/api/version", **options):
            print("Importing the model into Ollama", file=sys.stderr)
            subprocess.run(
                [command, "create", "smollm3"], check=True, capture_output=True, **options
            )
            yield f"http://{host}/v1"


def free_port() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return str(probe.getsockname()[1])


@contextmanager
def serving(command: list[str], health: str, **options) -> Iterator[None]:
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, stdout=log, stderr=log, **options) as process,
    ):
        try:
            deadline = time.monotonic() + _LOADING_SECONDS
            while not _answers(health):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise Unavailable(f"{command[0]} did not start:\n{log.read()[-2000:]}")
                time.sleep(0.1)
            yield
        finally:
            process.terminate()  # so that Ollama ends its own child too
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()


def _answers(url: str) -> bool:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with suppress(OSError), direct.open(url, timeout=2):
        return True
    return False
