"""A model on a server, and what has been learned of both."""

from __future__ import annotations

import asyncio
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from time import monotonic
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import quote, urljoin

from ..core.budget.limits import DEFAULT_CEILING
from ..errors import ConfigError, ModelError, check_positive
from ..messages import Message, Usage
from ..request import Fault, Listener, ModelInfo, Price, Reply, Request
from ..telemetry.logs import log
from ..thinking import ThinkingPolicy
from ..util.aio import loop_scope
from ..util.secrets import Secret, is_secret_name, keep_secret, without_secrets
from ..util.text import encodable, estimate_tokens
from .apis import APIS, prefill
from .apis.encoder import Encoder, prepare
from .apis.sse import BadReply, parse
from .apis.think_tags import TAG_NAMES
from .attempt import Attempt, AttemptSettings
from .backoff import Backoff, seconds_to_wait
from .catalogue import Listing, find_listing, highest_price, published_cost, read_catalogue
from .endpoint import Endpoint, checked_headers, of_client, resolve
from .http.base import Refused, Transport, Unreachable, read_at_most
from .llama.template import Template
from .providers import PROVIDERS, UNKNOWN, Dialect, Provider

if TYPE_CHECKING:
    from openai import AsyncOpenAI

_CATALOGUE_SECONDS = 5
_LARGEST_CATALOGUE = 16 * 2**20
_TEXT_TOOL_TOKENS = 128  # what explains the form of a call, where the server does not
_LOOP_OWNED = frozenset((
    "model", "messages", "input", "tools", "tool_choice", "stream", "n",
    "max_tokens", "max_completion_tokens", "max_output_tokens",
))  # fmt: skip


class _NotUpYet(ModelError):
    """The server may well give this page later."""


@dataclass
class _Link:
    """A model's share of one event loop."""

    url: str
    http: Transport
    slots: asyncio.Semaphore
    reading_catalogue: asyncio.Lock


