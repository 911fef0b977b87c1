"""Install the programs and build the models that the demo and the tests use, into a cache.

python -m tools.provision    # everything that the tests need
"""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from platformdirs import user_cache_path

CACHE = Path(os.environ.get("AGENTLOOP_DEV_CACHE") or user_cache_path("agentloop-dev"))
TEMPLATE = Path(__file__).with_name("smollm2-think.jinja")
# program: (conda-forge package, Homebrew formula, Debian package)
PACKAGES = {
    "llama-server": ("llama.cpp=9222", "llama.cpp", None),
    "temporal": ("temporalio-cli", "temporal", None),
    "bwrap": ("bubblewrap", None, "bubblewrap"),
    "chromium": (None, None, "chromium"),
}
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


def smol_model(size: str) -> Path:
    """SmolLM2-Instruct as a GGUF file, with a template that makes it think."""
    template = TEMPLATE.read_text()
    version = hashlib.sha256(template.encode()).hexdigest()[:8]
    target = CACHE / version / f"SmolLM2-{size}-Instruct.gguf"
    if not target.exists():
        from huggingface_hub import snapshot_download

        from .smol_to_gguf import FILES, convert

        print(f"Building {target.name} (once)", file=sys.stderr)
        try:
            folder = snapshot_download(f"HuggingFaceTB/{target.stem}", allow_patterns=FILES)
        except Exception as error:
            raise Unavailable(f"Could not download {target.stem}: {error}") from error
        target.parent.mkdir(parents=True, exist_ok=True)
        unfinished = target.with_suffix(".part")
        convert(Path(folder), unfinished, template)
        unfinished.rename(target)
    return target


def _run(*command: str | Path) -> None:
    print("Running", *command, file=sys.stderr)
    environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    if subprocess.run(command, stdout=sys.stderr, env=environment).returncode:
        raise Unavailable(f"{command[0]} failed.")


def main() -> None:
    wanted = [name for name in PACKAGES if name != "bwrap" or sys.platform == "linux"]
    for fetch, argument in [*((program, name) for name in wanted), (smol_model, "135M")]:
        try:
            fetch(argument)
        except Unavailable as error:
            if os.environ.get("CI") == "true":
                sys.exit(str(error))
            print(f"{error} The tests that need it will be skipped.", file=sys.stderr)


if __name__ == "__main__":
    main()
