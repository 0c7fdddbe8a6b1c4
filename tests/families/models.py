"""Throw-away models around real chat templates, and a reply as each family writes it."""

import json
import re
import shutil

from tests.rig import TINY_KIMI, needs

CONTROL_TOKEN = re.compile(r"<\|\w+\|>|<｜[^｜]+｜>|</?(?:think|tool_call)>")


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
}

TOOLS = [
    tool("get_weather", city="string", days="integer", metric="boolean"),
    tool("run_code", code="string", zip="string", env="object", tags="array", ratio="number"),
    tool("ping"),
]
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
