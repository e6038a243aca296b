"""Read the FlatBuffers tables that an AEDAT4 file is made of.

The `flatbuffers` package takes three times as long over the IMU samples, which are a table each.
"""

import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gostop_ros.core.records import Array


class Table:
    """A table whose fields are addressed by their index in the schema.

    Malformed data raises `struct.error` or `ValueError`.

    Args:
        data: The whole buffer.
        pointer: Where in the buffer the offset of the table is stored.
    """

    def __init__(self, data: bytes | memoryview, pointer: int) -> None:
        self._data = data
        self._start = pointer + self._unpack("<I", pointer)
        vtable_start = self._start - self._unpack("<i", self._start)
        vtable_bytes = self._unpack("<H", vtable_start)
        vtable = struct.unpack_from(f"<{vtable_bytes // 2}H", data, vtable_start)
        self._field_offsets = vtable[2:]  # after the sizes of the vtable and of the table

    def scalar(self, field: int, struct_format: str, default: int = 0) -> Any:
        """Return a number, or `default` if the field is not stored."""
        offset = self._offset(field)
        return self._unpack(struct_format, self._start + offset) if offset else default

    def vector(self, field: int, dtype: DTypeLike) -> Array:
        """Return a read-only view of a vector of numbers or structs."""
        start, count = self._locate_vector(field)
        return np.frombuffer(self._data, dtype, count, start)

    def tables(self, field: int) -> Iterator["Table"]:
        """Yield the elements of a vector of tables."""
        start, count = self._locate_vector(field)
        for index in range(count):
            yield Table(self._data, start + 4 * index)

    def _locate_vector(self, field: int) -> tuple[int, int]:
        """Return the position of a vector's first element, and its number of elements."""
        offset = self._offset(field)
        if not offset:
            return 0, 0
        start = self._start + offset + self.scalar(field, "<I")
        return start + 4, self._unpack("<I", start)

    def _offset(self, field: int) -> int:
        """Return a field's offset in the table, or 0 if it is not stored."""
        return int(self._field_offsets[field]) if field < len(self._field_offsets) else 0

    def _unpack(self, struct_format: str, position: int) -> Any:
        return struct.unpack_from(struct_format, self._data, position)[0]
