"""What has been read of a recorded source, so that each night reads only what is new.

store/recorded/NAME.catalog   the files, and how far each has been read
store/recorded/HASH.entries   a line for each call or skipped row in them, with no text of it
"""

from collections.abc import Collection, Iterator
from contextlib import suppress

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from msgspec import Struct

from draftset.digest import digest, digest_of
from draftset.errors import InputError
from draftset.storage import Folder, read_ahead

PLACE = "store/recorded"
HASH_BYTES = 16


class Entry(Struct, gc=False):
    file: int
    line: int
    at: int  # where to find it again: its offset or, in a file that is not of lines, its number
    skipped: str = ""  # the reason
    detail: str = ""
    digest: bytes = bytes(HASH_BYTES)
    sample_id: str = ""
    opening: int = 0
    tokens: int = 0  # supervised; for text, a guess
    turns: int = 0  # of a row of text. A call in ids has none, and has the next two.
    end: bytes = bytes(HASH_BYTES)
    starts: bytes = b""


_TYPES = {int: pa.int64(), str: pa.string(), bytes: pa.binary()}
_SCHEMA = pa.schema(
    (field.name, pa.uint64() if field.name == "opening" else _TYPES[field.type])
    for field in msgspec.structs.fields(Entry)
)


class KnownFile(Struct):
    name: str  # made printable, as is the next
    holder: str  # as its source lists it: the same, or the archive that it is in
    rules: str  # by which it was read
    stamp: str = ""  # empty until it has been read to its end
    head: str = ""  # of a file of lines, as are the next six
    offset: int = 0
    mark: str = ""
    lines: int = 0
    other_lines: int = 0  # of a log, that tell of no request
    is_torn: bool = False
    samples: list[int] = []  # hashes of a few of a log's lines, each of which is unique
    log: str = ""  # its kind, if it is one
    is_gone: bool = False


class Catalog(Struct):
    dataset: str
    source: str
    screen: str  # what decides which rows may be used at all
    files: dict[int, KnownFile] = {}
    pieces: dict[str, list[int]] = {}  # of entries, with the files that each tells of
    provenance: dict[str, str] = {}
    notes: list[str] = []


def name_of(catalog: Catalog) -> str:
    return f"{digest(catalog.dataset, catalog.screen)}.catalog"


def _is_catalog(name: str) -> bool:
    return name.endswith(".catalog")


class Catalogs:
    def __init__(self, output: Folder) -> None:
        self._folder = output / PLACE

    def open(self, dataset: str, source: str, screen: str, others: Collection[str]) -> Catalog:
        """A dataset keeps its catalog through a change of its source, or of its name. `others`
        are the recipe's datasets."""
        names, catalog = self._folder.names(), Catalog(dataset, source, screen)
        if name_of(catalog) in names:
            catalog = self._read(name_of(catalog))
        else:
            for each in map(self._read, filter(_is_catalog, names)):
                if (each.source, each.screen) == (source, screen) and each.dataset not in others:
                    catalog = each
        catalog.dataset, catalog.source = dataset, source
        for piece in catalog.pieces.keys() - set(names):  # its files are read again
            for number in catalog.pieces.pop(piece):
                catalog.files.pop(number, None)
        return catalog

    def add(self, catalog: Catalog, entries: list[Entry]) -> None:
        if entries:
            columns = zip(*map(msgspec.structs.astuple, entries), strict=True)
            self._add(catalog, pa.table(list(columns), schema=_SCHEMA))

    def save(self, catalog: Catalog) -> None:
        """It takes out the entries of files that the catalog has forgotten."""
        for piece, numbers in list(catalog.pieces.items()):
            if len(staying := [each for each in numbers if each in catalog.files]) < len(numbers):
                del catalog.pieces[piece]
                if staying:
                    table = self._table(piece)
                    self._add(catalog, table.filter(pc.is_in(table["file"], pa.array(staying))))
        if (data := msgspec.json.encode(catalog)) != self._folder.read(name_of(catalog)):
            self._folder.write(name_of(catalog), data)

    def tables(self, catalog: Catalog) -> Iterator[pa.Table]:
        return read_ahead(self._folder, self._table, list(catalog.pieces))

    def prune(self, ours: Collection[Catalog], *, keeps_others: bool) -> None:
        """Entries that no catalog has, and what ours were under an earlier name, which would
        otherwise be taken up again. Only while holding the lease."""
        names, kept = self._folder.names(), {name_of(each): each for each in ours}
        carried_on = {(each.source, each.screen) for each in ours}
        for name in filter(_is_catalog, set(names) - kept.keys()) if keeps_others else ():
            if ((other := self._read(name)).source, other.screen) not in carried_on:
                kept[name] = other
        used = {piece for each in kept.values() for piece in each.pieces}
        for name in set(names) - used - kept.keys():
            self._folder.remove(name)

    def _add(self, catalog: Catalog, table: pa.Table) -> None:
        pq.write_table(table, sink := pa.BufferOutputStream(), compression="zstd")
        data = sink.getvalue().to_pybytes()
        self._folder.write(name := f"{digest_of(data)}.entries", data)
        catalog.pieces[name] = table["file"].unique().to_pylist()

    def _table(self, name: str) -> pa.Table:
        data = self._folder.read(name) or b""
        if digest_of(data) != name.partition(".")[0]:
            raise self._damaged(name)
        return pq.read_table(pa.py_buffer(data), use_threads=False)

    def _read(self, name: str) -> Catalog:
        with suppress(msgspec.MsgspecError):
            return msgspec.json.decode(self._folder.read(name) or b"", type=Catalog)
        raise self._damaged(name)

    def _damaged(self, name: str) -> InputError:
        return InputError(
            f"{self._folder.path(name)} is missing or damaged.\n  Restore it, or remove it: its "
            "files are then read again, and rows of those that are gone leave the dataset."
        )