class Model:
    """A model behind an OpenAI-compatible server.

    Args:
        name: The server's name for it, `"provider:name"`, or `"local[:FILE or OWNER/REPO]"`.
        provider: A provider's name or row, which sets the URL, the key variable and the dialect.
        base_url: The address that `/chat/completions` is appended to.
        tool_format: How calls and results travel: in the API's own fields, or as text for a chat
            template or a server that cannot carry them. "auto" finds out from the server.
        timeout: The longest silence in seconds, once output has begun.
        first_output_timeout: The longest wait for the first output.
        retries: How often a request is tried again after a fault that may pass.
        backoff: A tenacity wait strategy for those tries. A server's `Retry-After` is the least.
        price: A `Price`, or `(input, output)` per million tokens.
        client: Your own `AsyncOpenAI`, whose URL, key and headers are then used.
        max_concurrency: The most requests in flight on one event loop.
        fallback: A model that takes over a run when this one fails for good.
        extra_body: More fields for every request.
    """

    def __init__(
        self,
        name: str,
        *,
        provider: Provider | str | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        api: Literal["chat", "responses"] | None = None,
        stream: bool = True,
        tool_format: Literal["auto", "native", "text"] = "auto",
        context_window: int | None = None,
        max_output_tokens: int | None = None,
        timeout: float = 180,
        first_output_timeout: float = 900,
        retries: int = 4,
        backoff: Backoff | None = None,
        price: Price | tuple[float, float] | None = None,
        client: AsyncOpenAI | None = None,
        max_concurrency: int | None = None,
        fallback: Model | str | None = None,
        temperature: float | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        headers: Mapping[str, str] | None = None,
        extra_body: Mapping[str, Any] | None = None,
    ) -> None:
        for setting, value in (
            ("context_window", context_window),
            ("max_output_tokens", max_output_tokens),
            ("max_concurrency", max_concurrency),
        ):
            check_positive(setting, value, whole=True)
        _check_patience(timeout, first_output_timeout, retries, backoff)
        _check_forms(name, api_key, api, tool_format)

        # Where it is.
        self._local = name.partition(":")[0] == "local" and not (base_url or client or provider)
        if client is not None:
            self.endpoint = of_client(name, provider, client)
        elif self._local:
            self.endpoint = Endpoint(name, PROVIDERS["llama.cpp"], "")
        else:
            self.endpoint = resolve(name, provider, base_url, api_key)
        row = self.endpoint.provider
        self.name = self.endpoint.name
        self.api = api or row.api
        self.origin = self.endpoint.base_url or name  # a local server's port is new every time
        self._client = client
        self._headers = checked_headers(headers or {})
        self._secrets: dict[str, Secret | None] = {}
        self._keep_secrets()

        # How it is asked.
        self._api = APIS[self.api]
        self._chosen = _chosen(stream, tool_format, context_window, max_output_tokens)
        self._chosen |= self._api.lacks
        self._extra_body = _body(extra_body, temperature=temperature, top_p=top_p, seed=seed)
        self.timeout = timeout
        self.first_output_timeout = first_output_timeout
        self._retries = retries
        self._backoff = backoff
        self._max_concurrency = max_concurrency
        self.fallback = Model(fallback) if isinstance(fallback, str) else fallback

        # What is learned of it.
        self.dialect = replace(row.dialect, **self._chosen)
        self.price = _as_price(price)
        self.template = Template()
        self.has_answered = False
        # A server on plain HTTP is the user's own, and may be an unnamed llama-server.
        may_be_llama = row is UNKNOWN and self.endpoint.base_url.startswith("http://")
        self._template_page = (PROVIDERS["llama.cpp"] if may_be_llama else row).template_page
        self._catalogue_read = self._prices_read = self._published_price = False
        self._before_refusal: dict[str, Dialect] = {}

    def __repr__(self) -> str:
        return f"Model({self.name!r}, provider={self.endpoint.provider.name!r})"

    @property
    def info(self) -> ModelInfo:
        return ModelInfo(
            self.name,
            context_window=self.dialect.context_window,
            max_output_tokens=self.dialect.max_output_tokens,
            continues=bool(self.dialect.prefill),
            streams=self.dialect.streams,
            price=self.price,
            retries=self._retries,
            template_tokens=self.dialect.template_tokens
            + (0 if self.dialect.takes_tools else _TEXT_TOOL_TOKENS),
        )

    async def complete(self, prompt: str) -> Reply:
        """Make one request, with no retry or recovery."""
        await self.get_ready()
        info, prompt = self.info, encodable(prompt)
        limit = min(info.max_output_tokens or DEFAULT_CEILING, DEFAULT_CEILING)
        if info.context_window:
            limit = min(limit, max(info.context_window - estimate_tokens(prompt) - 256, 16))
        messages = [Message("user", prompt)]
        request = Request(
            messages=messages, max_tokens=limit, prompt_tokens=messages[0].estimated_tokens
        )
        reply = await self.attempt(request)
        if reply.fault:
            raise ModelError(reply.fault.message)
        return reply

    async def list_models(self) -> list[Listing]:
        """The server's catalogue, or else its `/models`."""
        await self._start()
        row = self.endpoint.provider
        if row.catalogue and row.catalogue != "models" and row.catalogue_lists_all:
            with suppress(ModelError):
                if listings := read_catalogue(await self._get(row.catalogue)):
                    return listings
        return read_catalogue(await self._get("models"))

    async def get_ready(self, need_price: bool = False) -> None:
        """Find out what a run must know before its first request."""
        await self._start()
        await self._ask_server()
        row = self.endpoint.provider
        if not (self.price or self._prices_read) and (need_price or row.price_list):
            self._prices_read = True
            self.price = Price(0, 0) if self._local else highest_price(self.name, row.price_list)
            self._published_price = bool(self.price) and not self._local

    async def attempt(
        self,
        request: Request,
        listener: Listener | None = None,
        encoder: Encoder | None = None,
        policy: ThinkingPolicy | None = None,
    ) -> Reply:
        """Send one request. What goes wrong is in the reply's `fault`, and is learned from."""
        if request.recoveries:
            await self._ask_server()  # it may have been loading when the run began
        sent = prepare(self._api, request, self.dialect, self._extra_body)
        if request.effort and sent.effort not in (request.effort, None) and not request.hurried:
            log("info", "effort_changed", model=self.name, asked=request.effort, sent=sent.effort)
        unchecked = self.dialect.prefill == "open_turn" and not self.dialect.prefill_checked
        if sent.request.prefill and unchecked:
            began = monotonic()
            if reply := await self._check_prefill(request, listener, encoder):
                return reply
            return await self.attempt(request.later(monotonic() - began), listener, encoder, policy)
        attempt = Attempt(self._attempt_settings(), sent, listener, policy)
        return await self._send(request, attempt, encoder)

    async def _check_prefill(
        self, request: Request, listener: Listener | None, encoder: Encoder | None
    ) -> Reply | None:
        """Ask for the rendered prompt, which costs no tokens. None means that all is well."""
        whole = replace(self.dialect, streams=False)
        sent = prepare(self._api, request, whole, self._extra_body | prefill.DRY_RUN)
        assert sent.request.prefill
        dry_run = Attempt(self._attempt_settings(), sent, listener)
        reply = await self._send(request, dry_run, encoder)
        if (prompt := dry_run.rendered_prompt) is None:  # an older server simply replies
            if request.prefill and request.prefill.text and not reply.fault:
                self._learn(prefill=None)  # nothing tells more of an answer from a new one
                return replace(reply, restarted=True)
            if reply.form in TAG_NAMES and not (reply.restarted or sent.request.prefill.closed):
                self._learn(prefill_checked=True)  # it closed the thought that we had opened
            return reply
        is_open = prefill.is_left_open(prompt, sent.request.prefill, whole)
        self._learn(prefill_checked=True, prefill=whole.prefill if is_open else None)
        if request.prefill and not is_open:
            why = f"The chat template of {self.name} does not let a reply be continued."
            return Reply(fault=Fault("adapted", why))
        return None

    def _attempt_settings(self) -> AttemptSettings:
        return AttemptSettings(
            self.endpoint.base_url,
            self.origin,
            self.endpoint.key_source,
            self.timeout,
            self.first_output_timeout,
            lambda: self.has_answered,
            self.priced,
            self._keep_secrets if self._client else bool,
        )

    async def _send(self, request: Request, attempt: Attempt, encoder: Encoder | None) -> Reply:
        sent, link = attempt.sent, self._link()
        body = (encoder or Encoder()).encode(self.name, self.origin, sent)
        dialect = self.dialect
        reply = await attempt.run(link.http, body, link.slots)
        if request.prefill and not sent.request.prefill:
            reply = replace(reply, restarted=True)
        self.has_answered |= not reply.fault or reply.fault.kind != "fatal"
        self._undo_what_did_not_help(reply, dialect, bool(attempt.dialect_change))
        if attempt.dialect_change:
            self._learn(**attempt.dialect_change)
            log("info", "dialect_learned", model=self.name, changed=sorted(attempt.dialect_change))
        cut_short = reply.truncated and reply.usage.output_tokens < request.max_tokens
        overflowed = reply.fault and reply.fault.kind == "overflow"
        if (cut_short or overflowed) and not self.dialect.context_window:
            await self._read_catalogue()
        return self._with_wait(reply, request)

    def _with_wait(self, reply: Reply, request: Request) -> Reply:
        if not reply.fault or reply.fault.kind != "transient":
            return reply
        wait = seconds_to_wait(self._backoff, reply.fault, request.failures + 1)
        return replace(reply, fault=replace(reply.fault, wait=wait))

    def priced(self, usage: Usage) -> Usage:
        """Add the cost: at your price, else as the server reports it, else as published."""
        if not self.price or (self._published_price and usage.cost is not None):
            return usage
        if self._published_price:
            cost = published_cost(self.name, self.endpoint.provider.price_list, usage)
        else:
            cost = self.price.of(usage.input_tokens, usage.output_tokens, usage.cached_tokens)
        return replace(usage, cost=cost)

    def _keep_secrets(self) -> None:
        """A server may quote any header in its refusal. A client's key may change at any time."""
        values = {name: value.split()[-1] for name, value in self._headers.items() if value.strip()}
        values["api key"] = self._client.api_key if self._client else self.endpoint.key
        for name, value in values.items():
            is_key = name == "api key" or is_secret_name(name)
            self._secrets[name] = keep_secret(value or "", is_key=is_key)

    async def _start(self) -> None:
        if self._client:
            self._keep_secrets()
        elif self._local:
            from .llama.server import serve  # which starts the server again if it has died

            url, key = await serve(self.name.partition(":")[2], self.dialect.context_window)
            self.endpoint = replace(self.endpoint, base_url=url, key=key)
            self._keep_secrets()
        else:
            self.endpoint.check_key()

    def _link(self) -> _Link:
        links = loop_scope().values
        if (link := links.get(self)) is None or link.url != self.endpoint.base_url:
            slots = asyncio.Semaphore(self._max_concurrency or sys.maxsize)
            link = _Link(self.endpoint.base_url, self._transport(), slots, asyncio.Lock())
            links[self] = link
        return link

    def _transport(self) -> Transport:
        """Both are slow to import, so neither is until a request is made."""
        if self.endpoint.uses_sdk:
            from .http.openai_client import OpenAIClient

            if self._client:
                return OpenAIClient(self._client, self._headers)
            return OpenAIClient.to(self.endpoint, self._headers)
        from .http.aiohttp_client import AiohttpClient

        auth = self._api.auth_headers(self.endpoint.key) if self.endpoint.key else {}
        return AiohttpClient(self.endpoint.base_url, auth | self._headers)

    def _undo_what_did_not_help(self, reply: Reply, sent: Dialect, has_change: bool) -> None:
        """A refusal that outlasts every change made for it was about something else."""
        if not reply.fault:
            self._before_refusal.clear()
            return
        refusal = re.sub(r"\d+", "", reply.fault.message)
        if has_change:
            self._before_refusal.setdefault(refusal, sent)
        elif reply.fault.kind == "fatal":
            for earlier in [key for key in self._before_refusal if refusal.startswith(key)]:
                self.dialect = self._before_refusal.pop(earlier)

    def _learn(self, **changes: Any) -> None:
        self.dialect = replace(self.dialect, **changes)

    async def _ask_server(self) -> None:
        await self._read_template()
        if self.endpoint.provider.catalogue:
            await self._read_catalogue()

    async def _read_template(self) -> None:
        """Send tools as text if the server says that its chat template would lose them."""
        if not self._template_page:
            return
        async with self._link().reading_catalogue:
            if not self._template_page:
                return
            try:
                page = await self._get(self._template_page)
                if isinstance(page, dict) and page.get("role") == "router":  # of several models
                    page = await self._get(f"{self._template_page}?model={quote(self.name)}")
            except _NotUpYet:
                return
            except ModelError:
                page = None
            self._template_page = None
            if not (template := Template.read(page)):
                return
            if self.endpoint.provider is UNKNOWN:
                self.endpoint = replace(self.endpoint, provider=PROVIDERS["llama.cpp"])
                self.dialect = replace(self.endpoint.provider.dialect, **self._chosen)
            self.template = template
            self._learn(**template.changes_to(self.dialect))

    async def _read_catalogue(self) -> None:
        if self._catalogue_read:
            return
        async with self._link().reading_catalogue:
            if self._catalogue_read:
                return
            try:
                page = await self._get(self.endpoint.provider.catalogue or "models")
            except _NotUpYet:
                return
            except ModelError:
                page = None
                log("info", "catalogue_unavailable", model=self.name)
            self._catalogue_read = True
            if listing := find_listing(read_catalogue(page), self.name):
                self.price = self.price or listing.price
                self._learn(
                    context_window=self.dialect.context_window or listing.context_window,
                    max_output_tokens=self.dialect.max_output_tokens or listing.max_output_tokens,
                    efforts=listing.efforts or self.dialect.efforts,
                )

    async def _get(self, page: str) -> Any:
        url, http = urljoin(f"{self.endpoint.base_url}/", page), self._link().http
        try:
            async with asyncio.timeout(_CATALOGUE_SECONDS):
                return parse(await read_at_most(await http.get(url), _LARGEST_CATALOGUE))
        except Refused as refused:
            problem, may_pass = f"it answered {refused.status}", refused.status == 503
        except BadReply as bad:
            problem, may_pass = str(bad), False
        except http.errors as error:
            problem, may_pass = str(error) or "it timed out", isinstance(error, Unreachable)
        raise (_NotUpYet if may_pass else ModelError)(
            without_secrets(f"Could not read {url}: {problem}. Check URL and key.")
        )


