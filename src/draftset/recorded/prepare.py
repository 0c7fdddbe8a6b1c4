"""A recorded dataset's conversations in the seeded order, made from its catalog alone."""

from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from draftset.digest import digest
from draftset.errors import InputError
from draftset.garbage import collect_seldom
from draftset.prompts.criteria import Unselected
from draftset.prompts.ordering import Ordering
from draftset.prompts.prepare import Prepared, naming, scratch_folder, stored_as, write_rows
from draftset.prompts.reading import EXAMPLES
from draftset.prompts.shelf import Shelf
from draftset.prompts.skips import UNSELECTED, printable
from draftset.prompts.survey import Survey
from draftset.recorded.catalog import HASH_BYTES, Catalog, Catalogs
from draftset.recorded.dataset import RecordedDataset
from draftset.recorded.doubts import Doubts
from draftset.recorded.folding import chains, hashes_in
from draftset.recorded.scanning import Scan
from draftset.records import Conversation, Recorded
from draftset.wording import counted

IN_IDS = "recorded ids"  # as a source's `replies`, where their messages are not known
_BUFFER = 1 << 20
_ROTATED = "rotated_away"


def prepare_recorded(
    dataset: RecordedDataset, is_stored: Callable[[str], bool], *, reads_on: bool, saves: bool
) -> Prepared:
    """`is_stored` is asked of calls whose files are gone. Without `reads_on`, the source is taken
    as it was last read: a live log always has more. Only a run that goes on to take the replies,
    and so holds the lease, `saves` what it has read."""
    collect_seldom()
    with naming(dataset.name):
        catalog = dataset.catalog()
        unlisted: dict[str, str] = {}
        if reads_on or not catalog.files:
            if source := dataset.source(catalog):
                Scan(dataset, catalog, source).run()
                unlisted = source.unlisted()
            else:
                for known in catalog.files.values():
                    known.is_gone = True
            if saves:
                Catalogs(dataset.output).save(catalog)
        if not dataset.settings.keep_rotated:
            catalog.files = {n: each for n, each in catalog.files.items() if not each.is_gone}
        return _Assembly(dataset, catalog, is_stored, unlisted).prepared()


def calls_of(name: str, turns: int) -> list[str]:
    """The digests of an entry's calls."""
    return [f"{name}.{turn}" for turn in range(turns)] or [name]


