"""The vocabulary of an existing draft. Its output layer fits that map and no other."""

import pickle
from pathlib import Path
from typing import Any, TypeAlias
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from draftset.errors import InputError
from draftset.exports import torch_file
from draftset.exports.vocabulary import Vocabulary

Maps: TypeAlias = dict[str, NDArray[Any]]

_NAMES = ("d2t", "t2d")
_IN_A_FOLDER = ("*.safetensors", "d2t*.npy", "*.pt", "pytorch_model*.bin")
_UNREADABLE = (
    *(OSError, EOFError, ValueError, LookupError, TypeError, AttributeError),
    *(BadZipFile, SafetensorError, pickle.UnpicklingError),
)


def read_vocabulary(source: str, model_size: int | None) -> Vocabulary:
    """`source` is a checkpoint's folder, or a safetensors, torch or .npy file."""
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(
            f"There is no checkpoint at {source}.\n"
            "  Give a folder or a file on this machine; `hf download` fetches one from the Hub."
        )
    maps = _read_folder(path) if path.is_dir() else _read_file(path)
    if "d2t" not in maps:
        raise InputError(
            f"{source} holds no d2t, so no draft vocabulary.\n"
            "  If that draft uses the model's whole vocabulary, export without one."
        )
    try:
        return _checked(maps, model_size)
    except ValueError as error:
        raise InputError(
            f"Cannot keep the vocabulary of {source}: {error}.\n"
            "  Give a trained draft of this model, or ask for a new vocabulary."
        ) from None


def _checked(maps: Maps, model_size: int | None) -> Vocabulary:
    d2t, t2d = maps["d2t"], maps.get("t2d")
    if d2t.ndim != 1 or not len(d2t) or d2t.dtype.kind not in "iu":
        raise ValueError("d2t is not a list of integers")
    size = model_size if t2d is None else t2d.size
    if size is None:
        raise ValueError("it has no t2d, and the release does not know the model's vocabulary size")
    if model_size not in (None, size):
        raise ValueError(f"it is for a model of {size:,} tokens, and this one has {model_size:,}")
    ids = np.arange(len(d2t)) + d2t.astype(np.int64)
    if ids[0] < 0 or ids[-1] >= size or (np.diff(ids) <= 0).any():
        raise ValueError(f"d2t does not hold offsets to ascending ids below {size:,}")
    if t2d is not None and not np.array_equal(np.flatnonzero(t2d), ids):
        raise ValueError("d2t and t2d name different tokens")
    return Vocabulary(ids, size)


def _read_folder(folder: Path) -> Maps:
    for pattern in _IN_A_FOLDER:
        found = {path: _read_file(path) for path in sorted(folder.glob(pattern))}
        holders = [path.name for path, maps in found.items() if "d2t" in maps]
        if len(holders) > 1:
            raise InputError(f"{folder} holds several maps. Name one: {', '.join(holders)}.")
        if holders:
            return {name: array for maps in found.values() for name, array in maps.items()}
    return {}


def _read_file(path: Path) -> Maps:
    try:
        if path.suffix == ".npy":
            return _read_npy_pair(path)
        if path.suffix == ".safetensors":
            return _read_safetensors(path)
        return torch_file.load(path, _NAMES)
    except _UNREADABLE as error:
        raise InputError(
            f"Cannot read a vocabulary from {path}: {error}\n"
            "  Give a draft's folder, or its .safetensors, .pt or d2t .npy file."
        ) from error


def _read_npy_pair(path: Path) -> Maps:
    """Either of speculators' two files leads to the other."""
    d2t = path.with_name(path.name.replace("t2d", "d2t"))
    t2d = path.with_name(d2t.name.replace("d2t", "t2d"))
    paths = {"d2t": d2t, "t2d": t2d} if t2d != d2t and t2d.exists() else {"d2t": d2t}
    return {name: np.load(file, allow_pickle=False) for name, file in paths.items()}


def _read_safetensors(path: Path) -> Maps:
    with safe_open(path, framework="numpy") as file:
        keys = {key.rpartition(".")[2]: key for key in file.keys()}  # noqa: SIM118
        return {name: file.get_tensor(keys[name]) for name in _NAMES if name in keys}
