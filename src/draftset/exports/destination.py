"""The folder that an export goes to. Other people's files may be there too.

An export is written aside and moved in only once it is whole. A record in the folder lists the
files that draftset wrote, and no others are ever replaced or removed.
"""

import fcntl
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from draftset.errors import InputError, StoppedEarly
from draftset.exports.exported import Exported
from draftset.storage import Folder

_RECORD = ".draftset-export"


class _Record(BaseModel):
    # Bytes by name, in the order of staging. The pattern keeps every name inside the folder.
    files: dict[Annotated[str, Field(pattern=r"^\w[^/]*(/\w[^/]*)?$")], int] = {}
    key: str = ""
    exported: Exported | None = None  # None while the files are being moved in


class Staging:
    """An export in the making.

    The files named first are the first to be removed and the last to arrive. So a format begins
    with the file that its reader opens first, and whoever finds that file finds all of them.
    """

    def __init__(self, to: Folder, scratch: Path) -> None:
        self._to = to
        self._scratch = scratch
        self._older = _read_record(to).files
        self._staged: dict[str, Path] = {}

    def file(self, name: str) -> Path:
        """A local path to fill."""
        if name not in self._older and self._to.exists(name):
            raise InputError(
                f"Cannot export to {self._to}: it holds a {name} that no export wrote.\n"
                "  Choose another folder, or move that file away."
            )
        return self._staged.setdefault(name, self._scratch / str(len(self._staged)))

    def commit(self, key: str, exported: Exported) -> None:
        sizes = {name: path.stat().st_size for name, path in self._staged.items()}
        self._note(_Record(files=self._older | sizes))
        for name in self._older:
            self._remove(name)
        for name, path in reversed(self._staged.items()):
            with self._to.writing(name) as draft:
                shutil.move(path, draft)
        self._note(_Record(files=sizes, key=key, exported=exported))

    def _note(self, record: _Record) -> None:
        self._to.write(_RECORD, record.model_dump_json(indent=1).encode())

    def _remove(self, name: str) -> None:
        self._to.remove(name)
        if self._to.is_local and "/" in name:
            with suppress(OSError):  # a folder that still holds something stays
                Path(self._to.path(name)).parent.rmdir()


def already_exported(to: Folder, key: str) -> Exported | None:
    """The export in the folder, if it was made from the same inputs and is still all there."""
    record = _read_record(to)
    if record.key != key:
        return None
    for name, size in record.files.items():
        parent, _, base = name.rpartition("/")
        if (to / parent if parent else to).sizes().get(base) != size:
            return None
    return record.exported


@contextmanager
def staging(to: Folder) -> Iterator[Staging]:
    scratch = _scratch_inside(to) if to.is_local else TemporaryDirectory(prefix="draftset-")
    try:
        with scratch as folder:
            yield Staging(to, Path(folder))
    except OSError as error:
        raise InputError(
            f"Cannot export to {to}: {error}\n  Check the path, its permissions and the free space."
        ) from error


@contextmanager
def _scratch_inside(to: Folder) -> Iterator[str]:
    """On the folder's own disk, and under one name, so that a killed export is cleared up."""
    scratch = Path(to.path(f"{_RECORD}.unfinished"))
    scratch.parent.mkdir(parents=True, exist_ok=True)
    with Path(to.path(f"{_RECORD}.lock")).open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StoppedEarly(f"Another export is writing to {to}. Wait for it to end.") from None
        scratch.mkdir(exist_ok=True)
        try:
            yield str(scratch)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _read_record(to: Folder) -> _Record:
    try:
        return _Record.model_validate_json(to.read(_RECORD) or b"{}")
    except ValidationError:
        raise InputError(
            f"{to.path(_RECORD)} is damaged, so draftset cannot tell which files there are its "
            "own.\n  Export to an empty folder."
        ) from None
