"""The built-in families, and which one a model belongs to.

A family's sampling is part of every stored key, so a row's figures can never change.
"""

import re
from typing import Any, NamedTuple

from draftset.errors import InputError
from draftset.families.family import Family


class _Row(NamedTuple):
    family: Family
    in_template: tuple[str, ...]  # all of these occur in the chat template; none if it has none
    in_name: str  # for a server whose template is out of reach
    model_types: tuple[str, ...] = ()  # in config.json, for a model that may have no template


def _short_of(opener: str) -> str:
    """Any text that does not run into the next opener. With a bare `.*?`, a reply that loops on
    the opener would take quadratic time."""
    return rf"(?:(?!{re.escape(opener)}).)*?"


_THINKS: dict[str, Any] = {"think_open": "<think>", "think_close": "</think>"}
_SPACED = "{open}\n{reasoning}\n{close}\n\n"
_KIMI: dict[str, Any] = {
    "tool_call_parser": "kimi_k2",
    "vllm_tool_parser": "kimi_k2",
    "stop_tokens": ["<|im_end|>"],
    "tool_markers": [
        "<|tool_calls_section_begin|>",
        "<|tool_calls_section_end|>",
        "<|tool_call_begin|>",
        "<|tool_call_argument_begin|>",
        "<|tool_call_end|>",
    ],
    "tool_call_pattern": r"<\|tool_call_begin\|>\s*(?:functions\.)?(?P<name>[^\s<]+):\d+\s*"
    rf"<\|tool_call_argument_begin\|>(?P<arguments>{_short_of('<|tool_call_begin|>')})"
    r"<\|tool_call_end\|>",
    "tool_call_id": "functions.{name}:{index}",
    "instant_sampling": {"temperature": 0.6, "top_p": 0.95},
}
_QWEN: dict[str, Any] = {
    "tool_call_parser": "qwen",
    "vllm_tool_parser": "hermes",
    "stop_tokens": ["<|im_end|>", "<|endoftext|>"],
    "tool_markers": ["<tool_call>", "</tool_call>"],
    "tool_call_pattern": r'<tool_call>\s*\{\s*"name"\s*:\s*"(?P<name>[^"<]+)"\s*,'
    rf'\s*"arguments"\s*:(?P<arguments>{_short_of("<tool_call>")})\}}\s*</tool_call>',
    "instant_sampling": {"temperature": 0.7, "top_p": 0.8, "top_k": 20},
}
_QWEN_XML: dict[str, Any] = _QWEN | {
    "tool_call_parser": "qwen3_coder",
    "vllm_tool_parser": "qwen3_coder",
    "tool_call_pattern": r"<tool_call>\s*<function=(?P<name>[^<>\n]+)>"
    rf"(?P<arguments>{_short_of('<tool_call>')})</function>\s*</tool_call>",
    "argument_pattern": r"<parameter=(?P<key>[^<>\n]+)>"
    rf"\n?(?P<value>{_short_of('<parameter=')})\n?</parameter>",
}
_DEEPSEEK: dict[str, Any] = _THINKS | {
    "stop_tokens": ["<｜end▁of▁sentence｜>"],
    "tool_markers": [
        "<｜tool▁calls▁begin｜>",
        "<｜tool▁calls▁end｜>",
        "<｜tool▁call▁begin｜>",
        "<｜tool▁sep｜>",
        "<｜tool▁call▁end｜>",
    ],
    "thinking_sampling": {"temperature": 0.6, "top_p": 0.95},
    "instant_sampling": {"temperature": 0.6, "top_p": 0.95},
}
_GLM: dict[str, Any] = _THINKS | {
    "thinking_switch": "enable_thinking",
    "reasoning_parser": "glm45",
    "vllm_reasoning_parser": "glm45",
    "stop_tokens": ["<|user|>", "<|observation|>", "<|endoftext|>"],
    "tool_markers": [
        "<tool_call>",
        "</tool_call>",
        "<arg_key>",
        "</arg_key>",
        "<arg_value>",
        "</arg_value>",
    ],
    "tool_call_pattern": r"<tool_call>\s*(?P<name>[^\s<]++)"
    rf"(?P<arguments>{_short_of('<tool_call>')})</tool_call>",
    "argument_pattern": r"<arg_key>(?P<key>[^<]+)</arg_key>\s*"
    rf"<arg_value>(?P<value>{_short_of('<arg_key>')})</arg_value>",
    "thinking_sampling": {"temperature": 1.0, "top_p": 0.95},
    "instant_sampling": {"temperature": 1.0, "top_p": 0.95},
}


