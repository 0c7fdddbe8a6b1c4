"""Columns beside the prompt that the model would need, and would not be shown."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from draftset.prompts import literals
from draftset.prompts.columns import Columns
from draftset.prompts.skips import Skip, listed, printable

PARTS = frozenset(("options", "option", "passage", "passage_or_answer"))
_CONTAINER = re.compile(r"(?=.*[:.])(docker://)?[a-z0-9][\w.-]*(:\d+)?(/[\w.-]+)*([:@][\w.:-]+)?")
_FILE = re.compile(r"(?i)[^:\n]{1,200}\.[a-z][a-z0-9]{1,3}")
_DOCUMENT = re.compile(r"(?i)[\w /-]{1,80}\.(pdf|docx?|pptx?|xlsx?|txt|md|html?)")
_NO_SPACES = re.compile(r"[\u0e00-\u19ff\u3000-\uffff]")  # Thai, Khmer, Chinese, Japanese
_WORD = re.compile(r"[\w.-]*")
_NUMBER = re.compile(r"\d+(?:\.\d+)?")


def check_media(columns: Columns) -> None:
    for name in columns.filled(columns.named["media"]):
        if not (name == "image" and _names_a_container(columns.values[name])):
            raise Skip("image", f"the row has a value for {name}, and only text is supported")


def check_whole(columns: Columns, name: str, extra: str, prompt: str) -> None:
    """`prompt` is what the columns `name` and `extra` gave. What it already quotes is not lost."""
    passages = [each for each in _passages(columns, name, prompt) if each != extra]
    options = _options(columns, name, prompt)
    if passages or options:
        own = columns.filled([name, extra])
        passages, own, options = (columns.as_written(each) for each in (passages, own, options))
        parts = [f"{{{each}}}" for each in (*passages, *own)]
        if options:
            lines = [f"{chr(ord('A') + n)}. {{{each}}}" for n, each in enumerate(options)]
            parts.append(r"\n".join(lines) if options[1:] else f"{{{options[0]}}}")
        template = printable(r"\n\n".join(parts))
        alone = f"`columns: {{prompt: {name}}}`"
        if extra:
            alone = printable('`template: "{' + r"}\n\n{".join(own) + '}"`')
        raise Skip(
            "unknown_shape",
            f"{listed(own)} may be only part of the question, with the rest in "
            f"{listed([*passages, *options])}; to leave that out, set {alone}, and to show it all, "
            f'`template: "{template}"`',
        )


def _names_a_container(value: Any) -> bool:
    is_name = isinstance(value, str) and len(value) < 300
    return is_name and bool(_CONTAINER.fullmatch(value)) and not _FILE.fullmatch(value)


def _passages(columns: Columns, name: str, prompt: str) -> list[str]:
    values, names = columns.values, columns.named.get("passage", [])
    if name != "prompt" or columns.first("answer"):  # else a story is what the prompt asks for
        unsure = columns.named.get("passage_or_answer", ())
        names = [*names, *(each for each in unsure if isinstance(values[each], str))]
    own = literals.as_text(values[name]).strip()
    return [
        each
        for each in names
        if each != name
        and any(_is_prose(text) and text not in prompt for text in _texts(values[each]))
        # Alpaca's `text` is the whole row once more.
        and not (each in ("text", "input_text") and own in values[each])
    ]


def _options(columns: Columns, name: str, prompt: str) -> list[str]:
    apart = columns.filled(columns.named.get("option", ()))
    # Two answers are a pair of replies to compare.
    fewest = 3 if apart and apart[0].startswith("ans") else 2
    names = apart if len(apart) >= fewest and apart[0][-1] in "a01" else []
    if not names and (together := columns.first("options")):
        value = columns.values[together]
        if isinstance(value, str):
            with suppress(ValueError):
                value = literals.parse(value)
        if name != "prompt" or _are_options(value):
            listing = value.get("text", value) if isinstance(value, dict) else value
            return [] if _is_quoted(listing, prompt) else [together]
    return [] if not names or _is_quoted([columns.values[n] for n in names], prompt) else names


def _are_options(value: Any) -> bool:
    """Beside `prompt`, a log's `choices` are replies and a request's `options` are its sampling."""
    if isinstance(value, dict):
        return not value.keys().isdisjoint(("text", "A", "a"))
    if isinstance(value, list):
        return all(not isinstance(each, dict) or "label" in each for each in value)
    return not _WORD.fullmatch(str(value))  # a count, or the name of a mode


def _is_quoted(options: Any, prompt: str) -> bool:
    """Very short ones turn up by chance, so the question must also look as if it lists them."""
    texts = list(_texts(options))
    if texts and all(_NUMBER.fullmatch(text.removeprefix("-")) for text in texts):
        return {text.removeprefix("-") for text in texts} <= set(_NUMBER.findall(prompt))
    if not texts or not all(text in prompt for text in texts):
        return False
    return "\n" in prompt or sum(map(len, texts)) > 3 * len(texts) or ")" in prompt


def _is_prose(text: str) -> bool:
    """A single word is a name or an id."""
    has_words = len(text.split(maxsplit=1)) > 1 or _NO_SPACES.search(text)
    return bool(has_words) and not _DOCUMENT.fullmatch(text)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, (dict, list)):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)
    elif text := literals.as_text(value).strip():
        yield text
