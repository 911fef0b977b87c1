"""Options that several commands share, and the objects that they describe."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection
from contextlib import suppress
from enum import IntEnum
from pathlib import Path
from typing import Any

import click
from platformdirs import user_data_path

from ..core.budget.limits import Budget
from ..errors import ConfigError
from ..journal.sqlite import SQLiteJournal
from ..models import Model
from ..models.providers import PROVIDERS
from ..request import EFFORTS

Options = dict[str, Any]
MODEL_KEYS = (
    "model",
    "base_url",
    "provider",
    "api",
    "tool_format",
    "context_window",
    "price",
    "key_variable",
    "temperature",
)
BUDGET_KEYS = ("max_tokens", "reasoning_tokens", "total_tokens", "cost", "seconds", "steps")
EFFORT_CHOICES = click.Choice(["auto", *EFFORTS])


class Exit(IntEnum):
    FAILED = 1
    USAGE = 2
    BUDGET = 3
    PAUSED = 4
    INTERRUPTED = 130


def _all_of(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


model_options = _all_of(
    click.option(
        "-m",
        "--model",
        help="PROVIDER:NAME, local, local:FILE.gguf or local:OWNER/REPO. "
        "[default: $AGENTLOOP_MODEL, or local]",
    ),
    click.option("--base-url", help="The server's address, such as http://127.0.0.1:8080/v1."),
    click.option("--provider", help="The kind of server at --base-url, such as vllm."),
    click.option("--key-variable", metavar="NAME", help="The variable that holds the API key."),
    click.option("--api", type=click.Choice(["chat", "responses"])),
    click.option(
        "--tool-format",
        type=click.Choice(["auto", "native", "text"]),
        help="How calls and results travel. [default: auto]",
    ),
    click.option(
        "--context-window", type=int, help="The context size, if the server does not say."
    ),
    click.option("--temperature", type=float),
    click.option("--price", type=(float, float), metavar="IN OUT", help="Per million tokens."),
    click.option("--no-config", is_flag=True, help="Read no config file."),
)
journal_option = click.option(
    "--journal",
    type=click.Path(dir_okay=False, path_type=Path),
    envvar="AGENTLOOP_JOURNAL",
    help="Where runs are kept. [default: $AGENTLOOP_JOURNAL, or your data folder]",
)
budget_options = _all_of(
    click.option("--max-tokens", type=int, help="The output limit that requests start with."),
    click.option("--reasoning-tokens", type=int, help="Thinking allowed in one step."),
    click.option("--total-tokens", type=int, help="Tokens for the whole run."),
    click.option("--cost", type=float, help="Money for the whole run."),
    click.option("--seconds", type=float, help="Time for the whole run."),
    click.option("--steps", type=int, help="Steps for the whole run. [default: 100]"),
)
output_options = _all_of(
    click.option("--json", "as_json", is_flag=True, help="Print events as JSON lines."),
    click.option("--trace", is_flag=True, help="Export spans, with text, as OTEL_* variables say."),
)
extension_options = _all_of(
    click.option("--mcp", multiple=True, metavar="FILE.json", help="MCP servers. Repeatable."),
    click.option("--skills", multiple=True, metavar="FOLDER", help="Agent Skills. Repeatable."),
)
run_options = _all_of(
    model_options,
    click.option("--effort", type=EFFORT_CHOICES, help="How hard the model thinks."),
    budget_options,
    journal_option,
    click.option("--no-journal", is_flag=True, help="Keep no record of the run."),
    output_options,
)


def with_defaults(given: Options, defaults: Options) -> Options:
    foreign = _meant_for_another(given, defaults)
    filled = dict(given)
    for key, default in defaults.items():
        if isinstance(default, list):
            filled[key] = list(dict.fromkeys([*given.get(key, ()), *default]))
        elif key not in foreign and (given.get(key) is None or given[key] is False):
            filled[key] = default
    return filled


def _meant_for_another(given: Options, defaults: Options) -> Collection[str]:
    """What is said of one server or model, such as its key, never passes to another."""
    model, theirs = given.get("model"), defaults.get("model")
    provider = given.get("provider") or provider_of(model)
    is_other_provider = provider not in (None, defaults.get("provider") or provider_of(theirs))
    if model and not (provider or defaults.get("base_url") or defaults.get("provider")):
        is_other_provider = provider_of(theirs) not in (None, "openai")  # a bare name means OpenAI
    if is_other_provider or given.get("base_url") not in (None, defaults.get("base_url")):
        return set(MODEL_KEYS) - {"temperature"}
    return ("price", "context_window") if model and theirs and model != theirs else ()


def provider_of(model: str | None) -> str | None:
    prefix, colon, _ = (model or "").lower().partition(":")
    return prefix if prefix == "local" or (colon and prefix in PROVIDERS) else None


def utf8_text(data: bytes, source: str) -> str:
    with suppress(UnicodeDecodeError):
        if b"\0" not in data:  # UTF-16 with no BOM would decode
            return data.decode("utf-8-sig")
    raise ConfigError(f"{source} is not UTF-8 text. Convert it to UTF-8 first.")


def model_from(options: Options) -> Model:
    elsewhere = options.get("base_url") or options.get("provider")
    name = options.get("model") or os.environ.get("AGENTLOOP_MODEL")
    if not name and elsewhere:
        raise ConfigError("Name the model with --model. `agentloop models` lists a server's.")
    options["model"] = name = name or "local"
    if name.startswith("local:") and Path(name[6:]).is_file():  # so that it resumes from anywhere
        options["model"] = f"local:{Path(name[6:]).resolve()}"
    if (variable := options.get("key_variable")) and variable not in os.environ:
        raise ConfigError("--key-variable takes the name of a variable that is set, not a key.")
    price = options.get("price")
    return Model(
        name,
        base_url=options.get("base_url"),
        provider=options.get("provider"),
        api_key=os.environ[variable] if variable else None,
        api=options.get("api"),
        tool_format=options.get("tool_format") or "auto",
        context_window=options.get("context_window"),
        temperature=options.get("temperature"),
        price=(price[0], price[1]) if price else None,
    )


def budget_from(options: Options) -> Budget:
    return Budget(**{key: options[key] for key in BUDGET_KEYS if options.get(key) is not None})


def journal_from(options: Options) -> SQLiteJournal:
    return SQLiteJournal(options.get("journal") or user_data_path("agentloop") / "runs.db")


def find_run(journal: SQLiteJournal, start: str | None) -> str:
    """The latest run, or the one whose id starts like this."""
    ids = [run.run_id for run in journal.runs(None if start else 1)]
    if start in ids:
        return start
    matches = [run_id for run_id in ids if run_id.startswith(start or "")]
    if len(matches) == 1:
        return matches[0]
    which = f"Several runs start with {start!r}" if matches else "There is no run"
    which += f" {start!r}" if start and not matches else ""
    raise ConfigError(f"{which} in {journal.path}. `agentloop runs` lists them.")
