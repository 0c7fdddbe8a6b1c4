"""A conversation that is written as one text, with a marker before each speaker's words.

### Human: Why?### Assistant: Because.
<s>[INST] Why? [/INST] Because. </s>
"""

import re
from typing import Any, TypeAlias

from draftset.prompts.aliases import ROLES
from draftset.prompts.skips import Skip, quoted

# Each speaker as it is written, and the words. Words before the first marker have no speaker.
_Turns: TypeAlias = list[tuple[str, str]]

_NAMES = "system|human|user|assistant|gpt|bot|model|ai"
# No question begins with one of these. Each has the speaker as its one group.
_MARKUP = "|".join(
    [
        rf"### ?({_NAMES}|instruction|response) ?:",
        rf"<\|im_start\|>({_NAMES})\n",
        rf"<\|start_header_id\|>({_NAMES})<\|end_header_id\|>",
        rf"<start_of_turn>({_NAMES})\n",
        rf"<[|\uff5c]({_NAMES}|prompter)[|\uff5c]>",
        r"<(human|bot)>:",
        r"\[(/?INST)\]",
    ]
)
_ENDS = r"</?s>|<bos>|<eos>|<end_of_turn>|<\|(?:im_end|eot_id|end|endoftext|begin_of_text)\|>"
_ENDS += r"|<\uff5c(?:begin|end)\u2581of\u2581sentence\uff5c>"  # DeepSeek's
_ROLES = ROLES | {"": "system", "instruction": "user", "inst": "user"}
_ROLES |= {"response": "assistant", "/inst": "assistant"}

_MARKED = re.compile(_MARKUP, re.IGNORECASE)
# These also stand in a question that quotes a chat.
_LABELLED = re.compile(r"(?im:^(system|human|user|assistant|bot|ai):)|\b(USER|ASSISTANT):")
_OPENING = re.compile(rf"(?:\s|{_ENDS})*+(?:{_MARKUP})|\n\nHuman:", re.IGNORECASE)
_END = re.compile(rf"(?:(?:{_ENDS})\s*)++")
_BETWEEN_NAMES = re.compile(r"[,/&]|and|or|vs\.?|versus|\.\.\.")  # "[INST] and [/INST] mean what?"
_LLAMA_SYSTEM = re.compile(r"<<SYS>>(.*?)<</SYS>>", re.DOTALL)
_QUESTION = re.compile(
    r"(?i)[\s#*]*+(?:q|question|problem|instruction|user|human|customer)\**[:\n]"
)
_ANSWERS = "(?i:answer|solution|response|assistant|agent)"
_ANSWER = re.compile(
    rf"\s\*{{0,2}}(?:A(?=:(?!.*\sB:))|{_ANSWERS})\*{{0,2}}:\*{{0,2}}|## {_ANSWERS}\n", re.DOTALL
)


def in_prompt(text: str) -> list[dict[str, Any]] | None:
    """Its messages, if it opens as only a transcript does."""
    turns = _turns(text) if _OPENING.match(text) else None
    return _messages(turns) if turns and not _is_one_prompt(turns) else None


def in_document(text: str) -> list[dict[str, Any]] | None:
    """A column named `text` is as often a whole training example as a question."""
    turns, answer = _turns(text), ""
    if turns and _is_one_prompt(turns):
        return None
    if turns and (turns[0][0] or turns[1][0] == "instruction"):
        return _messages(turns)
    if turns:
        answers = [words for speaker, words in turns if _ROLES[speaker] == "assistant"]
        answer = answers[-1] if len(turns) > 2 else ""
    elif _QUESTION.match(text) and len(pieces := _ANSWER.split(text)) > 1:
        answer = pieces[-1].strip()
    if answer:
        raise Skip(
            "unknown_shape",
            f"'text' seems to hold a recorded answer, {quoted(answer)}; "
            "if the model should see it, set `columns: {prompt: text}`",
        )
    return None


def _is_one_prompt(turns: _Turns) -> bool:
    """A question about the markers, or a task under headings whose response is left open."""
    is_open_task = turns[-1] == ("response", "") and [s for s, _ in turns[:-1] if s] == [
        "instruction"
    ]
    return is_open_task or bool(_BETWEEN_NAMES.fullmatch(turns[0][1]))


def _words(text: str) -> str:
    """Without the tokens around them. Among the words, `<s>` is HTML."""
    return _END.sub(
        lambda run: run[0] if run.start() and run.end() < len(text) else "", text
    ).strip()


def _turns(text: str) -> _Turns | None:
    for markers in _MARKED, _LABELLED:
        found = list(markers.finditer(text))
        speakers = [marker[marker.lastindex or 0].lower() for marker in found]
        roles = {_ROLES[speaker] for speaker in speakers}
        if "assistant" in speakers or roles >= {"user", "assistant"}:  # `AI:` may open a title
            starts = [0, *(marker.end() for marker in found)]
            ends = [*(marker.start() for marker in found), len(text)]
            words = [_words(text[a:b].strip()) for a, b in zip(starts, ends, strict=True)]
            turns = list(zip(["", *speakers], words, strict=True))
            return turns if words[0] else turns[1:]
    return None


def _messages(turns: _Turns) -> list[dict[str, Any]]:
    messages = []
    for speaker, words in turns:
        if system := _LLAMA_SYSTEM.match(words):
            messages.append({"role": "system", "content": system[1].strip()})
            words = words[system.end() :].strip()
        messages.append({"role": _ROLES[speaker], "content": words})
    # A last marker with no words only invites the answer.
    return messages if messages[-1]["content"] else messages[:-1]
