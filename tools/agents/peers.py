"""Run a peer on some tasks. This runs in the peers' own environment.

Standard input has the job as JSON. Each task's outcome is written to its own file as it ends.
"""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

os.environ |= {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_TELEMETRY": "False",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "MSWEA_SILENT_STARTUP": "1",
}
JOB = json.load(sys.stdin)
SETTINGS = {
    "temperature": 0,
    "extra_body": {"chat_template_kwargs": {"enable_thinking": JOB["thinks"]}},
}
NO_TIMEOUT = 86_400


class OutOfTokens(BaseException):
    """Not an Exception, which smolagents would take for a fault of the step."""


class Meter:
    def __init__(self) -> None:
        self.input_tokens = self.output_tokens = 0
        self.replies = []

    def left(self) -> int:
        if self.output_tokens >= JOB["output_tokens"] or len(self.replies) >= JOB["steps"]:
            raise OutOfTokens
        return JOB["output_tokens"] - self.output_tokens

    def charge(self, response) -> None:
        self.input_tokens += response.usage.prompt_tokens
        self.output_tokens += response.usage.completion_tokens
        self.replies.append(response.choices[0].message.model_dump(exclude_none=True))


def mini_swe_agent(task: dict, meter: Meter) -> str:
    """With its own prompts for a model whose server parses no calls, in its own sandbox."""
    from minisweagent.agents.default import DefaultAgent
    from minisweagent.config import get_config_from_spec
    from minisweagent.environments.extra.bubblewrap import BubblewrapEnvironment
    from minisweagent.models.litellm_textbased_model import LitellmTextbasedModel

    class Metered(LitellmTextbasedModel):
        abort_exceptions = (*LitellmTextbasedModel.abort_exceptions, OutOfTokens)

        def _query(self, messages, **more):
            response = super()._query(messages, **more, max_tokens=meter.left())
            meter.charge(response)
            return response

    config = get_config_from_spec("mini_textbased.yaml")
    server = {"api_base": JOB["base_url"], "api_key": "none", "timeout": NO_TIMEOUT}
    config["model"]["model_kwargs"] |= SETTINGS | server
    model = Metered(model_name="openai/smollm3", cost_tracking="ignore_errors", **config["model"])
    shell = BubblewrapEnvironment(cwd=task["folder"], **config["environment"])
    shell.config.wrapper_args += ["--unshare-net", "--unshare-pid", "--die-with-parent"]
    return DefaultAgent(model, shell, **config["agent"]).run(task["prompt"])["exit_status"]


def smolagents(task: dict, meter: Meter) -> str:
    """Its CodeAgent, with its own tool for pages, which is held to the site."""
    from smolagents import CodeAgent, OpenAIModel, VisitWebpageTool

    class Metered(OpenAIModel):
        def generate(self, *given, **more):
            message = super().generate(*given, **more, max_tokens=meter.left())
            meter.charge(message.raw)
            return message

    class OnTheSite(VisitWebpageTool):
        def forward(self, url: str) -> str:
            is_on_it = url.startswith(f"{JOB['site']}/")
            return super().forward(url) if is_on_it else f"Only {JOB['site']}/ can be reached."

    client = {"timeout": NO_TIMEOUT}
    model = Metered("smollm3", JOB["base_url"], "none", client_kwargs=client, **SETTINGS)
    return str(CodeAgent([OnTheSite()], model, verbosity_level=-1).run(task["prompt"]))


def work(task: dict) -> None:
    meter, answer = Meter(), ""
    peer = {"mini-swe-agent": mini_swe_agent, "smolagents": smolagents}[JOB["peer"]]
    with suppress(OutOfTokens):
        answer = peer(task, meter)
    Path(task["outcome"]).write_text(json.dumps({"answer": answer} | vars(meter), indent=1))


with ThreadPoolExecutor(JOB["concurrency"]) as pool:
    list(pool.map(work, JOB["tasks"]))
