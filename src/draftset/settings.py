"""The base of everything that a recipe can say, and the ways that it writes values."""

import re
from datetime import timedelta
from decimal import Decimal
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_POWERS = {"": 0, "k": 3, "m": 6, "b": 9, "t": 12}
_TOKENS = re.compile(r"(\d{1,3}(?:,\d{3})+|[\d_]*\d(?:\.\d+)?(?:e\+?\d\d?)?) ?([kmbt]?)")


class Settings(BaseModel):
    """Unknown keys are refused, and each field's docstring is its help text."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        protected_namespaces=(),
        allow_inf_nan=False,
    )


def parse_share(value: Any) -> float:
    text = str(value).strip()
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = -1
    if not 0 <= share <= 1:
        like = (
            f"{text}% or {share / 100:g}" if 1 < share <= 100 and "%" not in text else "5% or 0.05"
        )
        raise ValueError(f"{text!r} is not a share: write it like {like}, from 0 to 100%")
    return share


def _parse_seconds(value: Any) -> Any:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if not isinstance(value, str):
        return value
    if not re.fullmatch(r"(\s*\d+(\.\d+)?\s*[smhd])+", value):
        raise ValueError(f"{value!r} is not a length of time: write it like 90s, 30m or 1h30m")
    return sum(float(n) * _SECONDS[unit] for n, unit in re.findall(r"([\d.]+)\s*(\w)", value))


def _parse_tokens(value: Any) -> int:
    text, tokens = str(value).strip(), Decimal(0)
    # 1,500M is a million and a half in much of the world, so a comma takes no letter.
    # And 8.000 is eight thousand there.
    match = None if re.fullmatch(r"\d{1,3}\.000", text) else _TOKENS.fullmatch(text.lower())
    if match and not ("," in text and match[2]):
        tokens = Decimal(re.sub("[,_]", "", match[1])).scaleb(_POWERS[match[2]])
    if not 1 <= tokens < 10**18 or tokens % 1:
        raise ValueError(f"{text!r} is not a number of tokens: write it like 20000, 20k or 1.5B")
    return int(tokens)


def as_list(value: Any) -> Any:
    """Lets a recipe write one item where a list is allowed."""
    return [value] if isinstance(value, str) else value


_TEXT_OR_NUMBER = WithJsonSchema({"anyOf": [{"type": "string"}, {"type": "number"}]})

Share = Annotated[float, BeforeValidator(parse_share), _TEXT_OR_NUMBER]
Tokens = Annotated[int, BeforeValidator(_parse_tokens), _TEXT_OR_NUMBER]
Seconds = Annotated[float, Field(ge=0), BeforeValidator(_parse_seconds), _TEXT_OR_NUMBER]
Texts = Annotated[list[str], BeforeValidator(as_list, json_schema_input_type=str | list[str])]
