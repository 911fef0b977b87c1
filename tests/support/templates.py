"""Write traces and calls as each family's chat template does, for the readers to be tested on."""

import json


def js(value):
    return json.dumps(value, ensure_ascii=False)


def bare(value):
    return value if isinstance(value, str) else js(value)


def each(calls, write, between=""):
    return between.join(write(name, arguments) for name, arguments in calls)


def pairs(arguments, write, between=""):
    return between.join(write(key, value) for key, value in arguments.items())


def listed(calls, name="name", arguments="arguments"):
    return js([{name: n, arguments: a} for n, a in calls])


def hermes(tag):
    return lambda calls: each(
        calls, lambda n, a: f"<{tag}>\n{js({'name': n, 'arguments': a})}\n</{tag}>", "\n"
    )


def qwen_coder(tag):
    def write(name, arguments):
        inside = pairs(arguments, lambda k, v: f"<parameter={k}>\n{bare(v)}\n</parameter>\n")
        return f"<{tag}>\n<function={name}>\n{inside}</function>\n</{tag}>"

    return lambda calls: each(calls, write, "\n")


def glm(prefix="", sep="", end=""):
    def write(name, arguments):
        key, value = f"{prefix}arg_key{end}", f"{prefix}arg_value{end}"
        inside = pairs(
            arguments, lambda k, v: f"<{key}>{k}</{key}>\n<{value}>{bare(v)}</{value}>\n"
        )
        return f"<{prefix}tool_call{end}>{name}{sep}\n{inside}</{prefix}tool_call{end}>"

    return lambda calls: each(calls, write, "\n")


def dsml(outer, space=""):
    tag = f"｜DSML｜{space}"

    def argument(key, value):
        flag = js(isinstance(value, str))
        return f'<{tag}parameter name="{key}" string="{flag}">{bare(value)}</{tag}parameter>\n'

    def write(name, arguments):
        return f'<{tag}invoke name="{name}">\n{pairs(arguments, argument)}</{tag}invoke>\n'

    return lambda calls: f"<{tag}{outer}>\n{each(calls, write)}</{tag}{outer}>"


def deepseek(write):
    def block(name, arguments):
        return f"<｜tool▁call▁begin｜>{write(name, js(arguments))}<｜tool▁call▁end｜>"

    return lambda calls: f"<｜tool▁calls▁begin｜>{each(calls, block)}<｜tool▁calls▁end｜>"


def kimi_k2(calls):
    def write(name, arguments):
        return f"<|tool_call_begin|>functions.{name}:0<|tool_call_argument_begin|>{js(arguments)}<|tool_call_end|>"

    return f"<|tool_calls_section_begin|>{each(calls, write)}<|tool_calls_section_end|>"


def kimi_k3(calls):
    def element(name, attributes, inside):
        return f"<|open|>{name}{attributes}<|sep|>{inside}<|close|>{name}<|sep|>"

    def argument(key, value):
        kind = "string" if isinstance(value, str) else "object"
        return element("argument", f' key="{key}" type="{kind}"', bare(value))

    inside = each(calls, lambda n, a: element("call", f' tool="{n}" index="1"', pairs(a, argument)))
    return element("tools", "", inside) + "<|close|>message<|sep|>"


def minimax_m2(calls):
    def write(name, arguments):
        inside = pairs(arguments, lambda k, v: f'<parameter name="{k}">{bare(v)}</parameter>\n')
        return f'<invoke name="{name}">\n{inside}</invoke>\n'

    return f"<minimax:tool_call>\n{each(calls, write)}</minimax:tool_call>"


def minimax_m3(calls):
    mark = "]<]minimax[>["

    def element(key, value):
        if isinstance(value, list):
            value = "".join(element("item", item) for item in value)
        return f"{mark}<{key}>{pairs(value, element) if isinstance(value, dict) else bare(value)}{mark}</{key}>"

    inside = each(
        calls, lambda n, a: f'{mark}<invoke name="{n}">{pairs(a, element)}{mark}</invoke>\n'
    )
    return f"{mark}<tool_call>\n{inside}{mark}</tool_call>"


def gemma(opener, closer, quote):
    def value(data):
        if isinstance(data, dict):
            return "{" + pairs(data, lambda k, v: f"{k}:{value(v)}", ",") + "}"
        if isinstance(data, list):
            return f"[{','.join(map(value, data))}]"
        return f"{quote}{data}{quote}" if isinstance(data, str) else js(data)

    return lambda calls: each(calls, lambda n, a: f"{opener}call:{n}{value(a)}{closer}")


