"""A model on a server, and what has been learned of both."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from time import monotonic
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import quote

from ..core.budget.limits import DEFAULT_CEILING
from ..errors import ModelError, check_positive
from ..markup.families import family_of, trace_markers
from ..messages import Message, Usage
from ..request import Fault, Listener, ModelInfo, Price, Reply, Request
from ..telemetry.logs import log
from ..thinking import AUTO, ThinkingPolicy
from ..util.aio import loop_scope
from ..util.secrets import keep_settings
from ..util.text import encodable, estimate_tokens
from .apis import APIS, prefill
from .apis.encoder import Encoder, prepare
from .attempt import Attempt, AttemptSettings
from .backoff import Backoff, seconds_to_wait
from .catalogue import Listing, find_listing, read_catalogue
from .endpoint import Endpoint, checked_headers, of_client, openai_custom_headers, resolve
from .http.base import Transport
from .link import Link, NotUpYet
from .llama.template import Template
from .prices import highest_price, published_cost
from .providers import PROVIDERS, UNKNOWN, Dialect, Provider
from .settings import as_price, body_fields, check_forms, check_patience, chosen_forms
from .sglang import prompt_opens_trace
from .throttle import Throttle

if TYPE_CHECKING:
    from openai import AsyncOpenAI

_TEXT_TOOL_TOKENS = 64  # what explains the form of a call, beyond what a template would say
_USUAL_RETRIES = 4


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
        retries: How often a request is tried again after a fault that may pass. By default 4,
            and for 90 seconds more while a server that has answered before is away or closed.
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
        retries: int | None = None,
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
        check_patience(timeout, first_output_timeout, retries, backoff)
        check_forms(name, api_key, api, tool_format)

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
        self._keep_secrets()

        # How it is asked.
        self._api = APIS[self.api]
        self._chosen = chosen_forms(stream, tool_format, context_window, max_output_tokens)
        self._chosen |= self._api.lacks
        self.dialect = self._dialect_of(row)
        self._extra_body = body_fields(
            extra_body, self.dialect, seed, temperature=temperature, top_p=top_p
        )
        self.timeout = timeout
        self.first_output_timeout = first_output_timeout
        self._retries = retries
        self._backoff = backoff
        self._max_concurrency = max_concurrency
        self._throttle = Throttle()
        self.fallback = Model(fallback) if isinstance(fallback, str) else fallback

        # What is learned of it.
        self.price = as_price(price)
        self.template = Template()
        self.has_answered = False
        # A server on plain HTTP is the user's own, and may be an unnamed llama-server.
        may_be_llama = row is UNKNOWN and self.endpoint.base_url.startswith("http://")
        self._template_page = (PROVIDERS["llama.cpp"] if may_be_llama else row).template_page
        self._catalogue_read = self._prices_read = self._published_price = False
        self._before_refusal: dict[str, Dialect] = {}
        self._told_method = ""
        self._described: tuple[Dialect, Price | None, ModelInfo] | None = None
        self._owner = ""  # as its catalogue names the kind of server
        self._must_ask_about_prefill = row.appends_prefill

    def _dialect_of(self, row: Provider) -> Dialect:
        dialect = replace(row.dialect, **self._chosen)
        if row.cannot_continue and re.search(row.cannot_continue, self.name, re.IGNORECASE):
            dialect = replace(dialect, prefill=None)
        if row.heeds_effort_for and not re.search(row.heeds_effort_for, self.name, re.IGNORECASE):
            dialect = replace(dialect, heeds_effort=False)
        is_usual = dialect.family == Dialect.family
        return replace(dialect, family=family_of(self.name)) if is_usual else dialect

    def __repr__(self) -> str:
        return f"Model({self.name!r}, provider={self.endpoint.provider.name!r})"

    @property
    def settings(self) -> dict[str, Any]:
        """What was chosen that shapes its replies."""
        return {"name": self.name, "api": self.api, **self._chosen, **self._extra_body}

    @property
    def info(self) -> ModelInfo:
        """Asked after each request, and the same object until something is learned."""
        dialect, price, info = self._described or (None, None, None)
        if not (info and dialect is self.dialect and price is self.price):
            self._described = self.dialect, self.price, (info := self._describe())
        return info

    def _describe(self) -> ModelInfo:
        return ModelInfo(
            self.name,
            context_window=self.dialect.context_window,
            max_output_tokens=self.dialect.max_output_tokens,
            continues=self.dialect.continues_thoughts,
            continues_answers=self.dialect.prefill in ("partial", "prefix"),
            streams=self.dialect.streams,
            auto_method=self.dialect.auto_method,
            ignores_effort=not self.dialect.heeds_effort or self.dialect.efforts == (),
            price=self.price,
            retries=_USUAL_RETRIES if self._retries is None else self._retries,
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
                if listings := read_catalogue(await self._link().get(row.catalogue)):
                    return listings
        return read_catalogue(await self._link().get("models"))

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
        if request.prefill and self._must_ask_about_prefill:
            await self._ask_about_prefill(request.prefill.form)
        sent = prepare(self._api, request, self.dialect, self._extra_body)
        self._tell_of_effort(request, sent.effort)
        unchecked = self.dialect.prefill == "open_turn" and not self.dialect.prefill_checked
        if sent.request.prefill and unchecked:
            began = monotonic()
            if reply := await self._check_prefill(request, listener, encoder):
                return reply
            return await self.attempt(request.later(monotonic() - began), listener, encoder, policy)
        attempt = Attempt(self._attempt_settings(), sent, listener, policy)
        return await self._send(request, attempt, encoder)

    def _tell_of_effort(self, request: Request, sent: str | None) -> None:
        if request.effort == AUTO and self._told_method != self.dialect.auto_method:
            self._told_method = self.dialect.auto_method
            log("info", "auto_method", model=self.name, method=self._told_method)
        elif request.effort and sent not in (request.effort, None) and not request.hurried:
            log("info", "effort_changed", model=self.name, asked=request.effort, sent=sent)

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
            if trace_markers(reply.form) and not (reply.restarted or sent.request.prefill.closed):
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
            self._throttle,
            is_patient=self._retries is None and not self.fallback,
            has_answered=lambda: self.has_answered,
            priced=self.priced,
            note_key=self._keep_secrets,
        )

    async def _send(self, request: Request, attempt: Attempt, encoder: Encoder | None) -> Reply:
        sent, link = attempt.sent, self._link()
        body = (encoder or Encoder()).encode(self.name, self.origin, sent)
        dialect = self.dialect
        reply = await attempt.run(link, body)
        if request.prefill and not sent.request.prefill:
            reply = replace(reply, restarted=True)
        self.has_answered |= not reply.fault or reply.fault.kind != "fatal"
        self._undo_what_did_not_help(reply, dialect, bool(attempt.dialect_change))
        if attempt.dialect_change:
            self._learn(**attempt.dialect_change)
            log("info", "dialect_learned", model=self.name, changed=sorted(attempt.dialect_change))
        cut_short = reply.truncated and reply.usage.output_tokens < request.max_tokens
        overflowed = reply.fault and reply.fault.kind == "overflow"
        has_just_loaded = not (self.endpoint.provider.catalogue_lists_all or reply.fault)
        if (cut_short or overflowed or has_just_loaded) and not self.dialect.context_window:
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
            cost = self.price.of_usage(usage)
        return replace(usage, cost=cost)

    def _keep_secrets(self) -> None:
        """Called again at times, since a client may fetch a new key whenever it likes."""
        settings: dict[str, object] = {**self._headers, "key": self.endpoint.key}
        if self._client:
            settings |= {**self._client._custom_headers, "key": self._client.api_key}
        elif self.endpoint.takes_openai_settings:
            settings |= openai_custom_headers()
        self._secrets = keep_settings(settings)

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

    def _link(self) -> Link:
        links, url = loop_scope().values, self.endpoint.base_url
        link: Link | None = links.get(self)
        if link is None or link.url != url:
            link = links[self] = Link(url, self._transport(), self._max_concurrency)
        return link

    def _transport(self) -> Transport:
        """Both are slow to import, so neither is until a request is made."""
        if self.endpoint.uses_sdk:
            from .http.openai_client import OpenAIClient

            if self._client:
                return OpenAIClient(self._client, self._headers, self.name)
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
        async with self._link().asking:
            if not self._template_page:
                return
            try:
                page = await self._link().get(self._template_page)
                if isinstance(page, dict) and page.get("role") == "router":  # of several models
                    page = await self._link().get(f"{self._template_page}?model={quote(self.name)}")
            except NotUpYet:
                return
            except ModelError:
                page = None
            self._template_page = None
            if not (template := Template.read(page)):
                return
            if self.endpoint.provider is UNKNOWN:
                self.endpoint = replace(self.endpoint, provider=PROVIDERS["llama.cpp"])
                self.dialect = self._dialect_of(self.endpoint.provider)
            self.template = template
            self._learn(**template.changes_to(self.dialect))

    async def _read_catalogue(self) -> None:
        if self._catalogue_read:
            return
        async with self._link().asking:
            if self._catalogue_read:
                return
            try:
                page = await self._link().get(self.endpoint.provider.catalogue or "models")
            except NotUpYet:
                return
            except ModelError:
                page = None
                log("info", "catalogue_unavailable", model=self.name)
            listing = find_listing(read_catalogue(page), self.name)
            # One that lists only loaded models is read again once this one has answered.
            may_list_it_later = not (
                self.endpoint.provider.catalogue_lists_all or self.has_answered
            )
            self._catalogue_read = bool(listing) or not (may_list_it_later and page is not None)
            if listing:
                self._owner = listing.owner
                self.price = self.price or listing.price
                self._learn(
                    context_window=self.dialect.context_window or listing.context_window,
                    max_output_tokens=self.dialect.max_output_tokens or listing.max_output_tokens,
                    efforts=listing.efforts or self.dialect.efforts,
                )

    async def _ask_about_prefill(self, form: str) -> None:
        opener = (trace_markers(form) or trace_markers(self.dialect.family) or ("",))[0]
        link = self._link() if self._owner == "sglang" else None  # a gateway would not pass it on
        opens = await prompt_opens_trace(link, self.name, opener, self._extra_body)
        self._learn(prompt_opens_trace=opens)
        self._must_ask_about_prefill = False
