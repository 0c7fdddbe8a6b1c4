"""The journal: a local file that takes each reply as it arrives, until it is sealed.

A frame is a length, a CRC-32 and a MessagePack attempt, so a write that was cut is recognised.
`kill -9` costs only that one reply, and a power failure those since the last `sync`.
"""

import os
import struct
import threading
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import IO

import msgspec

from draftset.errors import TransientError
from draftset.store.attempts import PackedAttempt
from draftset.store.segments import Segments, new_name

_HEADER = struct.Struct("<II")
_FULL_BYTES = 64 << 20
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(PackedAttempt).decode


class Journal:
    """One thread appends while another seals. A run seals only the files that it wrote, and keeps
    them open until then: if it loses its lease, its successor may remove them."""

    def __init__(self, folder: Path, segments: Segments) -> None:
        self._folder = folder
        self._segments = segments
        self._ours: dict[Path, int] = {}  # descriptors
        self._current: int | None = None
        self._size = self._synced_size = 0
        self._unsynced: list[PackedAttempt] = []
        self._unwritten: list[PackedAttempt] = []
        self._appending = threading.Lock()
        self._sealing = threading.RLock()

    @property
    def is_full(self) -> bool:
        return self._size >= _FULL_BYTES

    def append(self, packed: PackedAttempt) -> None:
        """If the disk refuses, this raises, and the attempt waits in memory for the next seal."""
        payload = _encode(packed)
        frame = memoryview(_HEADER.pack(len(payload), zlib.crc32(payload)) + payload)
        with self._appending:
            self._unsynced.append(packed)
            try:
                descriptor = self._descriptor()
                self._size += len(frame)
                while frame:
                    frame = frame[os.write(descriptor, frame) :]
            except OSError as error:
                self._distrust_the_file()
                raise self._failure(error) from error

    def sync(self) -> None:
        """NFS tells only now that a write failed. Such attempts are sealed from memory."""
        with self._sealing:
            with self._appending:
                descriptor, size, count = self._current, self._size, len(self._unsynced)
            try:
                if descriptor is not None and count:
                    os.fsync(descriptor)
            except OSError as error:
                with self._appending:
                    self._distrust_the_file()
                raise self._failure(error) from error
            with self._appending:
                if descriptor == self._current:
                    del self._unsynced[:count]
                    self._synced_size = size

    def seal(self) -> None:
        """Turn what was appended here into segments. Safe to repeat. What came since the last
        `sync` is taken from memory, so a busy run's journal is neither flushed nor read back."""
        with self._sealing:
            if not self._segments.folder.is_local:  # an upload can hang for minutes
                with suppress(TransientError):
                    self.sync()
            with self._appending:
                finished, last, synced_size = dict(self._ours), self._current, self._synced_size
                unsynced = self._leave_the_file()
            try:
                for path, descriptor in finished.items():
                    if descriptor == last:
                        self._seal_file(path, descriptor, synced_size, unsynced)
                    else:
                        self._seal_file(path, descriptor)
            except BaseException:
                if last is not None:
                    self._flush_or_hold(last, unsynced)
                raise
            if unwritten := list(self._unwritten):
                self._segments.write(f"{new_name()}.parquet", unwritten)
                with self._appending:
                    del self._unwritten[: len(unwritten)]

    def adopt(self) -> None:
        """Seal what earlier runs left. Only for a run that has just taken the lease."""
        for path in self._copied():
            path.unlink(missing_ok=True)

    def copy_to_segments(self) -> None:
        """Store what another run has not sealed yet, leaving its files alone."""
        list(self._copied())

    def unsealed(self) -> Iterator[PackedAttempt]:
        """Oldest first. Anyone may read this, also during a run."""
        for path in self._files():
            yield from _read(path)

    def _copied(self) -> Iterator[Path]:
        for path in self._files():
            attempts = list(_read(path))
            name = f"{path.stem}-{len(attempts)}.parquet"  # never the name that its owner gives
            if attempts and not self._segments.folder.exists(name):
                self._segments.write(name, attempts)
            yield path

    def _flush_or_hold(self, descriptor: int, unsynced: list[PackedAttempt]) -> None:
        try:
            os.fsync(descriptor)
        except OSError:
            with self._appending:
                self._unwritten += unsynced

    def _seal_file(
        self,
        path: Path,
        descriptor: int,
        end: int | None = None,
        rest: Iterable[PackedAttempt] = (),
    ) -> None:
        with open(descriptor, "rb", closefd=False) as file:
            self._segments.write(f"{path.stem}.parquet", chain(_frames(file, end), rest))
        path.unlink(missing_ok=True)
        with self._appending:
            del self._ours[path]
        with suppress(OSError):  # all that it held is stored
            os.close(descriptor)

    def _files(self) -> list[Path]:
        return sorted(self._folder.glob("*.journal"))

    def _descriptor(self) -> int:
        if self._current is None:
            self._folder.mkdir(parents=True, exist_ok=True)
            path = self._folder / f"{new_name()}.journal"
            flags = os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_EXCL
            self._current = self._ours[path] = os.open(path, flags, 0o666)
        return self._current

    def _distrust_the_file(self) -> None:
        """Nothing may follow a torn frame."""
        self._unwritten += self._leave_the_file()

    def _leave_the_file(self) -> list[PackedAttempt]:
        """Gives its attempts that are not known to be on the disk."""
        unsynced = self._unsynced
        self._current, self._size, self._synced_size, self._unsynced = None, 0, 0, []
        return unsynced

    def _failure(self, error: OSError) -> TransientError:
        return TransientError(
            f"Cannot write the journal in {self._folder}: {error.strerror}.\n"
            "  Stored replies are safe. Make room, then run again."
        )


def _read(path: Path) -> Iterator[PackedAttempt]:
    with suppress(FileNotFoundError), path.open("rb") as file:  # it may be sealed meanwhile
        yield from _frames(file)


def _frames(file: IO[bytes], end: int | None = None) -> Iterator[PackedAttempt]:
    end = file.seek(0, os.SEEK_END) if end is None else end
    file.seek(0)
    while len(header := file.read(_HEADER.size)) == _HEADER.size:
        length, checksum = _HEADER.unpack(header)
        if not 0 < length <= end - file.tell():
            return
        if zlib.crc32(payload := file.read(length)) == checksum:
            yield _decode(payload)
