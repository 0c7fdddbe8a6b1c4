"""The ways in which a recipe may name a language."""

import re
from difflib import get_close_matches
from typing import Annotated, Any

from pydantic import BeforeValidator

UNKNOWN = "unknown"
# What people write, where the standard has another word or none.
_USUAL = {"nb": "no", "fil": "tl", "filipino": "tl", "farsi": "fa", "mandarin": "zh"}
_REGION = re.compile(r"[-_(].*")


def _codes(value: Any) -> list[str]:
    listed = value if isinstance(value, (list, tuple)) else [value]
    # YAML reads a bare `no`, which is Norwegian, as false.
    texts = ("no" if each is False else str(each) for each in listed if each is not None)
    return sorted({_code(name.strip()) for text in texts for name in text.split(",")})


def _code(written: str) -> str:
    """Of a code, a tag such as `de-DE`, or an English name."""
    from babel import Locale
    from babel.core import get_global

    names = {code: name for code, name in Locale("en").languages.items() if len(code) == 2}
    aliases = {old: new for old, new in get_global("language_aliases").items() if new in names}
    by_name = {name.lower(): code for code, name in names.items()}
    spellings = aliases | by_name | {code: code for code in (*names, UNKNOWN)}
    word = _REGION.sub("", written).strip().lower()
    if code := _USUAL.get(word) or spellings.get(word):
        return _USUAL.get(code, code)
    guesses = [by_name[name] for name in get_close_matches(word, by_name, 1, 0.85)]
    # A country's code, such as `jp`, is the likeliest slip.
    guesses.append(get_global("likely_subtags").get(f"und_{word.upper()}", "").partition("_")[0])
    hints = [f"for {names[each]} write `{each}`" for each in guesses if each in names]
    hints.append("write a two-letter ISO 639-1 code, such as `de`")
    raise ValueError(f"{written!r} is not a language: {hints[0]}")


Languages = Annotated[list[str], BeforeValidator(_codes, json_schema_input_type=str | list[str])]
