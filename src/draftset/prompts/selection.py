"""Which prepared conversations a run takes: no duplicate across datasets, and up to each limit."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Self

import msgspec
import numpy as np
import xxhash
import zstandard
from numpy.typing import NDArray
from pydantic import BaseModel, TypeAdapter, ValidationError, model_validator

from draftset.digest import digest
from draftset.prompts.prepare import Prepared, prepare
from draftset.prompts.shelf import INDEX, PLACE, Shelf
from draftset.recipe.recipe import Recipe
from draftset.records import Conversation
from draftset.storage import Folder


class Selection(BaseModel, frozen=True):
    """The conversations that a run takes from one dataset, and what became of the other rows."""

    dataset: str
    source: dict[str, str]
    read: int
    skipped: dict[str, int]
    selected: int
    has_tools: bool
    digest: str
    skip_examples: list[str]
    notes: list[str] = []
    skip_file: str  # within the output
    rows: str
    taken: str
    files: list[str]  # everything on the shelf that it stands on

    @model_validator(mode="after")
    def _accounts_for_every_row(self) -> Self:
        if self.read != sum(self.skipped.values()) + self.selected:
            raise ValueError(
                f"read {self.read} != skipped {self.skipped} + {self.selected} selected"
            )
        return self


_SELECTIONS = TypeAdapter(dict[str, Selection])


def select(
    recipe: Recipe, prepared: dict[str, Prepared], control_tokens: list[str], output: Folder
) -> dict[str, Selection]:
    """Of a conversation that two datasets would take, the earlier in the recipe keeps its copy."""
    shelf = Shelf(output)
    limits = {name: entry.limit for name, entry in recipe.datasets.items() if name in prepared}
    record = digest([[name, prepared[name].key, n] for name, n in limits.items()]) + ".selected"
    with suppress(ValidationError):
        selections = _SELECTIONS.validate_json(shelf.folder.read(record) or "")
        if shelf.holds([name for selection in selections.values() for name in selection.files]):
            return selections

    selections = {}
    earlier: NDArray[Any] = np.empty(0, INDEX["rank"])
    for name, limit in limits.items():
        dataset = prepared[name]
        if not shelf.holds(dataset.files):
            if recipe.datasets[name].is_recorded:
                raise shelf.damaged(dataset.rows)
            dataset = prepare(recipe, name, control_tokens, output)
        index, taken = _take(shelf, dataset, limit, earlier)
        if taken.sum() != limit and dataset.held < dataset.distinct:
            dataset = prepare(recipe, name, control_tokens, output, spare=len(earlier))
            index, taken = _take(shelf, dataset, limit, earlier)
        selections[name] = _selection(name, dataset, index[taken], taken, shelf, record)
        earlier = np.sort(np.concatenate([earlier, index["rank"][taken]]), kind="stable")
    shelf.folder.write(record, _SELECTIONS.dump_json(selections))
    return selections


def conversations(selection: Selection, output: Folder) -> Iterator[Conversation]:
    """The selected conversations, in the seeded order."""
    shelf = Shelf(output)
    taken = np.unpackbits(np.frombuffer(shelf.get(selection.taken), np.uint8))
    decode = msgspec.json.Decoder(Conversation).decode
    found = 0
    with suppress(zstandard.ZstdError, msgspec.DecodeError, UnicodeError):
        for is_taken, row in zip(taken.tobytes(), shelf.rows(selection.rows), strict=False):
            if is_taken:
                found += 1
                yield decode(row)
        if found == selection.selected:
            return
    raise shelf.damaged(selection.rows)


def prune(keep: list[Selection], output: Folder) -> None:
    """Removes the prepared files that these do not use. Call it only while holding the lease."""
    used = {name for selection in keep for name in selection.files}
    folder = Shelf(output).folder
    for name in set(folder.names()) - used:
        folder.remove(name)


def _take(
    shelf: Shelf, dataset: Prepared, limit: int | None, earlier: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """The index up to the row that fills the limit, and which of those rows are new."""
    index = shelf.index(dataset.index)
    new = np.ones(len(index), np.bool_)
    if len(earlier):
        nearest = np.minimum(np.searchsorted(earlier, index["rank"]), len(earlier) - 1)
        new = earlier[nearest] != index["rank"]
    end = int(np.searchsorted(np.cumsum(new), limit)) + 1 if limit else len(index)
    return index[:end], new[:end]


def _selection(
    name: str,
    dataset: Prepared,
    chosen: NDArray[Any],
    taken: NDArray[np.bool_],
    shelf: Shelf,
    record: str,
) -> Selection:
    passed_over = Counter(
        duplicate=len(taken) - len(chosen), over_limit=dataset.distinct - len(taken)
    )
    taken_file = shelf.put(np.packbits(taken).tobytes(), "taken")
    return Selection(
        dataset=name,
        source=dataset.source,
        read=dataset.read,
        skipped=dict(sorted((Counter(dataset.skipped) + passed_over).items())),
        selected=len(chosen),
        has_tools=bool(chosen["has_tools"].any()),
        digest=xxhash.xxh3_128_hexdigest(chosen.tobytes()),
        skip_examples=dataset.skip_examples,
        notes=dataset.notes,
        skip_file=f"{PLACE}/{dataset.skips}" if dataset.skips else "",
        rows=dataset.rows,
        taken=taken_file,
        files=[record, taken_file, *dataset.files],
    )
