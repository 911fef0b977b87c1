"""A llama-server of our own, for a model that needs no key."""

from __future__ import annotations

import atexit
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from anyio import to_thread
from tenacity import AsyncRetrying, retry_if_not_result, wait_fixed

from ...errors import ConfigError, ModelError
from ...util.extras import needs_extra
from ...util.text import printable

DEFAULT_REPOSITORY = "Qwen/Qwen3-4B-GGUF"
_PREFERRED_QUANTISATIONS = ("q4_k_m", "q5_k_m", "q8_0")
_DEFAULT_WINDOW = 16_384
_LOADING_SECONDS = 600

_servers: dict[tuple[str, int], _Server] = {}
_starting = threading.Lock()


async def serve(source: str, window: int | None) -> tuple[str, str]:
    """The URL and key of a server for a file or repository. A process starts one for each."""
    key = (source or DEFAULT_REPOSITORY, window or _DEFAULT_WINDOW)

    def start() -> _Server:
        with _starting:
            if key not in _servers or _servers[key].has_stopped:
                program = _program()  # before a download that would be for nothing
                _servers[key] = _Server(program, model_file(key[0]), key[1])
            return _servers[key]

    server = _servers.get(key)
    if not server or server.has_stopped:
        server = await to_thread.run_sync(start, abandon_on_cancel=True)
    if server.is_loading:  # `is_ready` raises if that takes too long
        until_ready = AsyncRetrying(retry=retry_if_not_result(bool), wait=wait_fixed(0.1))
        await until_ready(to_thread.run_sync, server.is_ready)
    return f"http://127.0.0.1:{server.port}/v1", server.key


def _program() -> str:
    if program := shutil.which("llama-server"):
        return program
    raise ConfigError(
        "A local model needs llama-server on PATH. Install it with `brew install llama.cpp` or "
        "`winget install llama.cpp`, or from https://github.com/ggml-org/llama.cpp/releases. "
        "(conda-forge's x86-64 build works, but is about nine times slower.)"
    )


def model_file(source: str) -> Path:
    """A GGUF file on disk, for a path or for `OWNER/REPO[:QUANTISATION]` on Hugging Face."""
    path = Path(source).expanduser()
    repository = re.fullmatch(r"(\w[\w.-]*/[\w.-]+)(?::([\w.-]+))?", source)
    if repository and path.suffix.lower() != ".gguf" and not path.is_file():
        return _download(repository[1], repository[2])
    if not path.is_file():
        raise ConfigError(f"There is no file {path}. Use local:FILE.gguf or local:OWNER/REPO.")
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise ConfigError(f"{path} is not a GGUF file. Download it again, or convert it.")
    return path.resolve()


def _download(repository: str, quantisation: str | None) -> Path:
    with needs_extra("local"):
        import huggingface_hub as hub
        import huggingface_hub.constants

    # A model that is already here needs no network, even if its repository has others.
    cached = Path(hub.constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}")
    with suppress(OSError, ConfigError):
        folder = cached / "snapshots" / (cached / "refs/main").read_text().strip()
        names = [
            file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()
        ]
        return folder / _choose(repository, names, quantisation)[0]
    try:
        names = _choose(repository, hub.list_repo_files(repository), quantisation)
        return [Path(hub.hf_hub_download(repository, name)) for name in names][0]  # noqa: RUF015
    except ConfigError:
        raise
    except Exception as error:  # the hub's errors share no base class with its HTTP client's
        raise ModelError(
            f"Could not download {repository} from Hugging Face ({type(error).__name__}). Check "
            "the name and your access, or use local:FILE.gguf."
        ) from error


def _choose(repository: str, names: list[str], quantisation: str | None) -> list[str]:
    """One model's file, or all of its parts."""
    files = sorted(n for n in names if n.lower().endswith(".gguf") and "mmproj" not in n.lower())
    for wanted in [quantisation.lower()] if quantisation else [*_PREFERRED_QUANTISATIONS, ""]:
        if first := next((name for name in files if wanted in name.lower()), None):
            if not (split := re.search(r"-\d{5}-of-(\d{5})\.gguf$", first)):
                return [first]
            parts = [name for name in files if name.startswith(first[: split.start()] + "-0")]
            if len(parts) == int(split[1]):
                return parts
    raise ConfigError(
        f"{repository} has no {quantisation or 'GGUF'} file. Repositories with one usually end "
        f"in -GGUF. Its GGUF files: {', '.join(files) or 'none'}."
    )


class _Server:
    def __init__(self, program: str, model: Path, window: int) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port: int = probe.getsockname()[1]
        self.key = secrets.token_urlsafe()  # other users and web pages can reach a loopback port
        self._deadline = time.monotonic() + _LOADING_SECONDS
        if sys.stderr and sys.stderr.isatty():  # a person would otherwise wait in silence
            print(f"Loading {printable(model.name)}", file=sys.stderr)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        command = [program, "-m", str(model), "--host", "127.0.0.1", "--port", str(self.port)]
        command += ["-c", str(window), "-np", "1", "--jinja", "--no-webui", "--offline"]
        self._watchdog = subprocess.Popen(
            [sys.executable, "-I", str(Path(__file__).with_name("watchdog.py")), *command],
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=self._log,
            env=os.environ | {"LLAMA_API_KEY": self.key},
            start_new_session=True,  # a Ctrl-C that only stops a step must not stop the model
        )
        atexit.register(self.stop)

    @property
    def has_stopped(self) -> bool:
        return self._watchdog.poll() is not None

    @property
    def is_loading(self) -> bool:
        return self._deadline < float("inf")

    def is_ready(self) -> bool:
        if self.has_stopped or time.monotonic() > self._deadline:
            self._log.seek(0)
            tail = self._log.read().decode(errors="replace").splitlines()[-6:]
            self._watchdog.communicate()
            raise ModelError(printable("\n".join(["llama-server did not start. It said:", *tail])))
        connection = HTTPConnection("127.0.0.1", self.port, timeout=2)
        try:
            connection.request("GET", "/health")
            if connection.getresponse().status == 200:
                self._deadline = float("inf")
                return True
        except (OSError, HTTPException):
            pass
        finally:
            connection.close()
        return False

    def stop(self) -> None:
        with suppress(subprocess.TimeoutExpired, ValueError):
            self._watchdog.communicate(timeout=10)
        self._log.close()
