"""The agents behind the commands. A run stores its recipe, so that `resume` can build it again."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ..agent import Agent
from ..core.prompts import BRIEFING
from ..core.record import Record
from ..models import Model
from ..result import Result
from .display import Display
from .extensions import extensions
from .options import MODEL_KEYS, Options, budget_from, journal_from, model_from
from .tool_files import load_tools

if TYPE_CHECKING:
    from ..toolkits import Project

_RECIPE_KEYS = (
    *MODEL_KEYS, "command", "folder", "tools", "instructions", "yes", "network",
    "only", "allow_private", "searxng", "named_hosts", "mcp", "skills",
    "check", "protect", "allow_changes", "readable", "writable",
)  # fmt: skip
_LEAD = """You lead a piece of research. Today is {today}.
Split the question into two to four parts, and call `research` for all of them in one step.
Then write a Markdown report. Cite a source for each claim as [title](URL), using only URLs that
your researchers read. Say what could not be established."""


def recipe_of(options: Options) -> dict[str, Any]:
    """No key is among these, only the name of the variable that holds one."""
    return {
        "_recipe": {
            key: options[key] for key in _RECIPE_KEYS if options.get(key) not in (None, (), [], {})
        }
    }


class Built(NamedTuple):
    agent: Agent
    project: Project | None = None
    check_answer: Callable[[Result[Any], Display], str] | None = None
    """Gives the answer to show, which is held back until then."""


def build(options: Options, display: Display, scratch: Path | None) -> Built:
    """`scratch` takes what would otherwise be stored."""
    model = model_from(options)
    if options["command"] == "code":
        return _coder(options, model, display, scratch)
    return (_plain if options["command"] == "run" else _researcher)(options, model)


def _agent(options: Options, model: Model, instructions: str | None, tools: list[Any]) -> Agent:
    return Agent(
        model,
        name=options["command"],
        instructions=instructions,
        tools=tools,
        reasoning_effort=options.get("effort"),
        budget=budget_from(options),
        journal=None if options.get("no_journal") else journal_from(options),
    )


def _plain(options: Options, model: Model) -> Built:
    tools = [tool for file in options.get("tools", ()) for tool in load_tools(Path(file))]
    tools += extensions(options, asks=False)
    return Built(_agent(options, model, options.get("instructions"), tools))


def _coder(options: Options, model: Model, display: Display, scratch: Path | None) -> Built:
    from ..toolkits import Project, Shell

    folder, asks = Path(options["folder"]), not options.get("yes")
    skills = [each for each in options.get("skills", ()) if not Path(each).is_relative_to(folder)]
    shell = Shell(
        folder,
        network=bool(options.get("network")),
        readable=[*options.get("readable", ()), *skills],
        writable=options.get("writable", ()),
        requires_approval=asks,
        on_output=display.show_output,
    )
    project = Project(
        folder,
        check=options.get("check"),
        protect=options.get("protect", ()),
        allow_changes=options.get("allow_changes", ()),
        requires_approval=asks,
        shell=shell,
        snapshots=scratch,
    )
    return Built(_agent(options, model, None, [project, *extensions(options, asks=asks)]), project)


def _researcher(options: Options, model: Model) -> Built:
    """One agent reads on from the pages that a question names. Any other question is shared out."""
    from ..toolkits import Research, Web, check_citations

    private, named = options.get("allow_private", ()), options.get("named_hosts", ())
    # A public search engine cannot see a private site, and need not hear of it.
    is_private = named and set(named) <= {host.lower() for host in private}
    web = Web(
        only=options.get("only") or None,
        allow_private=private,
        searxng=options.get("searxng"),
        search=bool(options.get("searxng")) or not is_private,
    )
    lead = _agent(options, model, None, [Research(web)])
    if not named:
        budget = budget_from(options | {"steps": 15})
        reader = lead.clone(name="researcher", budget=budget, journal=None)
        research = reader.as_tool("research", "Research one part of the question on the web.")
        lead = _agent(options, model, _LEAD.format(today=date.today()), [research])

    def check_report(result: Result[Any], display: Display) -> str:
        earlier = _pages_read(journal_from(options).record(result.run_id)) if lead.journal else {}
        report, removed = check_citations(result.output, dict(earlier) | web.fetched)
        for each in removed:
            what = (
                "Marked words that are not on their page"
                if each[0] == '"'
                else "Removed a citation that was never fetched"
            )
            display.terminal.line(f"{what}: {each}", "yellow")
        display.data(type="report", text=report, removed=removed)
        return report

    return Built(lead, check_answer=check_report)


def _pages_read(record: Record) -> Iterator[tuple[str, str | None]]:
    """A resumed run read some of its pages in another process."""
    from ..toolkits.web import MORE_FOLLOWS, sources_in

    for state in record.states.values():
        briefing = state.started.messages[-1].content.partition(BRIEFING)[2]
        yield from ((url, None) for url in sources_in(briefing))
    for step in (step for state in record.states.values() for step in state.steps):
        for call, told in zip(step.message.tool_calls, step.results, strict=False):
            if call.name == "fetch_url" and not (told.is_error or call.arguments.get("offset")):
                whole = None if MORE_FOLLOWS in told.content[-100:] else told.content
                urls = (call.arguments["url"], *sources_in(told.content)[:1])
                yield from ((url, whole) for url in urls)
