"""A source as a stream of conversations, with a reason for each row that is not one."""

import lzma
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa
from msgspec.structs import replace

from draftset.digest import digest, digest_of
from draftset.errors import InputError
from draftset.prompts import skips
from draftset.prompts.archives import unpacked
from draftset.prompts.columnar import arrow_rows, parquet_rows
from draftset.prompts.credentials import credential_in
from draftset.prompts.files import (
    FORMATS,
    SHEETS,
    ColumnsUnclear,
    NoPromptColumn,
    Rows,
    SourceFile,
    Unreadable,
    format_of,
)
from draftset.prompts.filters import RowFilter
from draftset.prompts.logs import Record, json_or_log_rows, record_of
from draftset.prompts.messages import standardise
from draftset.prompts.notes import Notes
from draftset.prompts.shapes import Shapes, Written
from draftset.prompts.sheets import sheet_rows
from draftset.prompts.shown import shown_text
from draftset.prompts.skips import Skip, printable, quoted
from draftset.prompts.sources import Source, locate
from draftset.prompts.survey import FileFacts
from draftset.prompts.tables import table_rows
from draftset.prompts.textfiles import text_rows
from draftset.recipe.dataset import DatasetSettings, SourceSettings
from draftset.records import Conversation

EXAMPLES = 5
_PATIENCE = 1000  # rows of unknown shape before a source with no other row is given up
_IN_EVERY_LOG = {"health_check", "own_request", "other_call", "failed", "folded"}
_NO_EXAMPLES = {"contaminated", *_IN_EVERY_LOG, *skips.UNSELECTED}
_SHAPE_ADVICE = (
    "Name the prompt's column with `columns: {prompt: NAME}`, or make it from several with "
    "`template`."
)


class Entry(NamedTuple):
    place: str  # file:line, or file:row in Parquet
    row: dict[str, Any]  # as the source has it; empty if it could not be parsed
    outcome: Conversation | Skip


class Reading(NamedTuple):
    """An entry, and its conversation in the two encodings that preparing needs."""

    place: str
    row: dict[str, Any]
    outcome: Conversation | Skip
    shown: bytes = b""  # what the model is given
    whole: bytes = b""
    is_logged: bool = False  # it is one call, which a later one may repeat


def read(settings: SourceSettings, s3_options: Mapping[str, Any] | None = None) -> Iterator[Entry]:
    """Every row in the source's order. Empty lines and a table's title and header are not rows."""
    return (Entry(*each[:3]) for each in read_located(locate(settings, s3_options), settings))


def read_located(
    source: Source,
    settings: SourceSettings,
    facts: dict[str, FileFacts] | None = None,
    notes: Notes | None = None,
    *,
    needs_whole: bool = True,
) -> Iterator[Reading]:
    """`facts` gains an entry for each file that is read to its end."""
    notes = notes or Notes(source)
    reader = RowReader(settings, notes, needs_whole=needs_whole)
    for file in unpacked(source.files()):
        name = printable(file.name)
        rows, first, value = 0, "", None
        for line, value in reader.values(file):
            reading = reader.read(f"{name}:{line}", value)
            if not first and notes.log:  # two of its files may well begin with the same prompt
                first = digest(ascii(reading.row)) if reading.row else ""
            elif not first and isinstance(reading.outcome, Conversation):
                first = reading.outcome.digest
            rows += 1
            yield reading
        if facts is not None:
            with naming_faults(name):
                ends_unparsed = isinstance(value, Skip) and value.reason not in skips.SOUND
                facts[name] = FileFacts.of(file, rows, first, ends_unparsed)
    reader.check_columns()


class RowReader:
    """Of one source, a row at a time."""

    def __init__(self, settings: SourceSettings, notes: Notes, *, needs_whole: bool = True) -> None:
        self._settings = settings
        self._notes = notes
        self._shapes = Shapes(settings, notes.columns, needs_whole=needs_whole)
        self._filter = RowFilter(settings)
        usual = DatasetSettings(source=settings.source)
        self._dataset = settings if isinstance(settings, DatasetSettings) else usual
        self._names_its_prompt = (
            settings.template or settings.columns.prompt or settings.columns.messages
        )

    def values(self, file: SourceFile) -> Rows:
        """It looks past bad first rows, so as to know whether those may be quoted."""
        rows, first = _rows(file, self._shapes, self._settings), []
        for line, value in rows:
            first.append((line, value))
            if not isinstance(value, Skip) or len(first) == _PATIENCE:
                with suppress(Skip):
                    self._record_of(value)
                break
        yield from chain(first, rows)

    def read(self, place: str, value: Any) -> Reading:
        row: dict[str, Any] = {}
        try:
            record = self._record_of(row := _as_row(value))
            row = record.row if record else row
            if self._filter:
                self._filter.check(row)
            is_logged = bool(record) and not self._names_its_prompt
            if record and is_logged:
                conversation, shown, whole = self._logged(record)
            else:
                own_id, written = self._shapes.read(row)
                conversation, shown, whole = _conversation(
                    own_id, written, self._dataset.keeps_answers
                )
            if self._dataset.skips_credentials(bool(record)) and (kind := credential_in(whole)):
                raise Skip("credentials", f"it holds what looks like a secret ({kind})")
        except Skip as skip:
            return Reading(place, row, self._as_told(skip))
        except ColumnsUnclear as error:
            raise ColumnsUnclear(f"Cannot read {place}. {error}") from None
        self._notes.look_at(place, conversation)
        return Reading(place, row, conversation, shown, whole, is_logged)

    def _record_of(self, value: Any) -> Record | None:
        record = record_of(value) if isinstance(value, dict) else None
        if record:
            self._notes.log = self._notes.log or record.log
        return record

    def _logged(self, record: Record) -> tuple[Conversation, bytes, bytes]:
        call = record.call_in(record.row)
        if self._dataset.is_recorded:
            record.row["finish_reason"] = call.finish_reason
            return _conversation("", (call.answered(), call.tools), True)
        stands = self._dataset.keeps_logged_answers
        return _conversation("", (call.asked(), call.tools), stands, asks_once=stands)

    def _as_told(self, skip: Skip) -> Skip:
        is_private = self._notes.log or self._dataset.skip_credentials
        if is_private and skip.reason not in (*skips.SOUND, "unknown_shape"):
            return skip.without_quotes()
        return skip.with_traceback(None)

    def check_columns(self) -> None:
        self._filter.check_columns()
        if absent := self._shapes.absent_columns():
            raise ColumnsUnclear(
                f"No row of {self._settings.source} has the column {absent}. Check `columns`."
            )


