"""Folders that `datasets` wrote with `save_to_disk`: the files that `load_from_disk` would read."""

from collections.abc import Callable
from pathlib import PurePosixPath
from typing import TypeAlias, TypeVar

import msgspec

from draftset.errors import InputError
from draftset.prompts.skips import listed, printable
from draftset.recipe.dataset import SourceSettings

_Read: TypeAlias = Callable[[str], bytes | None]


class _DataFile(msgspec.Struct):
    filename: str


class _State(msgspec.Struct):
    files: list[_DataFile] = msgspec.field(name="_data_files")


class _Splits(msgspec.Struct):
    splits: list[str]


_Record = TypeVar("_Record", _State, _Splits)


def data_files(
    root: str, names: list[str], read: _Read, settings: SourceSettings
) -> list[str] | None:
    """Of the files that `root` gave, those to read. None if no saved dataset is among them."""
    paths = dict.fromkeys(map(PurePosixPath, names))
    top = PurePosixPath(root)
    folders = dict.fromkeys(
        path.parent for path in paths if path.suffix == ".arrow" and path != top
    )
    states = {
        each: state for each in folders if (state := _load(each / "state.json", _State, read))
    }
    if not states:
        return None
    chosen, saved = [], set(states)
    for folder, state in states.items():
        is_whole = folder.is_relative_to(top)  # and not the part of it that a glob matches
        above = folder.parent / "dataset_dict.json"
        if splits := folder != top and is_whole and _load(above, _Splits, read):
            saved.add(folder.parent)
            if folder.name != _split(splits.splits, settings):
                continue
        elif settings.split and settings.split != folder.name:
            raise InputError(f"{printable(str(folder))} was saved with no splits. Remove `split`.")
        for path in (folder / each.filename for each in state.files):
            if path in paths:
                chosen.append(path)
            elif is_whole:
                raise InputError(f"{printable(str(path))} is missing. Save the dataset again.")
    chosen += [path for path in paths if path.parent not in saved]
    if not chosen:
        raise InputError(f"{settings.source} lacks the saved dataset's files. Save it again.")
    return list(map(str, chosen))


def _split(offered: list[str], settings: SourceSettings) -> str:
    split = settings.split or (offered[0] if len(offered) == 1 else "train")
    if split not in offered:
        raise InputError(
            f"{settings.source} has no split {split!r}.\n  Set `split` to one of {listed(offered)}."
        )
    return split


def _load(path: PurePosixPath, kind: type[_Record], read: _Read) -> _Record | None:
    text = read(str(path))
    try:
        return None if text is None else msgspec.json.decode(text, type=kind)
    except msgspec.DecodeError as error:
        raise InputError(
            f"Cannot read {printable(str(path))}: {error}\n"
            "  Save the dataset again, or give one of its .arrow files as the source."
        ) from None
