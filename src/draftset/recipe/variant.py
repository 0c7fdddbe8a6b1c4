"""One entry of a dataset's `variants`."""

import json
from collections import Counter
from typing import Annotated

from pydantic import StringConstraints, field_validator

from draftset.recipe.model import SamplingSettings
from draftset.settings import Settings, Share

_ROUNDING = 0.0011  # three times 33.3% will do


class VariantSettings(Settings):
    """One way of answering, for a share of a dataset's conversations."""

    share: Share
    """Of the conversations, not of the tokens. A dataset's variants add up to 100%."""
    sampling: SamplingSettings = SamplingSettings()
    """Overrides the dataset's `sampling`, key by key."""
    instruction: Annotated[str, StringConstraints(strip_whitespace=True)] = ""
    """Added to the user's question after a blank line, such as `Reply in German.`"""
    name: Annotated[str, StringConstraints(strip_whitespace=True, max_length=200)] = ""
    """For the release's `variant` column. By default it says what the variant sets."""

    @field_validator("name")
    @classmethod
    def _is_one_line(cls, name: str) -> str:
        if not name.isprintable():
            raise ValueError("a variant's name is one line of printable characters")
        return name

    @property
    def label(self) -> str:
        text = self.description
        return self.name or (text if len(text) <= 60 else f"{text[:57]}...")

    @property
    def description(self) -> str:
        """What it sets, on one line. A limit on the length does not tell variants apart."""
        sets = self.sampling.model_dump(exclude_none=True, exclude={"max_tokens"})
        options = sets.pop("template_options")
        parts = [f"{key}={_spelt(value)}" for key, value in (sets | options).items()]
        text = " ".join([*parts, self.instruction])
        words = "".join(each if each.isprintable() else " " for each in text).split()
        return " ".join(words) or "plain"


def _spelt(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)


def check_together(variants: list[VariantSettings]) -> list[VariantSettings]:
    total = sum(each.share for each in variants)
    if variants and abs(total - 1) > _ROUNDING:
        advice = "make them 100%"
        if total < 1 and all(each.label != "plain" for each in variants):
            advice += f", or add `{{share: {100 - total * 100:g}%}}` for the rest"
        raise ValueError(f"the shares add up to {total * 100:g}%: {advice}")
    for label, count in Counter(each.label for each in variants).items():
        if count > 1:
            raise ValueError(
                f"{count} variants are called {label!r}: give each its own `sampling` or "
                "`instruction`, or if they do differ, its own `name`"
            )
    return variants
