"""The built-in families, and which one a model belongs to.

A family's sampling is part of every stored key, so a row's figures can never change.
"""

import re
from typing import Any, NamedTuple

from draftset.errors import InputError
from draftset.families.family import Family


class _Row(NamedTuple):
    family: Family
    in_template: tuple[str, ...]  # all of these occur in the chat template
    in_name: str  # for a server whose template is out of reach


def _short_of(opener: str) -> str:
    """Any text that does not run into the next opener. With a bare `.*?`, a reply that loops on
    the opener would take quadratic time."""
    return rf"(?:(?!{re.escape(opener)}).)*?"


_THINKS: dict[str, Any] = {"think_open": "<think>", "think_close": "</think>"}
_SPACED = "{open}\n{reasoning}\n{close}\n\n"
_KIMI: dict[str, Any] = {
    "tool_call_parser": "kimi_k2",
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
    "stop_tokens": ["<|im_end|>", "<|endoftext|>"],
    "tool_markers": ["<tool_call>", "</tool_call>"],
    "tool_call_pattern": r'<tool_call>\s*\{\s*"name"\s*:\s*"(?P<name>[^"<]+)"\s*,'
    rf'\s*"arguments"\s*:(?P<arguments>{_short_of("<tool_call>")})\}}\s*</tool_call>',
    "instant_sampling": {"temperature": 0.7, "top_p": 0.8, "top_k": 20},
}
_QWEN_XML: dict[str, Any] = _QWEN | {
    "tool_call_parser": "qwen3_coder",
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

# The first row that matches wins, so the more particular comes first.
_ROWS = [
    _Row(
        Family(
            name="kimi_k2",
            thinking_switch="thinking",
            reasoning_parser="kimi_k2",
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
            tool_call_parser="deepseekv31",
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
            tool_call_parser="deepseekv3",
            tool_call_pattern=r"<｜tool▁call▁begin｜>function<｜tool▁sep｜>(?P<name>[^\n<]+)\n"
            rf"```json\n(?P<arguments>{_short_of('<｜tool▁call▁begin｜>')})\n```<｜tool▁call▁end｜>",
            **_DEEPSEEK,
        ),
        ("<｜Assistant｜>", "<｜tool▁sep｜>", "</think>"),
        r"deepseek-r1",
    ),
    _Row(
        Family(name="glm4_7", tool_call_parser="glm47", **_GLM),
        ("[gMASK]", "<arg_key>", "clear_thinking"),
        r"glm-(4\.7|5)",
    ),
    _Row(
        Family(name="glm4_5", tool_call_parser="glm", **_GLM),
        ("[gMASK]", "<arg_key>"),
        r"glm-4\.[56]",
    ),
    _Row(
        Family(
            name="minimax_m2",
            # The maker's `minimax-append-think` leaves the reasoning in the content.
            reasoning_parser="minimax",
            tool_call_parser="minimax-m2",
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
            tool_call_parser="gpt-oss",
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
        if all(sign in template for sign in row.in_template):
            return None if seems_to_reason and not row.family.reasons else row.family
    return None if seems_to_reason or re.search(r"(?i)think|reasoning", template) else PLAIN


def family_of_name(model_name: str) -> Family | None:
    matches = (row.family for row in _ROWS if re.search(row.in_name, model_name, re.IGNORECASE))
    return next(matches, None)
