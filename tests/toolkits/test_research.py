"""Following links, and checking quotations."""

import asyncio

import pytest
from kit import cli, model
from wire import Raw, call, offered, say, use

from agentloop import Agent, ToolError
from agentloop.toolkits import Research, Web, check_citations

PAGES = {
    "https://a.test/tides": "The tide at [Saint-Malo](https://a.test/sm) rises by **13 metres**, twice a day.",
    "https://a.test/old": None,
}
CITE = "[Tides](https://a.test/tides)"


def test_a_page_of_nothing_but_links_keeps_them(serve):
    page = """<title>Docs</title><base href="/v2/"><nav><a href="/">Home</a></nav>
    <ul><li><a href="a b.html#top">Pricing</a><li><a href="javascript:go()">Go</a></ul>"""
    site = serve([], pages={"/v1": Raw(page.encode(), content_type="text/html")})
    text = asyncio.run(Web(allow_private=["127.0.0.1"]).fetch_url(site.url))
    base = site.url.removesuffix("/v1")
    assert f"[Pricing]({base}/v2/a%20b.html)" in text and f"[Home]({base}/)" in text


@pytest.fixture
def site(serve):
    server = serve([])
    base = server.url.removesuffix("/v1")
    texts = {
        "": " ".join(f"[{n}]({base}/{n.lower()})" for n in ("Fares", "News", "Jobs")),
        "fares": "A fare is 12 euros.",
    }
    for name, text in texts.items():
        server.pages[f"/{name}"] = Raw(text.encode(), content_type="text/plain")
    return base


@pytest.mark.parametrize(
    ("guess", "told"),
    [
        ("See {site}/fares.", "have not read"),
        ("It is 9 euros ({site}/).", "the figures in your answer"),
        ("The site does not say.", "only a list of links"),
    ],
)
def test_a_guess_is_sent_back_with_the_links_that_are_left(serve, site, guess, told):
    answer = f"It is 12 euros ({site}/fares)."
    fetch = use(call("fetch_url", {"url": f"{site}/fares"}))
    server = serve([say(guess.format(site=site)), fetch, say(answer)])
    agent = Agent(model(server), tools=[Research(Web(allow_private=["127.0.0.1"], search=False))])
    assert agent.run_sync(f"What is the fare? See {site}/.").output == answer
    briefing, objection = (request["messages"][-1]["content"] for request in server.requests[:2])
    assert f"[News]({site}/news)" in briefing and told in objection and "[Fares]" in objection


def test_an_answer_that_is_held_to_stands_in_the_end(serve, site):
    server = serve([say("The site does not say.")])
    agent = Agent(model(server), tools=[Research(Web(allow_private=["127.0.0.1"], search=False))])
    assert (agent.run_sync(f"Who? {site}/").status, len(server.requests)) == ("completed", 3)


def test_the_command_reads_a_private_site_alone_and_offers_no_public_search(serve, site):
    server = serve([say(answer := f"It is 12 euros, says [the page]({site}/fares).")])
    done = cli("research", f"The fare? {site}/fares", "--allow-private", "127.0.0.1", server=server)
    assert (done.stdout.strip(), offered(server.requests[0])) == (answer, ["fetch_url"])


def test_searxng_with_no_json_says_how_to_enable_it(serve):
    site = serve([], pages={"/search?q=a&format=json": Raw(b"Forbidden", 403, "text/html")})
    with pytest.raises(ToolError, match="Enable json"):
        asyncio.run(Web(searxng=site.url.removesuffix("/v1")).web_search("a"))


@pytest.mark.parametrize(
    ("report", "misquoted"),
    [
        (f'It "rises by 13 metres" ({CITE}).', []),
        (f"“The tide at Saint-Malo … twice a day,” says {CITE}.", []),
        (f'It "rises by 3 metres" ({CITE}).', ['"rises by 3 metres"']),
        (f"{CITE} says\nthat it “rises by 31 metres”.", ['"rises by 31 metres"']),
        (f"> It falls by\n> 13 metres.\n\n{CITE}", ['"It falls by\n 13 metres."']),
        (f'It "falls by 13 metres" [1].\n\n[1] {CITE}', ['"falls by 13 metres"']),
        (f"It’s ‘twice a day … 13 metres’.\n\nSource: {CITE}", ['"twice a day … 13 metres"']),
        (f"> rises by 13 metres — {CITE}", []),
        (f'- It is "a great wonder".\n- See {CITE}.', []),
        (f'A "megatide", in `print("not a quote")`: {CITE}', []),
        ('["Some other title"](https://a.test/tides "A hover text")', []),
        ('It "cannot be checked now": https://a.test/old.', []),
    ],
)
def test_quoted_words_must_be_on_the_page_cited(report, misquoted):
    checked, found = check_citations(report, PAGES)
    assert found == misquoted
    assert checked.replace(" [these words are not on the page cited]", "", len(found)) == report