class _Assembly:
    def __init__(
        self,
        dataset: RecordedDataset,
        catalog: Catalog,
        is_stored: Callable[[str], bool],
        unlisted: dict[str, str],
    ) -> None:
        self._dataset = dataset
        self._catalog = catalog
        self._is_stored = is_stored
        self._unlisted = unlisted
        self._shelf = Shelf(dataset.output)
        self._skipped: Counter[str] = Counter()
        self._examples: list[str] = []
        self._unselected = Unselected()
        self._doubts = Doubts(dataset.settings.source)

    def prepared(self) -> Prepared:
        dataset, catalog = self._dataset, self._catalog
        settings = dataset.settings
        key = digest(
            msgspec.json.encode(catalog), str(dataset.seed), settings.license, self._unlisted
        )
        has_gone = any(each.is_gone for each in catalog.files.values())
        if not has_gone and (known := stored_as(key, self._shelf)):
            return known
        with scratch_folder() as scratch:
            with (scratch / "skips").open("w", encoding="utf-8") as skips:
                entries = self._usable(skips)
            # With files gone, it depends on what the store still has of them.
            prepared = self._write(digest(key, len(entries)) if has_gone else key, entries, scratch)
        self._shelf.folder.write(f"{prepared.key}.prepared", prepared.model_dump_json().encode())
        return prepared

    def _usable(self, skips: IO[str]) -> pa.Table:
        """Each call once, in the order of reading."""
        catalog, tables = self._catalog, []
        gone = pa.array([n for n, each in catalog.files.items() if each.is_gone], pa.int64())
        counting = pa.array(catalog.files, pa.int64())
        for table in Catalogs(self._dataset.output).tables(catalog):
            table = table.filter(pc.is_in(table["file"], counting))
            is_skipped = pc.not_equal(table["skipped"], "")
            self._count_skips(table.filter(is_skipped), skips)
            table = table.filter(pc.invert(is_skipped)).drop_columns(["line", "skipped", "detail"])
            is_gone = pc.is_in(table["file"], gone)
            tables += [table.filter(pc.invert(is_gone)), self._stored(table.filter(is_gone))]
        self._doubts.usable += sum(map(len, tables))
        self._doubts.check()
        if not (self._doubts.usable or self._skipped):
            raise InputError(f"{self._dataset.settings.source} holds no finished request or row.")
        entries = pa.concat_tables(tables).sort_by([("file", "ascending"), ("at", "ascending")])
        if not len(entries):
            return entries
        firsts = np.sort(np.unique(hashes_in(entries["digest"])[0], return_index=True)[1])
        self._skipped["duplicate"] = len(entries) - len(firsts)
        return entries.take(firsts) if len(firsts) < len(entries) else entries

    def _count_skips(self, table: pa.Table, skips: IO[str]) -> None:
        columns = (table[name].to_pylist() for name in ("file", "line", "skipped", "detail"))
        for number, line, reason, detail in zip(*columns, strict=True):
            file = self._catalog.files[number]
            place = f"{file.name}:{line}"
            self._skipped[reason] += 1
            skips.write(told := f"{place}: {reason}: {detail}\n")
            if not file.is_gone:
                self._doubts.count(place, reason, detail)
            self._unselected.count(reason, detail)
            if self._skipped[reason] == 1 and reason not in ("contaminated", *UNSELECTED):
                self._examples = [*self._examples, told.rstrip()][:EXAMPLES]

    def _stored(self, table: pa.Table) -> pa.Table:
        """Of a file that is gone, only what a run took from it is left."""
        names = zip(table["digest"].to_pylist(), table["turns"].to_pylist(), strict=True)
        is_left = [all(map(self._is_stored, calls_of(name.hex(), n))) for name, n in names]
        self._skipped[_ROTATED] += is_left.count(False)
        return table.filter(pa.array(is_left, pa.bool_()))

    def _write(self, key: str, entries: pa.Table, scratch: Path) -> Prepared:
        settings, catalog, shelf = self._dataset.settings, self._catalog, self._shelf
        with (scratch / "spool").open("w+b", buffering=_BUFFER) as spool:
            ordering = Ordering(spool, self._dataset.seed, None)
            for conversation in _conversations(entries):
                ordering.add(conversation, msgspec.json.encode(conversation))
            held = write_rows(ordering, scratch / "rows", scratch / "index")
        skipped, examples = dict(+self._skipped), self._examples + self._unselected.lines()
        logs = sorted({each.log for each in catalog.files.values() if each.log})
        has_ids = len(entries) > 0 and pc.min(entries["turns"]).as_py() == 0
        source = {"source": printable(settings.source), **catalog.provenance}
        source |= {"replies": IN_IDS if has_ids else "recorded text", "log": ", ".join(logs)}
        source |= {"license": settings.license} if settings.license else {}
        return Prepared(
            key=key,
            source={name: value for name, value in source.items() if value},
            read=held + self._skipped.total(),
            skipped=skipped,
            skip_examples=examples,
            distinct=held,
            held=held,
            rows=shelf.put_file(scratch / "rows", "rows"),
            index=shelf.put_file(scratch / "index", "index"),
            skips=shelf.put_file(scratch / "skips", "skips") if examples else "",
            notes=[*catalog.notes, *self._notes(len(entries) - held)],
            survey=Survey(
                conversations=held,
                garbled=Survey.count_garbled(skipped),
                source=source["source"],
                unlisted=self._unlisted,
                criteria=self._dataset.criteria.keys,
            ),
        )

    def _notes(self, folded: int) -> Iterator[str]:
        files = self._catalog.files.values()
        if folded:
            yield f"Folded into the call that each extends: {counted(folded, 'call')}."
        if gone := sum(each.is_gone for each in files):
            yield f"Rows are kept from {counted(gone, 'file')} that the source no longer has."
        if torn := [each.name for each in files if each.is_torn and not each.is_gone]:
            yield f"The last line of {torn[-1]} will be read once it is whole."
        if others := sum(each.other_lines for each in files):
            yield f"Not about a request, and passed over: {counted(others, 'line')} of its logs."


def _conversations(entries: pa.Table) -> Iterator[Conversation]:
    """Each is named after its first call, so it keeps its place in the order as it grows."""
    if not len(entries):
        return
    names = hashes_in(entries["digest"])[0].tobytes()
    sample_ids = entries["sample_id"].combine_chunks()
    file, at, opening, tokens, turns = (
        entries[name].to_numpy().data for name in ("file", "at", "opening", "tokens", "turns")
    )

    def name(row: int) -> str:
        return names[row * HASH_BYTES : (row + 1) * HASH_BYTES].hex()

    for chain in chains(entries):
        head = chain[0]
        calls = [
            Recorded(call, file[row], at[row], tokens[row] // (turns[row] or 1), row != head)
            for row in chain
            for call in calls_of(name(row), turns[row])
        ]
        sample_id = sample_ids[head].as_py() or name(head)[:16]
        yield Conversation(sample_id, name(head), [], [], calls, opening[head])