def _check_patience(
    timeout: object, first_output: object, retries: object, backoff: object
) -> None:
    check_positive("timeout", timeout, whole=False, required=True)
    check_positive("first_output_timeout", first_output, whole=False, required=True)
    if type(retries) is not int or retries < 0:
        raise ConfigError(f"retries must be a whole number, zero or more, not {retries!r}.")
    if not (backoff is None or callable(backoff)):
        raise ConfigError("backoff must be a tenacity wait strategy, such as wait_fixed(2).")


def _check_forms(name: object, api_key: object, api: object, tool_format: object) -> None:
    if not isinstance(name, str):
        raise ConfigError(f"A model is a Model or a string such as 'local', not {name!r}.")
    if not isinstance(api_key, str | None):
        raise ConfigError("api_key must be a string. For a rotating key, pass client=.")
    if api not in (None, *APIS):
        raise ConfigError(f"api must be {' or '.join(map(repr, APIS))}, not {api!r}.")
    if tool_format not in ("auto", "native", "text"):
        raise ConfigError(f"tool_format must be 'auto', 'native' or 'text', not {tool_format!r}.")


def _chosen(
    stream: bool, tool_format: str, context_window: int | None, max_output_tokens: int | None
) -> dict[str, Any]:
    """The fields of the dialect that the user has settled."""
    chosen = {
        "streams": None if stream else False,
        "tool_format": None if tool_format == "auto" else tool_format,
        "context_window": context_window,
        "max_output_tokens": max_output_tokens,
    }
    return {name: value for name, value in chosen.items() if value is not None}


def _body(extra_body: Mapping[str, Any] | None, **sampling: float | None) -> dict[str, Any]:
    if owned := _LOOP_OWNED.intersection(extra_body or ()):
        raise ConfigError(f"extra_body cannot set {min(owned)!r}. Use Agent, Budget or Model.")
    return {k: v for k, v in sampling.items() if v is not None} | dict(extra_body or {})


def _as_price(price: Price | tuple[float, float] | None) -> Price | None:
    if not isinstance(price, Price | tuple | None):
        raise ConfigError("price must be Price(input, output), per million tokens.")
    return Price(*price) if isinstance(price, tuple) else price
