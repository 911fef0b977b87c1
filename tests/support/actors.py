"""Tools, scripts and types that several test files share."""

from itertools import count

from kit import ANSWER
from pydantic import BaseModel
from thinker import prose
from wire import call, offered, say, use


def lookup(topic: str) -> str:
    """Look a topic up."""
    return f"{topic}: " + prose(400, topic)


def researcher(words="topic"):
    """A model that looks things up for as long as it is allowed to."""
    numbers = count()

    def script(body):
        if "lookup" not in offered(body):
            return say(ANSWER)
        return use(call("lookup", {"topic": f"{words} {next(numbers)}"}))

    return script


class Forecast(BaseModel):
    city: str
    celsius: int


PAGE = """<!doctype html><meta charset="iso-8859-1"><title>Tides</title><script>var hidden = 1;</script>
<nav><a href="/">Home</a></nav><article><h1>Tides</h1>
<p>At Saint-Malo the mar\xe9e rises by up to 13 metres, among the largest ranges in Europe.</p>
<p>The bay funnels the water, and spring tides add to it twice in every lunar month.</p></article>"""
