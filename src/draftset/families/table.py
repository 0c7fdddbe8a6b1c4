"""The built-in families, and which one a model belongs to.

A family's sampling is part of every stored key, so a row's figures can never change.
"""

import re
from typing import Any, NamedTuple

from draftset.errors import InputError
from draftset.families.family import Family
from draftset.families.formats import (
    DEEPSEEK,
    GEMMA_4,
    GLM,
    KIMI,
    KIMI_K3,
    MINIMAX_M3,
    MISTRAL,
    QWEN,
    QWEN_XML,
    SPACED,
    THINKS,
    dsml,
    short_of,
)


class Quirks(NamedTuple):
    """What a family does that no recipe has to say."""

    uncounted_tokens: int = 0  # they open the reply, and SGLang's count of a prompt leaves them out
    chat_cuts_after_calls: bool = False  # SGLang's chat stops before the token that ends the turn
    between_messages: tuple[str, ...] = ()  # sampled where one reply is several messages


class _Row(NamedTuple):
    family: Family
    in_template: tuple[str, ...]  # all of these occur in the chat template
    in_name: str  # for a server whose template is out of reach
    model_types: tuple[str, ...] = ()  # in config.json, for a model that may have no template
    quirks: Quirks | None = None


def _parsers(reasoning: str, tools: str, *, vllm: str) -> dict[str, Any]:
    """SGLang's two, and the one name that vLLM has for both."""
    return {
        "reasoning_parser": reasoning,
        "tool_call_parser": tools,
        "vllm_reasoning_parser": vllm,
        "vllm_tool_parser": vllm,
    }


def _sampling(**values: float) -> dict[str, Any]:
    return {"thinking_sampling": values, "instant_sampling": values}


_MISTRAL = (
    MISTRAL
    | _parsers("mistral", "mistral", vllm="mistral")
    | _sampling(temperature=0.7, top_p=0.95)
)

