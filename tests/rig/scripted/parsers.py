"""What SGLang's kimi_k2 parsers make of raw text. `old` is 0.5.9, with its known faults."""

import re

SECTION = "<|tool_calls_section_begin|>"
_CALL = (
    r"<\|tool_call_begin\|>\s*functions\.({name}+):(\d+)\s*<\|tool_call_argument_begin\|>"
    r"\s*(\{{.*?\}})\s*<\|tool_call_end\|>"
)
CALL = re.compile(_CALL.format(name=r"[\w.\-]"), re.DOTALL)
BEGUN_CALL = re.compile(r"<\|tool_call_begin\|>\s*functions\.([\w.\-]+):(\d+)")
OLD_CALL = re.compile(_CALL.format(name=r"[\w.]"), re.DOTALL)


def split_reasoning(text, thinking, old):
    """(reasoning, the rest)"""
    if not thinking and "<think>" not in text:
        return "", text
    reasoning, closed, rest = text.removeprefix("<think>").partition("</think>")
    if old:
        return reasoning.lstrip() if closed else reasoning.strip(), rest.strip()
    if not closed:
        reasoning, section, calls = reasoning.partition(SECTION)
        return reasoning, section + calls
    return reasoning, rest


def cut_calls(text, whole):
    """What vLLM makes of the calls that were begun after the `whole` ones: it invents arguments."""
    return [(name, int(index), "{}") for name, index in BEGUN_CALL.findall(text)[whole:]]


def split_calls(text, old):
    """(the text before the calls, [(name, index, arguments)])"""
    if SECTION not in text:
        return text, []
    found = (OLD_CALL if old else CALL).findall(text)
    if old and not found:
        return text, []
    calls = [(name, int(index), arguments) for name, index, arguments in found]
    return text.partition(SECTION)[0], calls
