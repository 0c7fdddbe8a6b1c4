"""Flat integer tensors in `torch.save`'s format, without torch.

The file is a zip archive. `*/data.pkl` is a pickle in which each tensor is a call of
`torch._utils._rebuild_tensor_v2` on a reference to its bytes, `*/data/<key>`.
"""

import pickle
import struct
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_STORAGES = {"LongStorage": "<i8", "IntStorage": "<i4", "BoolStorage": "|b1"}
_LARGEST_PICKLE = 64 << 20  # it holds names and shapes, never a tensor's bytes


def save(path: Path, tensors: Mapping[str, NDArray[Any]]) -> None:
    items = b"".join(_text(name) + _tensor(name, array) for name, array in tensors.items())
    mapping = pickle.EMPTY_DICT + pickle.MARK + items + pickle.SETITEMS
    members = {
        "data.pkl": pickle.PROTO + b"\x02" + mapping + pickle.STOP,
        "byteorder": b"little",
        "version": b"3\n",
        **{f"data/{name}": array.tobytes() for name, array in tensors.items()},
    }
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(f"archive/{name}"), data)


def load(path: Path, names: tuple[str, ...]) -> dict[str, NDArray[Any]]:
    """Those of the named tensors that the file holds, in a state dict or one level above it.

    Nothing that the pickle names is imported or called.
    """
    with zipfile.ZipFile(path) as archive:
        root = archive.namelist()[0].partition("/")[0]
        if archive.getinfo(f"{root}/data.pkl").file_size > _LARGEST_PICKLE:
            raise ValueError(f"its index is over {_LARGEST_PICKLE >> 20} MB")
        with archive.open(f"{root}/data.pkl") as file:
            top = _Unpickler(file).load()
        if not isinstance(top, dict):
            raise ValueError("it holds no state dict")
        found = {}
        for state in (top, *(value for value in top.values() if isinstance(value, dict))):
            for key, tensor in state.items():
                name = str(key).rpartition(".")[2]
                if name in names and isinstance(tensor, _Tensor):
                    found[name] = tensor.read(archive.read(f"{root}/data/{tensor.key}"))
        return found


class _Tensor(NamedTuple):
    storage: str
    key: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def read(self, data: bytes) -> NDArray[Any]:
        if self.storage not in _STORAGES or self.strides != (1,):
            raise ValueError("the map is not a flat tensor of integers")
        values = np.frombuffer(data, _STORAGES[self.storage])
        return values[self.offset : self.offset + self.shape[0]]


class _Inert(dict[Any, Any]):
    """Stands in for every class and function that a pickle names, and does nothing."""

    def __init__(self, *_: object, **__: object) -> None:
        pass

    def _ignore(self, *_: object) -> None:
        pass

    __setstate__ = __call__ = append = extend = _ignore


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda storage, *layout: _Tensor(*storage, *layout[:3])
        return name if module == "torch" and name.endswith("Storage") else _Inert

    def persistent_load(self, reference: Any) -> Any:
        return reference[1:3]  # of ("storage", its type, its key, its device, its size)


def _tensor(key: str, array: NDArray[Any]) -> bytes:
    kind = next(name for name, dtype in _STORAGES.items() if array.dtype == dtype)
    size = _number(len(array))
    storage = _tuple(_text("storage"), _name("torch", kind), _text(key), _text("cpu"), size)
    no_hooks = _name("collections", "OrderedDict") + pickle.EMPTY_TUPLE + pickle.REDUCE
    layout = _number(0), _tuple(size), _tuple(_number(1))  # offset, shape, strides
    arguments = _tuple(storage + pickle.BINPERSID, *layout, pickle.NEWFALSE, no_hooks)
    return _name("torch._utils", "_rebuild_tensor_v2") + arguments + pickle.REDUCE


def _name(module: str, name: str) -> bytes:
    return pickle.GLOBAL + f"{module}\n{name}\n".encode()


def _text(text: str) -> bytes:
    return pickle.BINUNICODE + struct.pack("<I", len(text.encode())) + text.encode()


def _number(number: int) -> bytes:
    return pickle.BININT + struct.pack("<i", number)


def _tuple(*items: bytes) -> bytes:
    return pickle.MARK + b"".join(items) + pickle.TUPLE
