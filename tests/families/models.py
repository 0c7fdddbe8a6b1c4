"""Throw-away models around real chat templates, and a reply as each family writes it."""

import json
import re
import shutil
from itertools import starmap

from tests.rig import TINY_KIMI, needs

CONTROL_TOKEN = re.compile(
    r"<\|\w+\|>|<｜[^｜]+｜>|｜DSML｜|</?(?:think|tool_call)>"
    r'|<\|\w+>|<\w+\|>|<\|"\|>|\[/?[A-Z_]{4,}\]'  # Gemma's and Mistral's
)


def real_template(name):
    return (needs.environment("templates") / f"{name}.jinja").read_text()


def model_with(template, folder):
    """A byte-level vocabulary, with the template's markers and every stop token as single ids."""
    from tokenizers import Tokenizer

    from draftset.families.table import FAMILIES

    folder.mkdir()
    stops = [token for family in FAMILIES.values() for token in family.stop_tokens]
    tokenizer = Tokenizer.from_file(str(TINY_KIMI / "tokenizer.json"))
    tokenizer.add_tokens(sorted({*CONTROL_TOKEN.findall(template), *stops}))
    tokenizer.save(str(folder / "tokenizer.json"))
    config = json.loads((TINY_KIMI / "tokenizer_config.json").read_text())
    config |= {"bos_token": config["eos_token"]}
    if "[ARGS]" in template:  # Mistral's templates print whatever the tokenizer ends with
        config["eos_token"] = "</s>"
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    (folder / "chat_template.jinja").write_text(template)
    shutil.copy(TINY_KIMI / "config.json", folder)
    return folder


def tool(name, **types):
    properties = {key: {"type": kind} for key, kind in types.items()}
    parameters = {"type": "object", "properties": properties}
    return {
        "type": "function",
        "function": {"name": name, "description": "A tool", "parameters": parameters},
    }


def _value(value):
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _kimi(calls):
    each = (
        f"<|tool_call_begin|>functions.{name}:{index}<|tool_call_argument_begin|>"
        f"{_value(arguments)}<|tool_call_end|>"
        for index, (name, arguments) in enumerate(calls)
    )
    return f"<|tool_calls_section_begin|>{''.join(each)}<|tool_calls_section_end|>"


def _qwen(calls):
    return "\n".join(
        f"<tool_call>\n{_value({'name': name, 'arguments': arguments})}\n</tool_call>"
        for name, arguments in calls
    )


def _keyed(call_form, argument_form, around="{}", between="\n"):
    def write(calls):
        each = (
            call_form.format(
                name, "".join(argument_form.format(k, _value(v)) for k, v in arguments.items())
            )
            for name, arguments in calls
        )
        return around.format(between.join(each))

    return write


def _deepseek(form, between):
    def write(calls):
        each = (form.format(name, _value(arguments)) for name, arguments in calls)
        body = between.join(f"<｜tool▁call▁begin｜>{call}<｜tool▁call▁end｜>" for call in each)
        return f"<｜tool▁calls▁begin｜>{body}<｜tool▁calls▁end｜>"

    return write


def _dsml(block, space=""):
    def write(calls):
        tag = f"｜DSML｜{space}"
        lines = [f"<{tag}{block}>"]
        for name, arguments in calls:
            lines.append(f'<{tag}invoke name="{name}">')
            lines += [
                f'<{tag}parameter name="{key}" string="{json.dumps(isinstance(value, str))}">'
                f"{_value(value)}</{tag}parameter>"
                for key, value in arguments.items()
            ]
            lines.append(f"</{tag}invoke>")
        return "\n".join([*lines, f"</{tag}{block}>"])

    return write


def k3_tag(name, body, **attributes):
    said = "".join(f' {key}="{value}"' for key, value in attributes.items())
    return f"<|open|>{name}{said}<|sep|>{body}<|close|>{name}<|sep|>"


def k3_reply(content, calls=""):
    return f"hm<|close|>think<|sep|>{k3_tag('response', content)}{calls}<|close|>message<|sep|>"


def _kimi_k3(calls):
    kinds = {str: "string", bool: "boolean", dict: "object", list: "array"}

    def argument(key, value):
        return k3_tag("argument", _value(value), key=key, type=kinds.get(type(value), "number"))

    each = (
        k3_tag("call", "".join(starmap(argument, arguments.items())), tool=name, index=index)
        for index, (name, arguments) in enumerate(calls, 1)
    )
    return k3_tag("tools", "".join(each))


