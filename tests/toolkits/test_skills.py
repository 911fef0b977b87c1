import asyncio

import pytest
from kit import ANSWER, model
from wire import call, results, say, use

from agentloop import Agent, ConfigError
from agentloop.toolkits import Skills


def test_a_skill_is_listed_and_its_files_are_read_on_demand(serve, tmp_path):
    (skill := tmp_path / "skills/release").mkdir(parents=True)
    text = "\ufeff---\r\nname: release\r\ndescription: >\r\n  Cut a\r\n  release.\r\n---\r\nTag it."
    (skill / "skill.md").write_bytes(text.encode())
    (skill / "steps.md").write_text("Then push.")
    (tmp_path / "private").write_text("NOT-YOURS")
    loads = [{}, {"file": "steps.md"}, {"file": "../../private"}, {"name": "other"}]
    calls = (call("load_skill", {"name": "release"} | each) for each in loads)
    server = serve([use(*calls), say(ANSWER)])
    Agent(model(server), instructions="Mine.", tools=[Skills(skill.parent)]).run_sync("Go")
    system = server.requests[0]["messages"][0]["content"]
    assert system.startswith("Mine.") and system.endswith("- release: Cut a release.")
    body, steps, outside, unknown = results(server.requests[1])
    assert body.startswith("Tag it.") and "steps.md" in body and "Then push." in steps
    assert "outside" in outside and "The skills are: release" in unknown


def test_a_colon_in_a_description_is_taken_as_text(tmp_path):
    (tmp_path / "SKILL.md").write_text("---\ndescription: Use when: testing\nname: t\n---\nGo.")
    assert asyncio.run(Skills(tmp_path).instructions()).endswith("- t: Use when: testing")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (None, "no SKILL.md"),
        (b"Just text", "must begin with"),
        (b"---\nname: a\n---\n", "must begin with"),
        (b"---\ndescription: [\n---\n", "Cannot read the skill"),
        ("---\ndescription: é\n---\n".encode("cp1252"), "not UTF-8"),
    ],
)
def test_a_broken_skill_is_named(tmp_path, data, cause):
    if data:
        (tmp_path / "SKILL.md").write_bytes(data)
    with pytest.raises(ConfigError, match=cause):
        Skills(tmp_path)
