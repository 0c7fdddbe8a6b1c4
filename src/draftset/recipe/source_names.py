"""What to call a source that was given without a name."""

import re
from pathlib import Path

from draftset.errors import InputError


def named(sources: list[str]) -> dict[str, str]:
    names: dict[str, str] = {}
    for source in sources:
        if (other := names.setdefault(stem(source), source)) != source:
            raise InputError(
                f"{other} and {source} would both be called {stem(source)!r}. "
                "Name them in a recipe's `datasets`."
            )
    return names


def stem(source: str) -> str:
    """data/chat.v2.jsonl.gz is chat.v2, and data/math/*.parquet is math."""
    parts = [part for part in Path(source).parts if not re.search(r"[*?]", part)]
    last = parts[-1] if parts else "prompts"
    return (
        re.sub(r"(?i)(\.(jsonl?|ndjson|parquet|csv|tsv))?(\.(gz|zst|bz2|xz))?$", "", last) or last
    )