def _minimax_m3(calls):
    def tag(name, value, attributes=""):
        body = "" if value is None else _value(value)
        if isinstance(value, dict | list):
            pairs = value.items() if isinstance(value, dict) else (("item", v) for v in value)
            body = "".join(starmap(tag, pairs))
        return f"]<]minimax[>[<{name}{attributes}>{body}]<]minimax[>[</{name}>"

    each = (tag("invoke", arguments, f' name="{name}"') + "\n" for name, arguments in calls)
    return tag("tool_call", "\n" + "".join(each))


def _gemma4(calls):
    def written(value):
        if isinstance(value, dict):
            return "{" + ",".join(f"{key}:{written(v)}" for key, v in value.items()) + "}"
        if isinstance(value, list):
            return f"[{','.join(map(written, value))}]"
        return f'<|"|>{value}<|"|>' if isinstance(value, str) else json.dumps(value)

    return "".join(f"<|tool_call>call:{name}{written(a)}<tool_call|>" for name, a in calls)


def _mistral(calls):
    return "".join(f"[TOOL_CALLS]{name}[ARGS]{_value(arguments)}" for name, arguments in calls)


_qwen_xml = _keyed(
    "<tool_call>\n<function={}>\n{}</function>\n</tool_call>", "<parameter={}>\n{}\n</parameter>\n"
)

# From [(name, arguments), ...] to the text of the calls.
WRITERS = {
    "kimi_k2": _kimi,
    "kimi_k2_instruct": _kimi,
    "qwen3": _qwen,
    "qwen3_thinking": _qwen,
    "qwen_instruct": _qwen,
    "qwen3_5": _qwen_xml,
    "qwen3_coder": _qwen_xml,
    "deepseek_r1": _deepseek("function<｜tool▁sep｜>{}\n```json\n{}\n```", "\n"),
    "deepseek_v3_1": _deepseek("{}<｜tool▁sep｜>{}", ""),
    "glm4_5": _keyed(
        "<tool_call>{}\n{}</tool_call>", "<arg_key>{}</arg_key>\n<arg_value>{}</arg_value>\n"
    ),
    "glm4_7": _keyed(
        "<tool_call>{}{}</tool_call>", "<arg_key>{}</arg_key><arg_value>{}</arg_value>", between=""
    ),
    "minimax_m2": _keyed(
        '<invoke name="{}">\n{}</invoke>',
        '<parameter name="{}">{}</parameter>\n',
        around="<minimax:tool_call>\n{}\n</minimax:tool_call>",
    ),
    "kimi_k3": _kimi_k3,
    "deepseek_v3_2": _dsml("function_calls"),
    "deepseek_v4": _dsml("tool_calls"),
    "deepseek_v4_1": _dsml("calls", " "),
    "minimax_m3": _minimax_m3,
    "gemma4": _gemma4,
    "nemotron_3": _qwen_xml,
    "mistral": _mistral,
    "mistral_thinking": _mistral,
}

TOOLS = [
    tool("get_weather", city="string", days="integer", metric="boolean"),
    tool("run_code", code="string", zip="string", env="object", tags="array", ratio="number"),
    tool("ping"),
]
# MiniMax-M3 writes no types, so only the schema tells what is nested.
_NUMBERS = {"type": "array", "items": {"type": ["integer", "null"]}}
TOOLS[1]["function"]["parameters"]["properties"]["env"]["properties"] = {
    "deep": {"type": "object", "properties": {"er": _NUMBERS}}
}
WEATHER = ("get_weather", {"city": "São Paulo", "days": 3, "metric": True})
CODE = (
    "run_code",
    {
        "code": 'if a < b:\n    print("{}")',
        "zip": "10001",
        "env": {"deep": {"er": [1, None]}},
        "tags": ["x", "y"],
        "ratio": 0.5,
    },
)
CALLS = {"one": [WEATHER], "parallel": [WEATHER, CODE, WEATHER], "no arguments": [("ping", {})]}


def calls_in(view):
    return [(call.name, json.loads(call.arguments)) for call in view.tool_calls]
