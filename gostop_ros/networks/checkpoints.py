"""Read the tensors of a PyTorch checkpoint without torch, and without running anything in it.

The authors' files also hold their training set-up, as objects of other libraries. Each such
object becomes an inert placeholder: no class or function that a file names is ever looked up.
"""

import io
import pickle
import zipfile
import zlib
from collections import OrderedDict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array

_STORAGE_TYPES = {
    "FloatStorage": "<f4",
    "DoubleStorage": "<f8",
    "HalfStorage": "<f2",
    "LongStorage": "<i8",
}
_LARGEST_INDEX_BYTES = 1 << 26
_LARGEST_TOTAL_BYTES = 1 << 30


class _Placeholder:
    """Takes whatever pickle may do to an object."""

    def __init__(self, *_: object, **__: object) -> None:
        pass

    def __call__(self, *_: object, **__: object) -> "_Placeholder":
        return self

    def _ignore(self, *_: object) -> None:
        pass

    __setstate__ = __setitem__ = append = extend = add = _ignore


class _Stored(NamedTuple):
    dtype: str
    member: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda storage, offset, shape, strides, *_: _Stored(
                    storage[1], storage[2], offset, shape, strides
                )
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch", storage if storage in _STORAGE_TYPES:
                return _STORAGE_TYPES[storage]
        return type("Placeholder", (_Placeholder,), {})  # a new one, because pickle can alter it

    def persistent_load(self, pid: Any) -> Any:
        return pid


def _read(archive: zipfile.ZipFile) -> dict[str, Array]:
    (index,) = (info for info in archive.infolist() if info.filename.endswith("/data.pkl"))
    if index.file_size > _LARGEST_INDEX_BYTES:
        raise ValueError("its index is too large")
    contents = _Unpickler(io.BytesIO(archive.read(index))).load()
    stored = {
        k: v for k, v in contents.get("state_dict", contents).items() if isinstance(v, _Stored)
    }
    members = {
        k: archive.getinfo(index.filename.replace("data.pkl", f"data/{v.member}"))
        for k, v in stored.items()
    }
    if (
        sum(max(members[k].file_size, 8 * np.prod(v.shape, dtype=float)) for k, v in stored.items())
        > _LARGEST_TOTAL_BYTES
    ):
        raise ValueError("its tensors are larger than any tracker's")
    tensors = {}
    for key, (type_name, _, offset, shape, strides) in stored.items():
        if type_name not in _STORAGE_TYPES.values():
            raise ValueError(f"{key} has an unknown number type")
        dtype = np.dtype(type_name)
        steps = [stride * dtype.itemsize for stride in strides]
        # NumPy refuses a view that reaches outside the buffer.
        tensors[str(key)] = np.ndarray(
            shape, dtype, archive.read(members[key]), offset * dtype.itemsize, steps
        ).copy()
    return tensors


def read_checkpoint(path: Path) -> dict[str, Array]:
    """The tensors under `state_dict`, or at the top level if there is none."""
    try:
        with zipfile.ZipFile(path) as archive:
            return _read(archive)
    except (
        zipfile.BadZipFile,
        zlib.error,
        pickle.UnpicklingError,
        EOFError,
        LookupError,
        ValueError,
        TypeError,
        AttributeError,
        OverflowError,
        MemoryError,
        RecursionError,
    ) as error:
        raise GostopError(
            f"{path} is not a whole PyTorch checkpoint or safetensors file ({error})."
            " Download it again; unpack a zip of several first"
        ) from None
