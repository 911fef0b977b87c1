"""Install the committed project outside the checkout, and run it on a real model.

From a wheel and from a git URL, on Python 3.11 and 3.13. Then run the tests with every direct
dependency at its lower bound.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from .provision import program, tiny_model

ROOT = Path(__file__).parents[1]
UV = Path(sys.executable).with_name("uv")
SLOW_TESTS = ("--ignore=tests/test_llama.py", "-k", "not long_run_continues and not hundred")


def run(*command: str | Path, cwd: Path) -> str:
    journal = {"AGENTLOOP_JOURNAL": str(cwd / "runs.db")}
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | journal, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stdout[-6000:]}{done.stderr[-3000:]}")
    return done.stdout.strip()


def main() -> None:
    program("llama-server")
    question = [
        "How many legs do two dogs have?",
        "--temperature",
        "0",
        "-m",
        f"local:{tiny_model()}",
    ]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run("git", "clone", ROOT, clone := folder / "clone", cwd=folder)
        run(UV, "build", "--wheel", "--out-dir", folder, clone, cwd=folder)
        sources = {"wheel": next(folder.glob("*.whl")), "git": f"git+{ROOT.as_uri()}"}
        for version in ("3.11", "3.13"):
            for kind, source in sources.items():
                environment = folder / f"{kind}-{version}"
                run(UV, "venv", "-p", version, environment, cwd=folder)
                run(UV, "pip", "install", "-p", environment, source, cwd=folder)
                answer = run(environment / "bin/agentloop", "run", *question, cwd=folder)
                run(environment / "bin/agentloop", "view", "-o", "run.html", cwd=folder)
                print(f"Python {version}, from {kind}: {answer}", flush=True)
        for version, resolution in (("3.11", "lowest-direct"), ("3.13", "highest")):
            environment = folder / resolution
            run(UV, "venv", "-p", version, environment, cwd=folder)
            wanted = ["-e", ".", "-r", "pyproject.toml", "--all-extras", "--group", "dev"]
            run(
                UV,
                "pip",
                "install",
                "-p",
                environment,
                "--resolution",
                resolution,
                *wanted,
                cwd=clone,
            )
            report = run(environment / "bin/python", "-m", "pytest", "-q", *SLOW_TESTS, cwd=clone)
            print(f"Python {version}, {resolution} versions: {report.splitlines()[-1]}", flush=True)


if __name__ == "__main__":
    main()