def python(calls, between=", "):
    return each(calls, lambda n, a: f"{n}({pairs(a, lambda k, v: f'{k}={v!r}', ', ')})", between)


def harmony(head, tail):
    return lambda calls: each(calls, lambda n, a: head.format(n) + js(a) + tail)


CALLS = {
    "hermes": hermes("tool_call"),
    "qwen-coder": qwen_coder("tool_call"),
    "seed": qwen_coder("seed:tool_call"),
    "glm": glm(),
    "deepseek-v3": deepseek(lambda n, a: f"function<｜tool▁sep｜>{n}\n```json\n{a}\n```"),
    "deepseek-v3.1": deepseek(lambda n, a: f"{n}<｜tool▁sep｜>{a}"),
    "deepseek-v3.2": dsml("function_calls"),
    "deepseek-v4": dsml("tool_calls"),
    "deepseek-v4.1": dsml("calls", " "),
    "kimi-k2": kimi_k2,
    "kimi-k2-stripped": harmony("functions.{}:0", ""),
    "kimi-k3": kimi_k3,
    "minimax-m2": minimax_m2,
    "minimax-m3": minimax_m3,
    "gpt-oss": harmony("<|start|>assistant<|channel|>commentary to=functions.{} <|constrain|>json<|message|>", "<|call|>"),
    "gpt-oss-to": harmony("<|start|>assistant to=functions.{}<|channel|>commentary json<|message|>", "<|call|>"),
    "gpt-oss-stripped": harmony("commentary to=functions.{} json", ""),
    "gemma-4": gemma("<|tool_call>", "<tool_call|>", '<|"|>'),
    "functiongemma": gemma("<start_function_call>", "<end_function_call>", "<escape>"),
    "gemma-3": lambda calls: f"```tool_code\n{python(calls, chr(10))}\n```",
    "mistral-list": lambda calls: f"[TOOL_CALLS] {listed(calls)}",
    "mistral": harmony("[TOOL_CALLS]{}[ARGS]", ""),
    "llama-3": lambda calls: "<|python_tag|>" + each(calls, lambda n, a: js({"name": n, "parameters": a}), "; ") + "<|eom_id|>",
    "llama-4": lambda calls: f"<|python_start|>[{python(calls)}]<|python_end|>",
    "llama-4-stripped": lambda calls: f"[{python(calls)}]",
    "granite-3": lambda calls: f"<|tool_call|>{listed(calls)}",
    "granite-3-stripped": listed,
    "hunyuan": lambda calls: f"<tool_calls>{listed(calls)}</tool_calls>",
    "hunyuan-3": lambda calls: f"<tool_calls>\n{glm(sep='<tool_sep>')(calls)}\n</tool_calls>",
    "hunyuan-4": lambda calls: f"<tool_calls:6c1e>{glm(end=':6c1e')(calls)}</tool_calls:6c1e>",
    "olmo-3": lambda calls: f"<function_calls>{python(calls, chr(10))}</function_calls>",
    "phi-4-mini": lambda calls: f"functools{listed(calls)}",
    "longcat": hermes("longcat_tool_call"),
    "longcat-keys": glm("longcat_"),
    "cohere": lambda calls: f"<|START_ACTION|>{listed(calls, 'tool_name', 'parameters')}<|END_ACTION|>",
}  # fmt: skip

# Each takes a trace and then an answer.
TRACES = {
    "think": "<think>\n{}\n</think>\n\n{}",
    "gemma-4": "<|channel>thought\n{}<channel|>{}",
    "gpt-oss": "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>{}<|return|>",
    "gpt-oss-stripped": "analysis{}assistantfinal{}",
    "mistral": "[THINK]{}[/THINK]{}",
    "seed": "<seed:think>{}</seed:think>{}",
    "minimax-m3": "<mm:think>{}</mm:think>{}",
    "kimi-vl": "◁think▷{}◁/think▷{}",
    "kimi-k3": "<|open|>think<|sep|>{}<|close|>think<|sep|><|open|>response<|sep|>{}<|close|>response<|sep|><|close|>message<|sep|>",
    "granite-3.2": "Here is my thought process:\n{}\nHere is my response:\n{}",
    "granite-3.3": "<think>{}</think><response>{}</response>",
    "hunyuan": "<think>\n{}\n</think>\n<answer>\n{}\n</answer>",
    "hunyuan-4": "<think:6c1e>{}</think:6c1e>{}",
    "longcat": "<longcat_think>{}</longcat_think>{}",
    "cohere": "<|START_THINKING|>{}<|END_THINKING|><|START_RESPONSE|>{}<|END_RESPONSE|>",
}
