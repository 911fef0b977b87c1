"""How servers differ, as data."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from ..markup.families import Family, add_family
from ..request import PLAIN_TEMPLATE, AutoMethod


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """The forms that a server takes. The defaults are the portable ones; refusals amend them."""

    limit_field: str = "max_tokens"
    system_role: str = "system"
    streams: bool = True
    reasoning_back: Literal["as_it_came", "never", "always"] = "as_it_came"
    """"always" sends `reasoning_content` with every assistant turn, even if it is empty."""
    efforts: tuple[str, ...] | None = None
    """The efforts that the model takes. None means unknown; empty means none at all."""
    heeds_effort: bool = True
    """False if it takes a level and does nothing with it, so that the client holds the thought."""
    takes_trials: bool = True
    """False once a draft or a probe has been refused."""
    gives_logprobs: bool = True
    logprobs_field: str = "top_logprobs"
    streams_logprobs: bool = True
    """False if its parser keeps some back from a stream, so that trials are asked for whole."""
    thinking_off: dict[str, Any] = field(default_factory=dict)
    """Body fields that turn thinking off. Without them, the lowest effort is sent."""
    thinking_on: dict[str, Any] = field(default_factory=dict)
    """Body fields that go with an effort, for a model that otherwise does not think."""
    answer_tag: str | None = None
    """The tag that the model puts around an answer that follows a thought."""
    thinking_budget_field: str | None = None
    """It cuts in mid-sentence, so it is used only where there is no `prefill`."""
    prefill: Literal["fields", "tags", "open_turn", "partial", "prefix"] | None = None
    """How a trace is handed back to be continued: in its own field, or tagged in `content`.

    "open_turn" is tags with no flag, for a server that goes on if the chat template lets it.
    "partial" and "prefix" are Kimi's and Mistral's flags, which go on only with an answer.
    """
    prefill_checked: bool = False
    """The template has been seen to leave such a turn open."""
    shows_prompt: bool = False
    """It returns the rendered prompt when asked, which shows whether a prefill was heeded."""
    family: str = "think"
    """Whose markers a prefill's trace is put in, if it did not come in any."""
    prompt_opens_trace: bool = False
    """A prefill is added to a prompt that already ends in the trace's opener."""
    tool_format: Literal["auto", "native", "text"] = "auto"
    """How calls and results travel. "auto" is native until the server shows that it needs text."""
    takes_tools: bool = True
    """False if the `tools` field is refused or dropped, so that schemas travel as text too."""
    template_tokens: int = PLAIN_TEMPLATE
    """What the server may add to a prompt."""
    forcing: Literal["named", "required", "none"] = "named"
    """The strongest `tool_choice` that the server honours."""
    takes_none: bool = True
    """False if `tool_choice="none"` is refused, so that the tools are left out instead."""
    alternating_roles: bool = False
    """A user turn may follow only an assistant turn."""
    system_comes_first: bool = False
    """A system message may stand only at the start, so later ones join that one."""
    takes_images: bool = True
    """False if the model refuses them, so that a tool's are left out, with a word."""
    short_call_ids: bool = False
    unsigned_call: dict[str, Any] = field(default_factory=dict)
    """What a call must carry if this model did not sign it."""
    with_tools: dict[str, Any] = field(default_factory=dict)
    """Body fields that go with streamed tools."""
    seed_field: str | None = "seed"
    keep_alive: bool = True
    dropped: frozenset[str] = frozenset()
    """Optional body fields that the server refuses."""
    context_window: int | None = None
    max_output_tokens: int | None = None

    @property
    def continues_thoughts(self) -> bool:
        return self.prefill in ("fields", "tags", "open_turn")

    @property
    def auto_method(self) -> AutoMethod:
        can_skip_thought = self.continues_thoughts or self.thinking_off.keys() - self.dropped
        if not (self.takes_trials and can_skip_thought):
            return "efforts"
        return "probes" if self.continues_thoughts and self.gives_logprobs else "drafts"


@dataclass(frozen=True)
class Provider:
    """A named service or kind of server."""

    name: str
    base_url: str
    key_variable: str | None = None
    dialect: Dialect = field(default_factory=Dialect)
    catalogue: str | None = None
    """Where its models are described, relative to the base URL. It is read before the first run."""
    api: Literal["chat", "responses"] = "chat"
    needs_key: bool = True
    price_list: str | None = None
    """Its id in genai-prices."""
    catalogue_lists_all: bool = True
    """False if it has only the models that are loaded."""
    template_page: str | None = None
    """Where it says what its chat template can render, as llama-server does."""
    cannot_continue: str | None = None
    """Found in the names of models for which it takes a prefill and ignores it."""
    heeds_effort_for: str | None = None
    """Found in the names of the only models for which a level means anything."""
    appends_prefill: bool = False
    """It adds a prefill to the end of the prompt, where a template may have opened the trace."""


UNKNOWN = Provider("openai_compatible", "", needs_key=False)
PROVIDERS: dict[str, Provider] = {}


