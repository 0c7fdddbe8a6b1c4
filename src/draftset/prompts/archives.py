"""The data files inside a zip archive."""

import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from zipfile import ZipFile

from draftset.errors import InputError
from draftset.prompts.files import FORMATS, SourceFile, format_of, without_stray_logs
from draftset.prompts.skips import printable


def is_archive(name: str) -> bool:
    return name.lower().endswith(".zip")


def unpacked(files: Iterable[SourceFile]) -> Iterator[SourceFile]:
    for file in files:
        yield from unzipped(file) if is_archive(file.name) else [file]


def unzipped(archive: SourceFile) -> Iterator[SourceFile]:
    """Each is on this machine until the next is asked for, and never under the name it brings."""
    try:
        with ZipFile(archive.path) as opened, TemporaryDirectory(prefix="draftset-") as scratch:
            names, copy = _data_among(sorted(set(opened.namelist()))), Path(scratch, "member")
            if not names:
                raise ValueError(f"it holds no file of {', '.join(FORMATS)}")
            if any(name.endswith(".arrow") for name in names) and any(map(_is_state, names)):
                raise ValueError("it holds a saved dataset, whose splits would be mixed")
            for name in names:
                with opened.open(name) as member, copy.open("wb") as written:
                    shutil.copyfileobj(member, written)
                yield SourceFile(f"{archive.name}/{name}", copy)
    except Exception as error:  # each way of compressing or locking has errors of its own
        raise InputError(
            f"Cannot unzip {printable(archive.name)}: {error}\n"
            "  Unpack it yourself, and give its prompt files as the source."
        ) from error


def _is_state(name: str) -> bool:
    return PurePosixPath(name).name == "state.json"


def _data_among(names: list[str]) -> list[str]:
    shown = [
        name
        for name in names
        if not name.endswith("/")
        and not any(part.startswith((".", "__MACOSX")) for part in PurePosixPath(name).parts)
    ]
    data = without_stray_logs([name for name in shown if format_of(name) in FORMATS])
    return [name for name in data if format_of(name) != ".txt"] or data
