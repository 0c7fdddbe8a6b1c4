"""Keys hold a model folder's path. When the folder has moved, they keep the path that it had."""

import logging
import os
from contextlib import suppress
from pathlib import Path

import xxhash
from pydantic import BaseModel

from draftset.recipe.model import ModelSettings
from draftset.recipe.recipe import Recipe
from draftset.store.store import Store

logger = logging.getLogger(__name__)

_NOTE = "model_folders"
_BLOCKS, _BLOCK_BYTES = 16, 4096  # of each file


class _Folder(BaseModel):
    path: str  # where it was last
    output: str  # and the output, then
    fingerprint: str = ""


class _Known(BaseModel):
    by_stored_id: dict[str, _Folder] = {}


def stored_model(recipe: Recipe, store: Store) -> ModelSettings:
    """The recipe's model, with the id that its replies are stored under."""
    model = recipe.model
    if not Path(model.id).is_absolute():
        return model
    known = _known(store)
    stored = [name for name, each in known.items() if each.path == model.id]
    if not stored and model.id not in known:
        stored = [name for name, each in known.items() if _has_moved(each, model.id, store)]
    return model.model_copy(update={"id": stored[-1]}) if stored else model


def remember_folder(recipe: Recipe, stored: ModelSettings, store: Store) -> None:
    if Path(path := recipe.model.id).is_absolute():
        known = _known(store)
        now = _Folder(path=path, output=store.output.url, fingerprint=fingerprint_of(path))
        if (before := known.get(stored.id)) and before.path != path:
            logger.info("The model has moved from %s, and its replies are reused.", before.path)
        if before != now:
            store.write_note(_NOTE, _Known(by_stored_id=known | {stored.id: now}))


def stored_fingerprint(stored: ModelSettings, store: Store) -> str:
    """Of the folder that another output's replies came from. Empty if that cannot be told."""
    folder = _known(store).get(stored.id) or _Folder(path=stored.id, output="")
    return folder.fingerprint or (fingerprint_of(folder.path) if Path(folder.path).is_dir() else "")


def _known(store: Store) -> dict[str, _Folder]:
    """A store of format 1 has only its last recipe to tell."""
    without_it = "the replies of a model folder that has moved are then generated again"
    if note := store.read_note(_NOTE, _Known, without_it):
        return note.by_stored_id
    last = store.read_note("recipe", Recipe)
    if last is None or not Path(last.model.id).is_absolute():
        return {}
    return {last.model.id: _Folder(path=last.model.id, output=last.output.path)}


def _has_moved(before: _Folder, path: str, store: Store) -> bool:
    """Not for any two folders that look alike: each may hold only a tokenizer."""
    outputs = before.output, store.output.url
    is_local = all("://" not in each and each for each in outputs)
    with_output = is_local and os.path.relpath(before.path, outputs[0]) == os.path.relpath(
        path, outputs[1]
    )
    if not before.fingerprint:
        return bool(with_output)
    alone = Path(before.path).name == Path(path).name and not Path(before.path).exists()
    return bool(with_output or alone) and before.fingerprint == fingerprint_of(path)


def fingerprint_of(folder: str) -> str:
    """Of a few blocks of each file, since the weights can take a terabyte."""
    hasher = xxhash.xxh3_128()
    for file in sorted(Path(folder).glob("[!.]*")):
        with suppress(OSError), file.open("rb") as data:
            size = data.seek(0, os.SEEK_END)
            hasher.update(os.fsencode(f"{file.name} {size}"))
            for block in range(_BLOCKS):
                data.seek(size * block // _BLOCKS)
                hasher.update(data.read(_BLOCK_BYTES))
    return hasher.hexdigest()
