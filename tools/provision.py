"""Install the programs and build the models that the demo and the tests use, into a cache.

python -m tools.provision    # everything that the tests need
"""

import hashlib
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from platformdirs import user_cache_path

from . import build_llama

CACHE = Path(os.environ.get("AGENTLOOP_DEV_CACHE") or user_cache_path("agentloop-dev"))
TEMPLATE = Path(__file__).with_name("smollm2-think.jinja")
# program: (conda-forge package, Homebrew formula, Debian package)
PACKAGES = {
    "llama-server": ("llama.cpp=9222", "llama.cpp", None),
    "llama-quantize": ("llama.cpp=9222", "llama.cpp", None),
    "ollama": ("ollama=*=cpu*", "ollama", None),
    "temporal": ("temporalio-cli", "temporal", None),
    "bwrap": ("bubblewrap", None, "bubblewrap"),
    "node": ("nodejs", "node", None),
    "npm": ("nodejs", "node", None),
    "chromium": (None, None, "chromium"),
}
SMOLLM3 = "HuggingFaceTB/SmolLM3-3B"
GRANITE = "ibm-granite/granite-3.3-2b-instruct"
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")


class Unavailable(Exception):
    pass


def program(name: str) -> str:
    """A program's path, installing it if need be. Afterwards it is on this process's PATH."""
    conda_package, formula, debian_package = PACKAGES[name]
    prefix, links = CACHE / (conda_package or name).partition("=")[0], CACHE / "bin"
    if str(links) not in os.get_exec_path():
        os.environ["PATH"] += os.pathsep + str(links)
    if found := shutil.which(name):
        return found
    conda = shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")
    if (prefix / "bin" / name).exists():
        pass
    elif debian_package and shutil.which("apt-get") and os.geteuid() == 0:
        _run("apt-get", "update", "-q")
        _run("apt-get", "install", "-qy", debian_package)
    elif conda_package and conda:
        _run(
            conda,
            "create",
            "-qy",
            "-p",
            prefix,
            "--override-channels",
            "-c",
            "conda-forge",
            conda_package,
        )
    elif formula and shutil.which("brew"):
        _run("brew", "install", formula)
    if (prefix / "bin" / name).exists():
        # A link, since the environment's own bin would shadow the user's other programs.
        links.mkdir(parents=True, exist_ok=True)
        (links / name).unlink(missing_ok=True)
        (links / name).symlink_to(prefix / "bin" / name)
    if found := shutil.which(name):
        return found
    raise Unavailable(f"{name} is missing. Install it, or micromamba, conda or brew to fetch it.")


def fast_llama_server() -> str:
    """A llama-server that uses this processor's vector instructions. It goes first on PATH.

    conda-forge's x86-64 build has none. That does for the tests' tiny model, but is about nine
    times slower, so here it is passed over for a build from source.
    """
    built = CACHE / "llama.cpp-native"
    if not (built / "llama-server").exists():
        found = shutil.which("llama-server")
        if found and not _is_slow_build(Path(found)):
            return found
        if not found and (shutil.which("brew") or not _is_x86()):
            return program("llama-server")
        if missing := [name for name in ("cmake", "make", "c++") if not shutil.which(name)]:
            raise Unavailable(
                f"Building llama-server needs {' and '.join(missing)}. Install that, or put a "
                "llama-server from https://github.com/ggml-org/llama.cpp/releases on PATH."
            )
        try:
            build_llama.build(built)
        except subprocess.CalledProcessError as error:
            raise Unavailable(f"llama-server did not build:\n{error.output[-2000:]}") from None
    os.environ["PATH"] = f"{built}{os.pathsep}{os.environ['PATH']}"
    return str(built / "llama-server")


def _is_x86() -> bool:
    return platform.machine().lower() in ("x86_64", "amd64")


def _is_slow_build(path: Path) -> bool:
    from_conda = any((path.resolve().parents[1] / "conda-meta").glob("llama.cpp-*"))
    return from_conda and _is_x86()


def ag_ui_client() -> Path:
    """A folder where the protocol's own JavaScript client is installed."""
    folder = CACHE / "ag-ui-client"
    program("node")
    if not (folder / "node_modules/@ag-ui/client").exists():
        quiet = ("--no-audit", "--no-fund", "--ignore-scripts")
        _run(program("npm"), "install", "--prefix", folder, *quiet, "@ag-ui/client@1")
    return folder


def tiny_model() -> Path:
    """SmolLM2-135M, with a template that makes it imitate thinking. It tests only mechanics."""
    template = TEMPLATE.read_text()
    folder = CACHE / hashlib.sha256(template.encode()).hexdigest()[:8]
    return _gguf("HuggingFaceTB/SmolLM2-135M-Instruct", "Q8_0", folder, template)


def environment(name: str, *requirements: str) -> Path:
    """The Python of an environment in the cache, for programs that the project does not need."""
    uv, folder = Path(sys.executable).with_name("uv"), CACHE / name
    subprocess.run([uv, "venv", "-q", "--allow-existing", "-p", sys.executable, folder], check=True)
    subprocess.run([uv, "pip", "install", "-q", "-p", folder, *requirements], check=True)
    return folder / "bin/python"


def real_model(repository: str = SMOLLM3) -> Path:
    """A model with its own chat template, quantised to run on a laptop's processor."""
    fast_llama_server()
    return _gguf(repository, "Q4_0", CACHE)


def _gguf(repository: str, quantisation: str, folder: Path, template: str | None = None) -> Path:
    target = folder / f"{repository.partition('/')[2]}-{quantisation}.gguf"
    if target.exists():
        return target
    from huggingface_hub import snapshot_download

    from .to_gguf import FILES, convert

    quantise = program("llama-quantize")
    print(f"Fetching {repository} (once)", file=sys.stderr)
    try:
        checkpoint = snapshot_download(repository, allow_patterns=FILES)
    except Exception as error:
        raise Unavailable(f"Could not download {repository}: {error}") from error
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        full, small = Path(scratch, "full.gguf"), Path(scratch, "small.gguf")
        convert(Path(checkpoint), full, template)
        print(f"Quantising it to {target.name}", file=sys.stderr)
        done = subprocess.run([quantise, full, small, quantisation], capture_output=True, text=True)
        if done.returncode:
            raise Unavailable(f"llama-quantize failed:\n{done.stderr[-2000:]}")
        small.rename(target)
    return target


def _run(*command: str | Path) -> None:
    print("Running", *command, file=sys.stderr)
    environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    if subprocess.run(command, stdout=sys.__stderr__, env=environment).returncode:
        raise Unavailable(f"{command[0]} failed.")


def main() -> None:
    wanted = ["llama-server", "temporal", "chromium", *(["bwrap"] * (sys.platform == "linux"))]
    for fetch in [*(partial(program, name) for name in wanted), ag_ui_client, tiny_model]:
        try:
            fetch()
        except Unavailable as error:
            if os.environ.get("CI") == "true":
                sys.exit(str(error))
            print(f"{error} The tests that need it will be skipped.", file=sys.stderr)


if __name__ == "__main__":
    main()
