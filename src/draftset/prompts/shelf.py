"""The prepared files under `store/prompts`. Each is named by a hash, and never changes.

KEY.prepared   a Prepared, written after the files that it names
KEY.selected   the Selection of each dataset, likewise
HASH.rows      conversations in the seeded order: JSON Lines, zstd
HASH.index     for each row, its rank, a hash of its text and whether it has tools
HASH.taken     one bit for each row, up to the last one selected
HASH.copies    for each row selected, how many earlier datasets took it too; only if any did
HASH.skips     a line of text for each row that was skipped
"""

import io
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
import zstandard
from numpy.typing import NDArray

from draftset.errors import InputError
from draftset.storage import Folder

PLACE = "store/prompts"
INDEX = np.dtype([("rank", "S16"), ("content", "S16"), ("has_tools", "?")])


class Shelf:
    def __init__(self, output: Folder) -> None:
        self.folder = output / PLACE

    def put(self, data: bytes, kind: str) -> str:
        name = f"{xxhash.xxh3_128_hexdigest(data)}.{kind}"
        self.folder.write(name, data)
        return name

    def put_file(self, path: Path, kind: str) -> str:
        name = f"{_file_hash(path)}.{kind}"
        with self.folder.writing(name) as draft:
            shutil.move(path, draft)
        return name

    def holds(self, names: list[str]) -> bool:
        return all(map(self.folder.exists, names))

    def get(self, name: str) -> bytes:
        data = self.folder.read(name)
        if data is None or xxhash.xxh3_128_hexdigest(data) != name.partition(".")[0]:
            raise self.damaged(name)
        return data

    def index(self, name: str) -> NDArray[Any]:
        return np.frombuffer(self.get(name), INDEX)

    def rows(self, name: str) -> Iterator[bytes]:
        with self.folder.open(name) as file:
            plain: Any = zstandard.ZstdDecompressor().stream_reader(file, read_size=4 << 20)
            yield from io.BufferedReader(plain, 1 << 20)

    def damaged(self, name: str) -> InputError:
        return InputError(
            f"{self.folder.path(name)} is missing or damaged.\n"
            f"  Remove {self.folder} and run again. It holds no replies, so none is lost."
        )


def _file_hash(path: Path) -> str:
    hasher = xxhash.xxh3_128()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            hasher.update(chunk)
    return hasher.hexdigest()
