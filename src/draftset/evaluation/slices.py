"""The slices that a request belongs to. All are known before it is sent, so that every server's
reply to it falls in the same ones."""

from typing import Literal, NamedTuple, TypeAlias

Dimension: TypeAlias = Literal[
    "datasets", "variants", "categories", "thinking", "context", "languages"
]

TITLES: dict[Dimension, str] = {
    "datasets": "Dataset",
    "variants": "Variant",
    "categories": "Category",
    "thinking": "Thinking",
    "context": "Prompt tokens",
    "languages": "Language",
}
_CONTEXTS = {
    1024: "up to 1K",
    **{size * 1024: f"{size // 2}K to {size}K" for size in (2, 4, 8, 16, 32, 64)},
}
CONTEXTS = [*_CONTEXTS.values(), "over 64K"]


class Slice(NamedTuple):
    dimension: Dimension
    name: str

    @property
    def title(self) -> str:
        return f"{TITLES[self.dimension].lower()} {self.name}"

    @property
    def order(self) -> tuple[int, int, str]:
        place = CONTEXTS.index(self.name) if self.dimension == "context" else 0
        return list(TITLES).index(self.dimension), place, self.name


def slices_of(
    dataset: str, variant: str, category: str, thinking: bool, prompt_tokens: int, language: str
) -> list[Slice]:
    return [
        Slice("datasets", dataset),
        *([Slice("variants", f"{dataset}: {variant}")] if variant else []),
        *([Slice("categories", category)] if category else []),
        Slice("thinking", "on" if thinking else "off"),
        Slice("context", CONTEXTS[sum(prompt_tokens > most for most in _CONTEXTS)]),
        Slice("languages", language),
    ]