# The first row that matches wins, so the more particular comes first.
_ROWS = [
    _Row(
        Family(
            name="kimi_k3",
            thinking_switch="thinking",
            **_parsers("kimi_k3", "kimi_k3", vllm="kimi_k3"),
            **_sampling(temperature=1.0, top_p=0.95),
            **KIMI_K3,
        ),
        ("<|open|>", "<|sep|>", "<|end_of_msg|>"),
        r"kimi-?k3",
        ("kimi_k3", "kimi_k31"),
        Quirks(uncounted_tokens=3, chat_cuts_after_calls=True),
    ),
    _Row(
        Family(
            name="kimi_k2",
            thinking_switch="thinking",
            reasoning_parser="kimi_k2",
            vllm_reasoning_parser="kimi_k2",
            thinking_sampling={"temperature": 1.0, "top_p": 0.95},
            **THINKS | KIMI,
        ),
        ("<|im_middle|>", "<|tool_calls_section_begin|>", "<think>"),
        r"kimi(?!.*instruct)",
    ),
    _Row(
        Family(name="kimi_k2_instruct", **KIMI),
        ("<|im_middle|>", "<|tool_calls_section_begin|>"),
        r"kimi",
    ),
    _Row(
        Family(
            name="qwen3_5",
            thinking_switch="enable_thinking",
            thought_format=SPACED,
            reasoning_parser="qwen3",
            vllm_reasoning_parser="qwen3",
            thinking_sampling={
                "temperature": 1.0,
                "top_p": 0.95,
                "top_k": 20,
                "presence_penalty": 1.5,
            },
            **THINKS | QWEN_XML,
        ),
        # Nemotron and others borrow this format, but not this sampling. They have no vision.
        ("<|im_start|>", "<function=", "<think>", "<|vision_start|>"),
        r"qwen3\.[5-9]",
    ),
    _Row(
        Family(
            name="qwen3",
            thinking_switch="enable_thinking",
            thought_format=SPACED,
            reasoning_parser="qwen3",
            vllm_reasoning_parser="qwen3",
            thinking_sampling={"temperature": 0.6, "top_p": 0.95, "top_k": 20},
            **THINKS | QWEN,
        ),
        ("<|im_start|>", "<function-name>", "<think>", "enable_thinking"),
        r"(?<!distill-)(?<!0528-)qwen3(?!.*(instruct|coder|thinking))",
    ),
    _Row(
        Family(
            name="qwen3_thinking",
            thought_format=SPACED,
            reasoning_parser="qwen3-thinking",
            vllm_reasoning_parser="qwen3",
            thinking_sampling={"temperature": 0.6, "top_p": 0.95, "top_k": 20},
            **THINKS | QWEN,
        ),
        ("<function-name>", r"<|im_start|>assistant\n<think>"),
        r"qwen3.*thinking|qwq",
    ),
    _Row(
        Family(
            name="nemotron_3",
            thinking_switch="enable_thinking",
            thought_format="{open}\n{reasoning}\n{close}\n",
            reasoning_parser="nemotron_3",
            vllm_reasoning_parser="nemotron_v3",
            **THINKS | QWEN_XML | _sampling(temperature=1.0),
        ),
        ("<|im_start|>", "<function=", "<think>", "truncate_history_thinking"),
        r"nemotron-3(\.\d)?-(nano|super|ultra|lightning)",
    ),
    _Row(
        Family(name="qwen3_coder", **QWEN_XML),
        ("<|im_start|>", "<tool_call>", "<function="),
        r"qwen3-coder",
    ),
    _Row(
        Family(name="qwen_instruct", **QWEN),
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
            rf"(?P<arguments>{short_of('<｜tool▁call▁begin｜>')})<｜tool▁call▁end｜>",
            **DEEPSEEK,
        ),
        ("<｜Assistant｜>", "<｜tool▁sep｜>", "thinking is defined"),
        r"deepseek-v3\.1",
    ),
    _Row(
        Family(
            name="deepseek_r1",
            thought_format=SPACED,
            reasoning_parser="deepseek-r1",
            vllm_reasoning_parser="deepseek_r1",
            tool_call_parser="deepseekv3",
            vllm_tool_parser="deepseek_v3",
            tool_call_pattern=r"<｜tool▁call▁begin｜>function<｜tool▁sep｜>(?P<name>[^\n<]+)\n"
            rf"```json\n(?P<arguments>{short_of('<｜tool▁call▁begin｜>')})\n```<｜tool▁call▁end｜>",
            **DEEPSEEK,
        ),
        ("<｜Assistant｜>", "<｜tool▁sep｜>", "</think>"),
        r"deepseek-r1",
    ),
    _Row(
        Family(
            name="deepseek_v3_2",
            reasoning_parser="deepseek-v3",
            tool_call_parser="deepseekv32",
            vllm_reasoning_parser="deepseek_v3",
            vllm_tool_parser="deepseek_v32",
            **_sampling(temperature=1.0, top_p=0.95),
            **dsml("function_calls"),
        ),
        ("｜DSML｜", "function_calls>"),
        r"deepseek-v3\.2(?!-exp)",
        ("deepseek_v32",),
    ),
    _Row(
        Family(
            name="deepseek_v4",
            **_parsers("deepseek-v4", "deepseekv4", vllm="deepseek_v4"),
            **_sampling(temperature=1.0),
            **dsml("tool_calls"),
        ),
        ("｜DSML｜", "tool_calls>"),
        r"deepseek-v4(?!\.)",
        ("deepseek_v4",),
    ),
    _Row(
        Family(
            name="deepseek_v4_1",
            **_parsers("deepseek-v41", "deepseekv41", vllm="deepseek_v41"),
            **_sampling(temperature=1.0),
            **dsml("calls", space=" "),
        ),
        ("｜DSML｜", " calls>"),
        r"deepseek-v4\.1",
        ("deepseek_v41", "deepseek_v41_text"),
    ),
    _Row(
        Family(name="glm4_7", tool_call_parser="glm47", vllm_tool_parser="glm47", **GLM),
        ("[gMASK]", "<arg_key>", "clear_thinking"),
        r"glm-(4\.7|5)",
    ),
    _Row(
        Family(name="glm4_5", tool_call_parser="glm", vllm_tool_parser="glm45", **GLM),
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
            thought_format=SPACED,
            stop_tokens=["[e~["],
            tool_markers=["<minimax:tool_call>", "</minimax:tool_call>", "</invoke>"],
            tool_call_pattern=r'<invoke name="(?P<name>[^"]+)">'
            rf"(?P<arguments>{short_of('<invoke name=')})</invoke>",
            argument_pattern=r'<parameter name="(?P<key>[^"]+)">'
            rf"(?P<value>{short_of('<parameter name=')})</parameter>",
            thinking_sampling={"temperature": 1.0, "top_p": 0.95, "top_k": 40},
            **THINKS,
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
        quirks=Quirks(between_messages=("<|end|>", "<|start|>assistant")),
    ),
    _Row(
        Family(
            name="minimax_m3",
            thinking_switch="thinking_mode",
            switch_values=["enabled", "disabled"],
            **_parsers("minimax-m3", "minimax-m3", vllm="minimax_m3"),
            **_sampling(temperature=1.0, top_p=0.95),
            **MINIMAX_M3,
        ),
        ("<mm:think>", "]<]minimax[>["),
        r"minimax-m3",
    ),
    _Row(
        Family(
            name="gemma4",
            thinking_switch="enable_thinking",
            **_parsers("gemma4", "gemma4", vllm="gemma4"),
            **_sampling(temperature=1.0, top_p=0.95, top_k=64),
            **GEMMA_4,
        ),
        ("<|turn>", "<|channel>", "<|tool_call>"),
        r"gemma-?4(?![\db])",
    ),
    _Row(
        Family(
            name="mistral",
            thinking_switch="reasoning_effort",
            switch_values=["high", "none"],
            **_MISTRAL,
        ),
        ("[THINK]", "[ARGS]", "reasoning_effort", "'none'"),
        r"mistral-(small-4|medium-3\.5)",
    ),
    _Row(
        Family(name="mistral_thinking", **_MISTRAL),
        ("[THINK]", "[ARGS]"),
        # The first Magistral, 2506, has no [THINK].
        r"magistral(?!.*2506)|ministral.*reasoning|mistral-large-4",
    ),
]

PLAIN = Family(name="plain", instant_sampling={"temperature": 0.7, "top_p": 0.95})
FAMILIES = {row.family.name: row.family for row in _ROWS} | {PLAIN.name: PLAIN}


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


def quirks_of(family: Family) -> Quirks:
    """A recipe's own family has those of the row whose parser it borrows."""
    for row in _ROWS:
        if row.quirks and (
            family.reasoning_parser == row.family.reasoning_parser
            or family.tool_call_parser == row.family.tool_call_parser
        ):
            return row.quirks
    return Quirks()


def prompt_lengths(family: Family, counted: int) -> tuple[int, ...]:
    """What a reply's count of prompt tokens may stand for."""
    uncounted = quirks_of(family).uncounted_tokens
    return (counted, counted + uncounted) if uncounted else (counted,)


def family_without_template(model_name: str, model_type: str | None) -> Family | None:
    """The family of a model that only its server can render. A base model has none."""
    if re.search(r"(?i)[-_]base(?![a-z])", model_name):
        return None
    by_type = (row.family for row in _ROWS if model_type in row.model_types)
    return next(by_type, None) or family_of_name(model_name)
