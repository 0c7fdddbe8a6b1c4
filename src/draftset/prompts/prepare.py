"""Reads one dataset once, and stores its conversations in the seeded order."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import xxhash
import zstandard
from pydantic import BaseModel, ValidationError

from draftset.digest import digest
from draftset.errors import DraftsetError, TransientError
from draftset.garbage import collect_seldom
from draftset.prompts.contamination import EvaluationPrompts
from draftset.prompts.criteria import Criteria, Unselected
from draftset.prompts.notes import Notes
from draftset.prompts.ordering import Ordering
from draftset.prompts.reading import RowCounts, read_located
from draftset.prompts.screening import Screen
from draftset.prompts.sessions import counted_and_folded
from draftset.prompts.shelf import Shelf
from draftset.prompts.skips import printable
from draftset.prompts.sources import files_left_out, locate
from draftset.prompts.survey import FileFacts, Survey
from draftset.recipe.dataset import SCREENING_KEYS, SourceSettings
from draftset.recipe.recipe import Recipe
from draftset.records import Conversation
from draftset.storage import Folder

# Raise it when a row would be read or stored differently: every source is then read again.
RULES_VERSION = 4
_BUFFER = 1 << 20
# Level 1 with a small table: up to twice as fast, for a file that is a sixth larger. Its
# thread compresses while the next rows are fetched.
_COMPRESSION = zstandard.ZstdCompressionParameters.from_level(
    1, hash_log=11, min_match=7, write_checksum=1, threads=1
)


class Prepared(BaseModel, frozen=True):
    """A dataset as it was read, before its limit and the other datasets are considered."""

    key: str
    source: dict[str, str]
    read: int
    skipped: dict[str, int]
    skip_examples: list[str]
    distinct: int  # usable conversations in the source
    held: int  # how many of them, from the start of the order, the rows file holds
    rows: str
    index: str
    skips: str
    survey: Survey
    notes: list[str]  # which columns were used, and what else to know before spending

    @property
    def files(self) -> list[str]:
        return [
            name for name in (f"{self.key}.prepared", self.rows, self.index, self.skips) if name
        ]


def fingerprint(recipe: Recipe, name: str, control_tokens: list[str], output: Folder) -> str:
    """Changes when preparing or selecting could give another result. Reads no row."""
    with naming(name):
        preparation = _Preparation(recipe, name, control_tokens, output)
        return digest(preparation.key, preparation.settings.limit)


def stored(recipe: Recipe, name: str, control_tokens: list[str], output: Folder) -> Prepared | None:
    with naming(name):
        return _Preparation(recipe, name, control_tokens, output).stored()


def prepare(
    recipe: Recipe, name: str, control_tokens: list[str], output: Folder, *, spare: int = 0
) -> Prepared:
    """`spare` asks for that many more rows past the limit, to stand in for duplicates."""
    with naming(name):
        preparation = _Preparation(recipe, name, control_tokens, output, spare)
        return preparation.stored() or preparation.run()


@contextmanager
def naming(name: str) -> Iterator[None]:
    try:
        yield
    except DraftsetError as error:
        raise type(error)(f"Dataset {name}: {error}") from error


def stored_as(key: str, shelf: Shelf) -> Prepared | None:
    try:
        prepared = Prepared.model_validate_json(shelf.folder.read(f"{key}.prepared") or "")
    except ValidationError:
        return None
    return prepared if shelf.holds(prepared.files) else None


@contextmanager
def scratch_folder() -> Iterator[Path]:
    try:
        with TemporaryDirectory(prefix="draftset-") as scratch:
            yield Path(scratch)
    except OSError as error:
        raise TransientError(
            f"Cannot keep temporary files: {error}\n  Make room, or point TMPDIR elsewhere."
        ) from error


class _Preparation:
    def __init__(
        self, recipe: Recipe, name: str, control_tokens: list[str], output: Folder, spare: int = 0
    ) -> None:
        self.settings = recipe.datasets[name]
        self._seed = recipe.seed
        self._control_tokens = sorted(set(control_tokens))
        self._shelf = Shelf(output)
        self._s3_options = output.options
        self._source = locate(self.settings, output.options)
        self._evaluations = recipe.decontaminate
        self._criteria = Criteria(self.settings, recipe.model)
        # Rounded up, so that a small change of the limit does not read a large source again.
        limit = self.settings.limit
        self._depth = 1 << (limit + spare + 1000).bit_length() if limit else None
        self.key = digest(
            RULES_VERSION,
            [_reading_settings(self.settings), self._source.stamp(), self._source.unlisted()],
            files_left_out(self._source),
            [[_reading_settings(e), locate(e, output.options).stamp()] for e in self._evaluations],
            [self.settings.history, str(self._seed), self._depth, self._control_tokens],
            [self.settings.keeps_logged_answers, self.settings.model_dump(include=SCREENING_KEYS)],
            *self._criteria.stamp(),
        )

    def stored(self) -> Prepared | None:
        return stored_as(self.key, self._shelf)

    def run(self) -> Prepared:
        collect_seldom()  # a Dask worker has no run that would have asked for it
        with scratch_folder() as scratch:
            prepared = self._prepare_in(scratch)
        self._shelf.folder.write(f"{self.key}.prepared", prepared.model_dump_json().encode())
        return prepared

    def _prepare_in(self, scratch: Path) -> Prepared:
        facts: dict[str, FileFacts] = {}
        notes = Notes(self._source)
        with (scratch / "spool").open("w+b", buffering=_BUFFER) as spool:
            ordering = Ordering(spool, self._seed, self._depth)
            counts = self._read_into(ordering, scratch, facts, notes)
            held = write_rows(ordering, scratch / "rows", scratch / "index")
        distinct = ordering.distinct()
        skipped = {**counts.skipped, "duplicate": counts.read - counts.skipped.total() - distinct}
        source = {"source": printable(self.settings.source), **self._source.provenance()}
        source |= {"log": notes.log} if notes.log else {}
        return Prepared(
            key=self.key,
            source=source | ({"license": self.settings.license} if self.settings.license else {}),
            read=counts.read,
            skipped={reason: n for reason, n in skipped.items() if n},
            skip_examples=counts.examples,
            distinct=distinct,
            held=held,
            rows=self._shelf.put_file(scratch / "rows", "rows"),
            index=self._shelf.put_file(scratch / "index", "index"),
            skips=self._shelf.put_file(scratch / "skips", "skips") if counts.skipped else "",
            notes=notes.lines(),
            survey=Survey(
                conversations=distinct,
                garbled=Survey.count_garbled(skipped),
                source=source["source"],
                files=facts,
                unlisted=self._source.unlisted(),
                is_log=bool(notes.log),
                criteria=self._criteria.keys,
            ),
        )

    def _read_into(
        self, ordering: Ordering, scratch: Path, facts: dict[str, FileFacts], notes: Notes
    ) -> RowCounts:
        evaluations = EvaluationPrompts(self._evaluations, self._s3_options)
        self._criteria.require_known_languages()
        screen = Screen(self._control_tokens, evaluations, self._criteria)
        counts, unselected = RowCounts(self.settings.source), Unselected()
        with (
            (scratch / "skips").open("w", encoding="utf-8") as skips,
            (scratch / "calls").open("w+b") as calls,
        ):
            readings = screen(read_located(self._source, self.settings, facts, notes))
            for place, outcome, encoded in counted_and_folded(readings, counts, calls):
                if isinstance(outcome, Conversation):
                    ordering.add(outcome, encoded)
                else:
                    unselected.count(outcome.reason, outcome.detail)
                    skips.write(f"{place}: {outcome}\n")
        counts.check()
        counts.examples += unselected.lines()
        return counts


def _reading_settings(settings: SourceSettings) -> str:
    return ascii(settings.model_dump(include=set(SourceSettings.model_fields)))


def write_rows(ordering: Ordering, rows_path: Path, index_path: Path) -> int:
    count = 0
    compressor = zstandard.ZstdCompressor(compression_params=_COMPRESSION)
    with compressor.stream_writer(rows_path.open("wb")) as rows, index_path.open("wb") as index:
        for rank, row, has_tools in ordering.rows():
            rows.write(row + b"\n")
            index.write(rank + xxhash.xxh3_128_digest(row) + bytes([has_tools]))
            count += 1
    return count