class RowCounts:
    """Counts a source's rows, and refuses a source that is empty or mostly unreadable."""

    def __init__(self, source: str) -> None:
        self.read = 0
        self.skipped: Counter[str] = Counter()
        self.examples: list[str] = []
        self._source = source
        self._first: dict[str, str] = {}

    def count(self, place: str, outcome: Conversation | Skip) -> None:
        self.read += 1
        if isinstance(outcome, Skip):
            self.leave_out(place, outcome)

    def leave_out(self, place: str, skip: Skip) -> None:
        """A row that has been counted as read."""
        self.skipped[skip.reason] += 1
        line = f"{place}: {skip}"
        self._first.setdefault(skip.reason, line)
        is_news = skip.reason not in skips.SOUND or self.skipped[skip.reason] == 1
        if len(self.examples) < EXAMPLES and is_news and skip.reason not in _NO_EXAMPLES:
            self.examples.append(line)
        if self.read == self.skipped["unknown_shape"] == _PATIENCE:
            self.check()

    def check(self) -> None:
        if not self.read:
            raise InputError(f"{self._source} holds no prompts: it has no rows.")
        is_bare = self._first.keys() - _IN_EVERY_LOG == {"no_content"}
        if self.read == self.skipped.total() and is_bare:
            raise InputError(
                f"Cannot use {self._source}: no prompt was logged.\n  {self._first['no_content']}"
            )
        bad = Counter({r: n for r, n in self.skipped.items() if r not in skips.SOUND})
        if bad.total() * 2 <= self.read:
            return
        lines = [
            f"Cannot use {self._source}: {bad.total():,} of {self.read:,} rows are unreadable."
        ]
        lines += [f"{self._first[reason]} ({n:,} like it)" for reason, n in bad.most_common(3)]
        shape = bad.most_common(1)[0][0] == "unknown_shape"
        lines.append(_SHAPE_ADVICE if shape else "Mend these rows, or remove them.")
        raise (ColumnsUnclear if shape else InputError)("\n  ".join(lines))


def _rows(file: SourceFile, shapes: Shapes, settings: SourceSettings) -> Rows:
    name, kind = printable(file.name), format_of(file.name)
    if kind not in FORMATS:
        raise InputError(
            f"Cannot tell the format of {name}.\n"
            f"  Save it as one of {', '.join(FORMATS)}; .gz, .bz2, .xz or .zst may follow."
        )
    is_header = shapes.recognises if settings.header else None
    with naming_faults(name):
        if kind in (".csv", ".tsv"):
            yield from table_rows(file, is_header)
        elif kind in SHEETS:
            yield from sheet_rows(file, is_header, settings.split)
        elif kind == ".txt":
            yield from text_rows(file, is_header)
        else:
            readers = {".parquet": parquet_rows, ".arrow": arrow_rows}
            yield from readers.get(kind, json_or_log_rows)(file)


@contextmanager
def naming_faults(name: str) -> Iterator[None]:
    try:
        yield
    except Unreadable as fault:
        refusal = ColumnsUnclear if isinstance(fault, NoPromptColumn) else InputError
        raise refusal(f"Cannot read {name}:{fault.line}: {fault.problem}") from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError, pa.ArrowException) as error:
        raise InputError(
            f"Cannot read {name}: {printable(str(error).strip())}\n"
            "  Check that the file is whole and readable, and is what its name says."
        ) from error


def _as_row(value: Any) -> dict[str, Any]:
    if isinstance(value, Skip):
        raise value
    if isinstance(value, dict):
        return value
    if isinstance(value, (str, list)):
        return {"prompt": value}
    raise Skip("malformed", f"the row is not an object: {quoted(value)}")


def _conversation(
    own_id: str, written: Written, recorded: bool, *, asks_once: bool = False
) -> tuple[Conversation, bytes, bytes]:
    messages, tools = standardise(*written, recorded)
    try:
        digest = digest_of(shown := shown_text(messages, tools, recorded))
        conversation = Conversation(own_id or digest[:16], digest, messages, tools)
        if asks_once:
            conversation = replace(conversation, asked={len(messages): digest})
        whole = msgspec.json.encode(conversation)
    except UnicodeError:
        raise skips.bad_text() from None
    except TypeError as error:
        raise Skip("bad_tools", f"a tool holds what JSON cannot: {quoted(error)}") from None
    if len(whole) > skips.MAX_ROW_SIZE:
        raise skips.too_large()
    return conversation, shown, whole
