"""The Paris weather round trip on a real local model, then the same with a starved reply."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

from agentloop import AgentError
from agentloop.models.llama.server import DEFAULT_REPOSITORY, model_file

from .provision import SMOLLM3, Unavailable, fast_llama_server, real_model

COMMAND = ["run", "What is the weather in Paris?", "--tools", "examples/weather_tools.py"]
SCENES = {
    "The model thinks, calls a tool and answers.": [],
    "Its reply is starved at 16 tokens and its thought held to 60. The run is rescued.": [
        "--max-tokens", "16", "--reasoning-tokens", "60",
    ],
}  # fmt: skip


def choose_model() -> str:
    print(f"Looking for the default model, {DEFAULT_REPOSITORY}", file=sys.stderr)
    try:
        model_file(DEFAULT_REPOSITORY)
    except AgentError:
        print(f"Hugging Face did not serve it. Using {SMOLLM3} instead.", file=sys.stderr)
        return f"local:{real_model()}"
    return "local"


def main() -> None:
    try:
        server = fast_llama_server()
        model = choose_model()
    except Unavailable as error:
        sys.exit(str(error))
    for title, limits in SCENES.items():
        arguments = [*COMMAND, "--temperature", "0", *limits]
        print(f"\n# {title}\n$ agentloop {shlex.join(arguments)}", flush=True)
        command = [sys.executable, "-m", "agentloop", *arguments]
        if failure := subprocess.run(
            command, env=os.environ | {"AGENTLOOP_MODEL": model}
        ).returncode:
            sys.exit(failure)
    print(f'\nTo go on: export PATH="$PWD/.venv/bin:{Path(server).parent}:$PATH"')
    print(f"          export AGENTLOOP_MODEL={shlex.quote(model)}")


if __name__ == "__main__":
    main()
