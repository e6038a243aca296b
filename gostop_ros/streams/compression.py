"""Decompression with a size limit, of data that may be cut short."""

import bz2
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import lz4.frame

from gostop_ros.core.errors import GostopError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_BLOCK_BYTES = 1 << 28  # of one message, or of one chunk of messages
ZstdError = zstd.ZstdError
ZstdFile = zstd.ZstdFile

_STEP_BYTES = 1 << 20
_ZSTD_CHECKSUM_FLAG = 0b100  # in the byte after the magic number
_SALVAGE_STEP_BYTES = 1 << 12
_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "lz4": lz4.frame.LZ4FrameDecompressor,
    "zstd": zstd.ZstdDecompressor,
    "bz2": bz2.BZ2Decompressor,
}


def decompress(data: bytes | memoryview, method: str) -> bytes:
    """Decompress one block. If it is cut short, return as much as can be recovered.

    Args:
        data: The compressed bytes.
        method: "lz4", "zstd" or "bz2"; or "none" or "" for data that is not compressed.

    Raises:
        GostopError: The method is unknown, the data is corrupt, or the result is too large.
    """
    if method in ("", "none"):
        return bytes(data)
    if method not in _DECOMPRESSORS:
        raise GostopError(f"the compression {method[:20]!r} is not known")
    decompressor = _DECOMPRESSORS[method]()
    try:
        pieces = [decompressor.decompress(data, _STEP_BYTES)]
        while not decompressor.eof and len(pieces[-1]) == _STEP_BYTES:
            if len(pieces) * _STEP_BYTES >= MAX_BLOCK_BYTES:
                raise GostopError(f"a block decompresses to over {MAX_BLOCK_BYTES} bytes")
            pieces.append(decompressor.decompress(b"", _STEP_BYTES))
    except (ZstdError, RuntimeError, OSError) as error:
        raise GostopError(f"a block is not {method}: {error}") from None
    return b"".join(pieces)


def zstd_before_damage(data: bytes) -> bytes:
    """Return what corrupt Zstandard data holds before the damage.

    Data with a checksum gives nothing, because the damage may then show only at its end.
    """
    if len(data) < 5 or data[4] & _ZSTD_CHECKSUM_FLAG:
        return b""
    decompressor = zstd.ZstdDecompressor()
    content = bytearray()
    with suppress(ZstdError, EOFError):
        for start in range(0, len(data), _SALVAGE_STEP_BYTES):
            room = MAX_BLOCK_BYTES - len(content)
            content += decompressor.decompress(data[start : start + _SALVAGE_STEP_BYTES], room)
    return bytes(content) if len(content) < MAX_BLOCK_BYTES else b""
