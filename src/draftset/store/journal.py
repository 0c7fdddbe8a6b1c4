"""The journal: a local file that takes each reply as it arrives, until it is sealed.

A frame is a length, a CRC-32 and a MessagePack attempt, so a write cut by `kill -9` or a power
failure is recognised and costs only that one reply.
"""

import os
import struct
import threading
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from draftset.errors import TransientError
from draftset.store.attempts import PackedAttempt
from draftset.store.segments import Segments

_HEADER = struct.Struct("<II")
_FULL_BYTES = 64 << 20
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(PackedAttempt).decode


class Journal:
    """Only the lease's holder may append or seal. One thread appends while another seals."""

    def __init__(self, folder: Path, segments: Segments) -> None:
        self._folder = folder
        self._segments = segments
        self._file: int | None = None
        self._size = 0
        self._unwritten: list[PackedAttempt] = []
        self._appending = threading.Lock()
        self._sealing = threading.Lock()

    @property
    def is_full(self) -> bool:
        return self._size >= _FULL_BYTES

    def append(self, packed: PackedAttempt) -> None:
        """If the disk refuses, this raises, and the attempt waits in memory for the next seal."""
        payload = _encode(packed)
        frame = memoryview(_HEADER.pack(len(payload), zlib.crc32(payload)) + payload)
        with self._appending:
            try:
                descriptor = self._descriptor()
                self._size += len(frame)
                while frame:
                    frame = frame[os.write(descriptor, frame) :]
            except OSError as error:
                self._unwritten.append(packed)
                self._close()  # nothing may follow a torn frame
                raise TransientError(
                    f"Cannot write the journal in {self._folder}: {error.strerror}.\n"
                    "  Stored replies are safe. Make room, then run again."
                ) from error

    def seal(self) -> None:
        """Turn every journal file into a segment, a dead run's included. Safe to repeat."""
        with self._sealing:
            with self._appending:
                self._close()
                finished, unwritten = self._files(), list(self._unwritten)
            for path in finished:
                if next(_read(path), None):
                    self._segments.write(f"{path.stem}.parquet", _read(path))
                path.unlink()
            if unwritten:
                self._segments.write(f"{_new_name()}.parquet", unwritten)
                with self._appending:
                    del self._unwritten[: len(unwritten)]

    def unsealed(self) -> Iterator[PackedAttempt]:
        """Oldest first. Anyone may read this, also during a run."""
        for path in self._files():
            yield from _read(path)

    def copy_to_segments(self) -> None:
        """Store what another run has not sealed yet, leaving its files alone."""
        for path in self._files():
            attempts = list(_read(path))
            name = f"{path.stem}-{len(attempts)}.parquet"
            if attempts and not self._segments.folder.exists(name):
                self._segments.write(name, attempts)

    def _files(self) -> list[Path]:
        return sorted(self._folder.glob("*.journal"))

    def _descriptor(self) -> int:
        if self._file is None:
            self._folder.mkdir(parents=True, exist_ok=True)
            path = self._folder / f"{_new_name()}.journal"
            self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        return self._file

    def _close(self) -> None:
        if self._file is not None:
            os.close(self._file)
        self._file, self._size = None, 0


def _new_name() -> str:
    return f"{time.time_ns() // 1000:016d}-{uuid.uuid4().hex[:8]}"


def _read(path: Path) -> Iterator[PackedAttempt]:
    with suppress(FileNotFoundError), path.open("rb") as file:  # it may be sealed meanwhile
        size = os.fstat(file.fileno()).st_size
        while len(header := file.read(_HEADER.size)) == _HEADER.size:
            length, checksum = _HEADER.unpack(header)
            if not 0 < length <= size - file.tell():
                return
            if zlib.crc32(payload := file.read(length)) == checksum:
                yield _decode(payload)