def _dsml(calls: str, space: str = "") -> dict[str, Any]:
    """DeepSeek's markup from V3.2 on. Its versions differ in the names of the tags."""
    calls, invoke, parameter = (f"｜DSML｜{space}{tag}" for tag in (calls, "invoke", "parameter"))
    return _THINKS | {
        "thinking_switch": "thinking",
        "stop_tokens": _DEEPSEEK["stop_tokens"],
        "tool_markers": [f"<{calls}>", f"</{calls}>", f"<{invoke}", f"</{invoke}>", "｜DSML｜"],
        "tool_call_pattern": rf'<{invoke} name="(?P<name>[^"<]+)">'
        rf"(?P<arguments>{_short_of(f'<{invoke}')})</{invoke}>",
        "argument_pattern": rf'<{parameter} name="(?P<key>[^"<]+)" string="(?:true|false)">'
        rf"(?P<value>{_short_of(f'<{parameter}')})</{parameter}>",
        "thinking_sampling": {"temperature": 1.0},
        "instant_sampling": {"temperature": 1.0},
    }


# The first row that matches wins, so the more particular comes first.
_ROWS = [
    _Row(
        Family(
            name="kimi_k3",
            think_open="<|open|>think<|sep|>",
            think_close="<|close|>think<|sep|>",
            thinking_switch="thinking",
            reasoning_parser="kimi_k3",
            tool_call_parser="kimi_k3",
            vllm_reasoning_parser="kimi_k3",
            vllm_tool_parser="kimi_k3",
            stop_tokens=["<|end_of_msg|>"],
            thinking_sampling={"temperature": 1.0, "top_p": 0.95},
            instant_sampling={"temperature": 1.0, "top_p": 0.95},
        ),
        (),
        r"kimi-?k3",
        ("kimi_k3", "kimi_k31"),
    ),
    _Row(
        Family(
            name="deepseek_v4_1",
            reasoning_parser="deepseek-v41",
            tool_call_parser="deepseekv41",
            vllm_reasoning_parser="deepseek_v41",
            vllm_tool_parser="deepseek_v41",
            **_dsml("calls", space=" "),
        ),
        (),
        r"deepseek-v4\.1",
        ("deepseek_v41", "deepseek_v41_text"),
    ),
    _Row(
        Family(
            name="deepseek_v4",
            reasoning_parser="deepseek-v4",
            tool_call_parser="deepseekv4",
            vllm_reasoning_parser="deepseek_v4",
            vllm_tool_parser="deepseek_v4",
            **_dsml("tool_calls"),
        ),
        (),
        r"deepseek-v4(?!\.)",
        ("deepseek_v4",),
    ),
    _Row(
        Family(
            name="kimi_k2",
            thinking_switch="thinking",
            reasoning_parser="kimi_k2",
            vllm_reasoning_parser="kimi_k2",
            thinking_sampling={"temperature": 1.0, "top_p": 0.95},
            **_THINKS | _KIMI,
        ),
        ("<|im_middle|>", "<|tool_calls_section_begin|>", "<think>"),
        r"kimi(?!.*instruct)",
    ),
    _Row(
        Family(name="kimi_k2_instruct", **_KIMI),
        ("<|im_middle|>", "<|tool_calls_section_begin|>"),
        r"kimi",
    ),
    _Row(
        Family(
            name="qwen3_5",
            thinking_switch="enable_thinking",
            thought_format=_SPACED,
            reasoning_parser="qwen3",
            vllm_reasoning_parser="qwen3",
            thinking_sampling={
                "temperature": 1.0,
                "top_p": 0.95,
                "top_k": 20,
                "presence_penalty": 1.5,
            },
            **_THINKS | _QWEN_XML,
        ),
        # Nemotron and others borrow this format, but not this sampling. They have no vision.
        ("<|im_start|>", "<function=", "<think>", "<|vision_start|>"),
        r"qwen3\.[5-9]",
    ),
    _Row(
        Family(
            name="qwen3",
            thinking_switch="enable_thinking",
            thought_format=_SPACED,
            reasoning_parser="qwen3",
            vllm_reasoning_parser="qwen3",
            thinking_sampling={"temperature": 0.6, "top_p": 0.95, "top_k": 20},
            **_THINKS | _QWEN,
        ),
        ("<|im_start|>", "<function-name>", "<think>", "enable_thinking"),
        r"(?<!distill-)(?<!0528-)qwen3(?!.*(instruct|coder|thinking))",
    ),
    _Row(
        Family(
            name="qwen3_thinking",
            thought_format=_SPACED,
            reasoning_parser="qwen3-thinking",
            vllm_reasoning_parser="qwen3",
            thinking_sampling={"temperature": 0.6, "top_p": 0.95, "top_k": 20},
            **_THINKS | _QWEN,
        ),
        ("<function-name>", r"<|im_start|>assistant\n<think>"),
        r"qwen3.*thinking|qwq",
    ),
    _Row(
        Family(name="qwen3_coder", **_QWEN_XML),
        ("<|im_start|>", "<tool_call>", "<function="),
        r"qwen3-coder",
    ),
    _Row(
        Family(name="qwen_instruct", **_QWEN),
        ("<|im_start|>", "<tool_call>", "<function-name>"),
        r"qwen.*instruct",
    ),
    _Row(
        Family(
            name="deepseek_v3_1",
            thinking_switch="thinking",
            reasoning_parser="deepseek-v3",
            vllm_reasoning_parser="deepseek_v3",
            tool_call_parser="deepseekv31",
            vllm_tool_parser="deepseek_v31",
            tool_call_pattern=r"<｜tool▁call▁begin｜>(?P<name>[^<]+)<｜tool▁sep｜>"
            rf"(?P<arguments>{_short_of('<｜tool▁call▁begin｜>')})<｜tool▁call▁end｜>",
            **_DEEPSEEK,
        ),
        ("<｜Assistant｜>", "<｜tool▁sep｜>", "thinking is defined"),
        r"deepseek-v3\.1",
    ),
    _Row(
        Family(
            name="deepseek_r1",
            thought_format=_SPACED,
            reasoning_parser="deepseek-r1",
            vllm_reasoning_parser="deepseek_r1",
            tool_call_parser="deepseekv3",
            vllm_tool_parser="deepseek_v3",
            tool_call_pattern=r"<｜tool▁call▁begin｜>function<｜tool▁sep｜>(?P<name>[^\n<]+)\n"
            rf"```json\n(?P<arguments>{_short_of('<｜tool▁call▁begin｜>')})\n```<｜tool▁call▁end｜>",
            **_DEEPSEEK,
        ),
        ("<｜Assistant｜>", "<｜tool▁sep｜>", "</think>"),
        r"deepseek-r1",
    ),
    _Row(
        Family(name="glm4_7", tool_call_parser="glm47", vllm_tool_parser="glm47", **_GLM),
        ("[gMASK]", "<arg_key>", "clear_thinking"),
        r"glm-(4\.7|5)",
    ),
    _Row(
        Family(name="glm4_5", tool_call_parser="glm", vllm_tool_parser="glm45", **_GLM),
        ("[gMASK]", "<arg_key>"),
        r"glm-4\.[56]",
    ),
    _Row(
        Family(
            name="minimax_m2",
            # The maker's `minimax-append-think` leaves the reasoning in the content.
            reasoning_parser="minimax",
            vllm_reasoning_parser="minimax_m2",
            tool_call_parser="minimax-m2",
            vllm_tool_parser="minimax_m2",
            thought_format=_SPACED,
            stop_tokens=["[e~["],
            tool_markers=["<minimax:tool_call>", "</minimax:tool_call>", "</invoke>"],
            tool_call_pattern=r'<invoke name="(?P<name>[^"]+)">'
            rf"(?P<arguments>{_short_of('<invoke name=')})</invoke>",
            argument_pattern=r'<parameter name="(?P<key>[^"]+)">'
            rf"(?P<value>{_short_of('<parameter name=')})</parameter>",
            thinking_sampling={"temperature": 1.0, "top_p": 0.95, "top_k": 40},
            **_THINKS,
        ),
        ("<minimax:tool_call>",),
        r"minimax-m2",
    ),
    _Row(
        Family(
            name="gpt_oss",
            reasoning_parser="gpt-oss",
            vllm_reasoning_parser="openai_gptoss",
            tool_call_parser="gpt-oss",
            vllm_tool_parser="openai",
            stop_tokens=["<|return|>", "<|call|>"],
            tool_markers=["<|channel|>", "<|message|>", "<|constrain|>"],
            chat_only=True,
            thinking_sampling={"temperature": 1.0},
        ),
        ("<|channel|>", "<|message|>"),
        r"gpt-oss",
    ),
]

