"""The beginnings of replies that are under way, kept so that any run can go on from them.

They are no attempts, and no gate or release sees them. A file in `store/unfinished` holds what
they gained since the file before it. Now and then one holds them whole, and the others go.
"""

import logging
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import msgspec
import zstandard
from msgspec import Struct

from draftset.errors import DraftsetError
from draftset.records import Origin, TokenIds
from draftset.storage import Folder, read_ahead
from draftset.store.attempts import to_bytes, to_ids
from draftset.store.segments import new_name

logger = logging.getLogger(__name__)

_MOST_FILES = 20


@dataclass(eq=False, slots=True)
class Beginning:
    """One reply's. Its `output_ids` only grow."""

    prompt_ids: TokenIds
    output_ids: TokenIds
    origin: Origin  # of its last token
    updated: float

    @property
    def output_tokens(self) -> int:
        return len(self.output_ids)


class _Piece(Struct, array_like=True):
    key: str
    lineage: str  # two runs can go on from one beginning in different ways
    start: int
    prompt_ids: bytes  # only where `start` is 0
    output_ids: bytes
    origin: Origin
    updated: float


@dataclass
class _Saved:
    beginning: Beginning
    lineage: str
    tokens: int


class Beginnings:
    def __init__(self, folder: Folder, fallback: Folder) -> None:
        """`fallback` is on this machine, and takes what `folder` cannot."""
        self.not_removed: DraftsetError | None = None  # why replaced files are still there
        self._folders = [folder, fallback]
        self._files: list[tuple[Folder, str]] = []  # that were read or written here
        self._saved: dict[str, _Saved] = {}
        self._saving = threading.Lock()

    @cached_property
    def by_key(self) -> dict[str, Beginning]:
        """Read once. A run then adds to it, and removes what it finishes."""
        files = [(folder, name) for folder in self._folders for name in folder.names()]
        files.sort(key=lambda file: file[1])
        read = read_ahead(self._folders[0], lambda file: _read(*file), files)
        found = _joined(piece for pieces in read for piece in pieces)
        self._files = files
        return found

    def keep_only(self, is_wanted: Callable[[str, Beginning], bool]) -> None:
        for key, beginning in list(self.by_key.items()):
            if not is_wanted(key, beginning):
                del self.by_key[key]

    def save(self, *, whole: bool = False) -> None:
        """It may run in a thread while the beginnings grow."""
        with self._saving:
            whole = whole or not self._saved or len(self._files) >= _MOST_FILES
            saved: dict[str, _Saved] = {}
            pieces = list(self._gains({} if whole else self._saved, saved))
            older = list(self._files)
            if pieces:
                self._write(pieces)
            self._saved = saved
            if whole:
                del self._files[: len(older)]
                self._remove(older)

    def _remove(self, files: list[tuple[Folder, str]]) -> None:
        """Files that stay do no harm, and the next run tries again."""
        try:
            for folder, name in files:
                folder.remove_files([name])
        except DraftsetError as error:
            if not self.not_removed:
                logger.warning("Older copies of the unfinished replies were not removed. %s", error)
            self.not_removed = error

    def _gains(self, before: dict[str, _Saved], after: dict[str, _Saved]) -> Iterator[_Piece]:
        for key, beginning in self.by_key.copy().items():
            known, ids = before.get(key), beginning.output_ids
            if known is None or known.beginning is not beginning:
                known = _Saved(beginning, uuid.uuid4().hex, 0)
            after[key] = _Saved(beginning, known.lineage, len(ids))
            if len(ids) > (start := known.tokens):
                tokens = b"" if start else to_bytes(beginning.prompt_ids), to_bytes(ids[start:])
                facts = beginning.origin, beginning.updated
                yield _Piece(key, known.lineage, start, *tokens, *facts)

    def _write(self, pieces: list[_Piece]) -> None:
        packer = zstandard.ZstdCompressor(level=1, write_checksum=True)
        data, name = packer.compress(msgspec.msgpack.encode(pieces)), f"{new_name()}.zst"
        folder, fallback = self._folders
        try:
            folder.write(name, data)
        except DraftsetError:
            (folder := fallback).write(name, data)
        self._files.append((folder, name))


def _read(folder: Folder, name: str) -> list[_Piece]:
    if (data := folder.read(name)) is None:  # a live run has replaced it
        return []
    try:
        return msgspec.msgpack.decode(zstandard.decompress(data), type=list[_Piece])
    except (zstandard.ZstdError, msgspec.DecodeError):
        logger.warning("%s is damaged, so its tokens are made again.", folder.path(name))
        return []


def _joined(pieces: Iterable[_Piece]) -> dict[str, Beginning]:
    lineages: dict[str, list[_Piece]] = {}
    for piece in pieces:
        earlier = lineages.setdefault(piece.lineage, [])
        if piece.start == (earlier[-1].start + len(earlier[-1].output_ids) // 4 if earlier else 0):
            earlier.append(piece)
    return {
        parts[0].key: Beginning(
            to_ids(parts[0].prompt_ids),
            to_ids(b"".join(part.output_ids for part in parts)),
            parts[-1].origin,
            parts[-1].updated,
        )
        for parts in sorted(filter(None, lineages.values()), key=lambda parts: parts[-1].updated)
    }