def register(row: Provider | Family) -> None:
    """Make a provider usable by name, as in `"name:model"`, or a model family's markup readable."""
    if isinstance(row, Family):
        add_family(row)
    else:
        PROVIDERS[row.name] = row


UNSIGNED_CALL = {
    "extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}
}
_DISABLED = {"thinking": {"type": "disabled"}}
_TEMPLATE_SWITCH = {"chat_template_kwargs": {"enable_thinking": False}}
_DEFAULT_SYSTEM_PROMPT = 256  # an open model's template may hold one: SmolLM3's takes 245 tokens

for _row in (
    Provider(
        "openai", "https://api.openai.com/v1", "OPENAI_API_KEY",
        Dialect(limit_field="max_completion_tokens"),
        api="responses", price_list="openai",
    ),
    Provider("nebul", "https://api.inference.nebul.io/v1", "NEBUL_API_KEY", catalogue="model/info"),
    Provider(
        "colabhive", "https://api.colabhive.com/v1", "COLABHIVE_API_KEY",
        catalogue="/api/builder/v1/inference/models",
    ),
    Provider(
        "llama.cpp", "http://127.0.0.1:8080/v1", "LLAMA_API_KEY",
        # It often closes a connection that it has just offered to keep.
        Dialect(
            prefill="fields", thinking_off=_TEMPLATE_SWITCH, forcing="required",
            thinking_budget_field="thinking_budget_tokens", keep_alive=False,
            template_tokens=_DEFAULT_SYSTEM_PROMPT,
            logprobs_field="n_probs",  # it refuses `logprobs` in a stream with tools
        ),
        catalogue="models", template_page="../props", needs_key=False,
    ),
    Provider(
        "vllm", "http://127.0.0.1:8000/v1", "VLLM_API_KEY",
        Dialect(
            prefill="tags", thinking_budget_field="thinking_token_budget",
            template_tokens=_DEFAULT_SYSTEM_PROMPT, shows_prompt=True,
        ),
        catalogue="models", needs_key=False,
        # In 0.36 these have renderers of their own, which never read continue_final_message.
        cannot_continue=r"gpt-oss|deepseek-v4(?![.\d])|kimi-k3|\bhy-?v?4",
    ),
    Provider(
        "sglang", "http://127.0.0.1:30000/v1", "SGLANG_API_KEY",
        Dialect(prefill="tags", template_tokens=_DEFAULT_SYSTEM_PROMPT),
        catalogue="models", needs_key=False, appends_prefill=True,
    ),
    Provider(
        "ollama", "http://127.0.0.1:11434/v1", "OLLAMA_API_KEY",
        Dialect(prefill="open_turn", forcing="none", template_tokens=_DEFAULT_SYSTEM_PROMPT),
        catalogue="/api/ps", catalogue_lists_all=False, needs_key=False, heeds_effort_for="gpt-oss",
    ),
    Provider(
        "lmstudio", "http://127.0.0.1:1234/v1", "LM_API_TOKEN",
        Dialect(forcing="required", template_tokens=_DEFAULT_SYSTEM_PROMPT),
        needs_key=False,
    ),
    Provider(
        "deepseek", "https://api.deepseek.com", "DEEPSEEK_API_KEY",
        Dialect(reasoning_back="always", thinking_off=_DISABLED),
        price_list="deepseek",
    ),
    Provider(
        "openrouter", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY",
        catalogue="models", price_list="openrouter",
    ),
    Provider(
        "groq", "https://api.groq.com/openai/v1", "GROQ_API_KEY",
        Dialect(limit_field="max_completion_tokens"),
        catalogue="models", price_list="groq",
    ),
    Provider(
        "gemini", "https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY",
        Dialect(unsigned_call=UNSIGNED_CALL, seed_field=None),
        price_list="google",
    ),
    Provider(
        "mistral", "https://api.mistral.ai/v1", "MISTRAL_API_KEY",
        Dialect(
            short_call_ids=True, alternating_roles=True, prefill="prefix", seed_field="random_seed",
        ),
        catalogue="models", price_list="mistral",
    ),
    Provider(
        "zai", "https://api.z.ai/api/paas/v4", "ZAI_API_KEY",
        Dialect(thinking_off=_DISABLED, forcing="none", with_tools={"tool_stream": True}),
        price_list="zai",
    ),
    Provider(
        "kimi", "https://api.moonshot.ai/v1", "MOONSHOT_API_KEY",
        Dialect(reasoning_back="always", thinking_off=_DISABLED, prefill="partial"),
        price_list="moonshotai",
    ),
    Provider("minimax", "https://api.minimax.io/v1", "MINIMAX_API_KEY", price_list="minimax"),
    Provider(
        "dashscope", "https://dashscope-intl.aliyuncs.com/compatible-mode/v1", "DASHSCOPE_API_KEY",
        Dialect(
            limit_field="max_completion_tokens",  # its max_tokens leaves thinking out
            thinking_off={"enable_thinking": False}, thinking_budget_field="thinking_budget",
        ),
    ),
):  # fmt: skip
    register(_row)