PLAIN = Family(name="plain", instant_sampling={"temperature": 0.7, "top_p": 0.95})
FAMILIES = {row.family.name: row.family for row in _ROWS} | {PLAIN.name: PLAIN}

# By reasoning parser. One reply of gpt-oss is several messages, so it samples their frame too.
BETWEEN_MESSAGES = {"gpt-oss": ("<|end|>", "<|start|>assistant")}


def family_named(name: str) -> Family:
    if name not in FAMILIES:
        raise InputError(f"There is no family {name!r}. The families are {', '.join(FAMILIES)}.")
    return FAMILIES[name]


def family_of_template(template: str, model_name: str = "") -> Family | None:
    """None for an unknown model that seems to reason: in a family that does not, nothing would
    gate its reasoning."""
    seems_to_reason = re.search(r"think|reason", model_name, re.IGNORECASE) or "think>" in template
    for row in _ROWS:
        if row.in_template and all(sign in template for sign in row.in_template):
            return None if seems_to_reason and not row.family.reasons else row.family
    return None if seems_to_reason or re.search(r"(?i)think|reasoning", template) else PLAIN


def family_of_name(model_name: str) -> Family | None:
    matches = (row.family for row in _ROWS if re.search(row.in_name, model_name, re.IGNORECASE))
    return next(matches, None)


def family_without_template(model_name: str, model_type: str | None) -> Family | None:
    """The family of a model that only its server can render. A base model has none."""
    if re.search(r"(?i)[-_]base(?![a-z])", model_name):
        return None
    by_type = (row.family for row in _ROWS if model_type in row.model_types)
    return next(by_type, None) or family_of_name(model_name)
