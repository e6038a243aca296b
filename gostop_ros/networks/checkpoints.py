"""Read the tensors of a PyTorch checkpoint without torch, and without running anything in it.

A checkpoint is a zip archive. Its `data.pkl` is a pickle that describes each tensor as a strided
view of a storage, and each storage's bytes are in a member `data/KEY`.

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

_STORAGE_DTYPES = {
    "FloatStorage": "<f4",
    "DoubleStorage": "<f8",
    "HalfStorage": "<f2",
    "LongStorage": "<i8",
}
_MAX_ITEM_BYTES = 8
_MAX_PICKLE_BYTES = 1 << 26
_MAX_TOTAL_BYTES = 1 << 30
# What reading a corrupt archive or pickle can raise.
_READ_ERRORS = (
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
)


class _Placeholder:
    """Accepts and ignores everything that pickle may do to an object."""

    def __init__(self, *_: object, **__: object) -> None:
        pass

    def __call__(self, *_: object, **__: object) -> "_Placeholder":
        return self

    def _ignore(self, *_: object) -> None:
        pass

    __setstate__ = _ignore
    __setitem__ = _ignore
    append = _ignore
    extend = _ignore
    add = _ignore


class _TensorView(NamedTuple):
    """Where a tensor lies in its storage. The offset and the strides count elements."""

    dtype: str
    storage_key: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Unpickler(pickle.Unpickler):
    """Turns tensors into `_TensorView`s, and objects of any other class into placeholders."""

    def find_class(self, module: str, name: str) -> Any:
        # The functions and the class are made anew for each call, because a pickle can set
        # attributes on whatever it is given.
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor_v2":
                # `storage` is a persistent id: ("storage", type, key, device, size).
                return lambda storage, offset, shape, strides, *_: _TensorView(
                    storage[1], storage[2], offset, shape, strides
                )
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch", storage_type if storage_type in _STORAGE_DTYPES:
                return _STORAGE_DTYPES[storage_type]
        return type("Placeholder", (_Placeholder,), {})

    def persistent_load(self, pid: Any) -> Any:
        return pid


def _copy_tensor(name: str, view: _TensorView, storage: bytes) -> Array:
    """Return a copy of the tensor that `view` describes in a storage's bytes."""
    if view.dtype not in _STORAGE_DTYPES.values():
        raise ValueError(f"{name} has an unknown number type")
    dtype = np.dtype(view.dtype)
    offset_bytes = view.offset * dtype.itemsize
    strides_bytes = [stride * dtype.itemsize for stride in view.strides]
    # NumPy refuses a view that reaches outside the buffer.
    return np.ndarray(view.shape, dtype, storage, offset_bytes, strides_bytes).copy()


def _read_archive(archive: zipfile.ZipFile) -> dict[str, Array]:
    (index,) = (info for info in archive.infolist() if info.filename.endswith("/data.pkl"))
    if index.file_size > _MAX_PICKLE_BYTES:
        raise ValueError("its index is too large")
    contents = _Unpickler(io.BytesIO(archive.read(index))).load()
    state_dict = contents.get("state_dict", contents)
    views = {name: view for name, view in state_dict.items() if isinstance(view, _TensorView)}

    members = {}
    total_bytes = 0.0
    for name, view in views.items():
        member_name = index.filename.replace("data.pkl", f"data/{view.storage_key}")
        members[name] = archive.getinfo(member_name)
        # With a stride of 0, a tensor can be larger than its storage.
        tensor_bytes = _MAX_ITEM_BYTES * np.prod(view.shape, dtype=float)
        total_bytes += max(members[name].file_size, tensor_bytes)
    if total_bytes > _MAX_TOTAL_BYTES:
        raise ValueError("its tensors are larger than any tracker's")

    return {
        str(name): _copy_tensor(name, view, archive.read(members[name]))
        for name, view in views.items()
    }


def read_checkpoint(path: Path) -> dict[str, Array]:
    """Return the tensors under a checkpoint's `state_dict`, or at its top level if it has none.

    Raises:
        GostopError: The file is corrupt, too large, or not a checkpoint.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            return _read_archive(archive)
    except _READ_ERRORS as error:
        raise GostopError(
            f"{path} is not a complete PyTorch checkpoint or safetensors file ({error})."
            " Download it again; if it is a zip of several checkpoints, unpack it first"
        ) from None
