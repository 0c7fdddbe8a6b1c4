"""How each maker's models write thoughts and tool calls: the parts that the table's rows share."""

import re
from typing import Any

from draftset.families.arguments import GEMMA_QUOTE, MINIMAX_PREFIX


def short_of(opener: str) -> str:
    """Any text that does not run into the next opener. With a bare `.*?`, a reply that loops on
    the opener would take quadratic time."""
    return rf"(?:(?!{re.escape(opener)}).)*?"


THINKS: dict[str, Any] = {"think_open": "<think>", "think_close": "</think>"}
SPACED = "{open}\n{reasoning}\n{close}\n\n"
KIMI: dict[str, Any] = {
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
    rf"<\|tool_call_argument_begin\|>(?P<arguments>{short_of('<|tool_call_begin|>')})"
    r"<\|tool_call_end\|>",
    "tool_call_id": "functions.{name}:{index}",
    "instant_sampling": {"temperature": 0.6, "top_p": 0.95},
}
QWEN: dict[str, Any] = {
    "tool_call_parser": "qwen",
    "vllm_tool_parser": "hermes",
    "stop_tokens": ["<|im_end|>", "<|endoftext|>"],
    "tool_markers": ["<tool_call>", "</tool_call>"],
    "tool_call_pattern": r'<tool_call>\s*\{\s*"name"\s*:\s*"(?P<name>[^"<]+)"\s*,'
    rf'\s*"arguments"\s*:(?P<arguments>{short_of("<tool_call>")})\}}\s*</tool_call>',
    "instant_sampling": {"temperature": 0.7, "top_p": 0.8, "top_k": 20},
}
QWEN_XML: dict[str, Any] = QWEN | {
    "tool_call_parser": "qwen3_coder",
    "vllm_tool_parser": "qwen3_coder",
    "tool_call_pattern": r"<tool_call>\s*<function=(?P<name>[^<>\n]+)>"
    rf"(?P<arguments>{short_of('<tool_call>')})</function>\s*</tool_call>",
    "argument_pattern": r"<parameter=(?P<key>[^<>\n]+)>"
    rf"\n?(?P<value>{short_of('<parameter=')})\n?</parameter>",
}
DEEPSEEK: dict[str, Any] = THINKS | {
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
GLM: dict[str, Any] = THINKS | {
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
    rf"(?P<arguments>{short_of('<tool_call>')})</tool_call>",
    "argument_pattern": r"<arg_key>(?P<key>[^<]+)</arg_key>\s*"
    rf"<arg_value>(?P<value>{short_of('<arg_key>')})</arg_value>",
    "thinking_sampling": {"temperature": 1.0, "top_p": 0.95},
    "instant_sampling": {"temperature": 1.0, "top_p": 0.95},
}
# A tag is several tokens: <|open|>call tool="ping" index="1"<|sep|><|close|>call<|sep|>
KIMI_K3: dict[str, Any] = {
    "think_open": "<|open|>think<|sep|>",
    "think_close": "<|close|>think<|sep|>",
    "answer_frame": [
        "<|open|>response<|sep|>",
        "<|close|>response<|sep|>",
        "<|close|>message<|sep|>",
    ],
    "stop_tokens": ["<|end_of_msg|>"],
    "tool_markers": [
        "<|open|>tools<|sep|>",
        "<|close|>tools<|sep|>",
        "<|open|>call",
        "<|open|>",
        "<|close|>",
        "<|sep|>",
    ],
    "tool_call_pattern": r'<\|open\|>call tool="(?P<name>[^"<]+)"(?: index="\d+")?<\|sep\|>'
    rf"(?P<arguments>{short_of('<|open|>call')})<\|close\|>call<\|sep\|>",
    "argument_pattern": r'<\|open\|>argument key="(?P<key>[^"<]+)" '
    r'type="(?:(?P<is_text>string)|\w+)"<\|sep\|>'
    rf"(?P<value>{short_of('<|open|>')})<\|close\|>argument<\|sep\|>",
}
MINIMAX_M3: dict[str, Any] = {
    "think_open": "<mm:think>",
    "think_close": "</mm:think>",
    "stop_tokens": ["[e~["],
    "tool_markers": [
        MINIMAX_PREFIX + tag for tag in ("<tool_call>", "</tool_call>", "<invoke", "")
    ],
    "tool_call_pattern": rf'{re.escape(MINIMAX_PREFIX)}<invoke name="(?P<name>[^"<]+)">'
    rf"(?P<arguments>{short_of(MINIMAX_PREFIX + '<invoke')}){re.escape(MINIMAX_PREFIX)}</invoke>",
    "argument_notation": "minimax",
}
GEMMA_4: dict[str, Any] = {
    "think_open": "<|channel>thought",
    "think_close": "<channel|>",
    "thought_format": "{open}\n{reasoning}\n{close}",
    "stop_tokens": ["<turn|>", "<|tool_response>"],
    # With the last, a channel of any other name is a leak too.
    "tool_markers": ["<|tool_call>", "<tool_call|>", GEMMA_QUOTE, "<|channel>"],
    "tool_call_pattern": r"<\|tool_call>call:(?P<name>[^\s{<]+)"
    rf"\{{(?P<arguments>{short_of('<|tool_call>')})\}}<tool_call\|>",
    "argument_notation": "gemma",
}
MISTRAL: dict[str, Any] = {
    "think_open": "[THINK]",
    "think_close": "[/THINK]",
    "stop_tokens": ["</s>"],
    "tool_markers": ["[TOOL_CALLS]", "[ARGS]"],
    "tool_call_pattern": r"\[TOOL_CALLS\](?P<name>[^\s\[]+)\[ARGS\]"
    r"(?P<arguments>(?:(?!\[TOOL_CALLS\]|\[ARGS\]).)*+)",
}


def dsml(calls: str, space: str = "") -> dict[str, Any]:
    """DeepSeek's markup from V3.2 on. Its versions differ in the names of the tags."""
    calls, invoke, parameter = (f"｜DSML｜{space}{tag}" for tag in (calls, "invoke", "parameter"))
    return THINKS | {
        "thinking_switch": "thinking",
        "stop_tokens": DEEPSEEK["stop_tokens"],
        "tool_markers": [f"<{calls}>", f"</{calls}>", f"<{invoke}", "｜DSML｜"],
        "tool_call_pattern": rf'<{invoke} name="(?P<name>[^"<]+)"'
        rf"(?: ?/>|>(?P<arguments>{short_of(f'<{invoke}')})</{invoke}>)",
        "argument_pattern": rf'<{parameter} name="(?P<key>[^"<]+)" '
        r'string="(?:(?P<is_text>true)|false)">'
        rf"(?P<value>{short_of(f'<{parameter}')})</{parameter}>",
    }
