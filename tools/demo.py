"""The Paris weather round trip on a real local model, then the same with a starved reply."""

import os
import shlex
import subprocess
import sys

from agentloop import AgentError
from agentloop.models.local import DEFAULT_REPOSITORY, model_file

from .provision import Unavailable, program, smol_model

COMMAND = ["run", "What is the weather in Paris?", "--tools", "examples/weather_tools.py"]


def choose_model() -> str:
    try:
        model_file(DEFAULT_REPOSITORY)
    except AgentError:
        print(
            f"Hugging Face did not serve the default model, {DEFAULT_REPOSITORY}.\n"
            "Using SmolLM2-1.7B-Instruct with a thinking template instead."
        )
        return f"local:{smol_model('1.7B')}"
    return "local"


def main() -> None:
    try:
        program("llama-server")
        environment = os.environ | {"AGENTLOOP_MODEL": choose_model()}
    except Unavailable as error:
        sys.exit(str(error))
    for title, extra in (
        ("The model reasons, calls a tool and answers.", []),
        (
            "A limit of 8 tokens starves its reasoning, and the run is rescued.",
            ["--max-tokens", "8"],
        ),
    ):
        arguments = [*COMMAND, "--temperature", "0", *extra]
        print(f"\n# {title}\n$ agentloop {shlex.join(arguments)}", flush=True)
        done = subprocess.run([sys.executable, "-m", "agentloop", *arguments], env=environment)
        if done.returncode:
            sys.exit(done.returncode)
    print(
        f"\nTo go on: export PATH=$PWD/.venv/bin:$PATH:{os.path.dirname(program('llama-server'))}"
    )
    print(f"          export AGENTLOOP_MODEL={shlex.quote(environment['AGENTLOOP_MODEL'])}")


if __name__ == "__main__":
    main()
