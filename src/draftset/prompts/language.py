"""The language in which a prompt is written."""

import re
from collections.abc import Iterable
from functools import cache
from importlib import metadata
from itertools import islice
from typing import Any

from draftset.recipe.languages import UNKNOWN

# Raise it when a text would get another answer: sources with `languages` are then read again.
_RULES_VERSION = 2
_SURE_ENOUGH = 0.3
_ENOUGH = 150  # characters from each end. A request stands before what it quotes, or after it.
_LOOKED_AT = 20_000
_QUESTIONS = 3  # that are tried, since a chat may open with "Hi"
_DIALECTS = {"yue": "zh", "wuu": "zh", "ary": "ar", "arz": "ar"}
_NO_LANGUAGE = "zxx"
# A few words fit many languages, and are far likelier to be in one that many prompts are in.
_WIDESPREAD = "ar de es fr hi id it ja ko nl pl pt ru tr vi zh"
_WEIGHTS = {"en": 16} | dict.fromkeys(_WIDESPREAD.split(), 3)
_FENCED = re.compile(r"```.*?(?:```|\Z)", re.DOTALL)
_NOT_WORDS = re.compile(r"(?<![!-~])[!-~]*?(?:[_=\\/@<>{}\[\]|*^\d]|\w[.(]\w)[!-~]*", re.ASCII)


def language_of(text: str) -> str:
    """An ISO 639-1 code, or "unknown" when the text does not tell."""
    if len(text) > 2 * _LOOKED_AT:
        text = f"{text[:_LOOKED_AT]}\n{text[-_LOOKED_AT:]}"
    prose = _prose(_FENCED.sub(" ", text))
    odds = {code: chance * _WEIGHTS.get(code, 1) for code, chance in _identifier().rank(prose)}
    code = max(odds, key=odds.__getitem__)
    if odds[code] < _SURE_ENOUGH * sum(odds.values()) or code == _NO_LANGUAGE:
        return UNKNOWN
    return _DIALECTS.get(code) or str(code)


def language_of_questions(questions: Iterable[str]) -> str:
    """Of a conversation, given the user's messages: that of the first which tells."""
    codes = map(language_of, islice(questions, _QUESTIONS))
    return next((code for code in codes if code != UNKNOWN), UNKNOWN)


def known() -> list[str]:
    """The codes that `language_of` can give."""
    return sorted(code for code in _identifier().labels if len(code) == 2)


def version() -> str:
    return f"{_RULES_VERSION} {metadata.version('py3langid')}"


def _prose(text: str) -> str:
    """Both ends of the text, less numbers, addresses and the names in code."""
    words = " ".join(_NOT_WORDS.sub(" ", _ends(text, 4 * _ENOUGH)).split())
    return _ends(words, _ENOUGH)


def _ends(text: str, each: int) -> str:
    return text if len(text) <= 2 * each else f"{text[:each]} {text[-each:]}"


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier  # type: ignore[import-untyped]

    identifier = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
    # The creoles and regional languages that have no two-letter code would claim short prompts.
    codes = [code for code in identifier.labels if len(code) == 2]
    identifier.set_languages([*codes, *_DIALECTS, _NO_LANGUAGE])
    # As it is shipped, in half precision, converting it takes a third of each call.
    identifier.nb_ptc = identifier.nb_ptc.astype("float32", order="C")
    return identifier
