"""Decompress what recorders write, within a limit, and as far as it goes if it is cut short."""

import bz2
import sys
from collections.abc import Callable
from typing import Any

import lz4.frame

from gostop_ros.core.errors import GostopError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_BLOCK_BYTES = 1 << 28  # of one message, or of one chunk of them
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
ZstdError, open_zstd = zstd.ZstdError, zstd.ZstdFile
_STEP_BYTES = 1 << 20
_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "lz4": lz4.frame.LZ4FrameDecompressor,
    "zstd": zstd.ZstdDecompressor,
    "bz2": bz2.BZ2Decompressor,
}


def decompress(data: bytes | memoryview, method: str) -> bytes | memoryview:
    """Decompress one block. The method is lz4, zstd, bz2, or none or empty for none."""
    if method in ("", "none"):
        return data
    if method not in _DECOMPRESSORS:
        raise GostopError(f"the compression {method[:20]!r} is not known")
    decompressor = _DECOMPRESSORS[method]()
    try:
        parts = [decompressor.decompress(data, _STEP_BYTES)]
        while not decompressor.eof and len(parts[-1]) == _STEP_BYTES:
            if len(parts) * _STEP_BYTES >= MAX_BLOCK_BYTES:
                raise GostopError(f"a block unpacks to over {MAX_BLOCK_BYTES} bytes")
            parts.append(decompressor.decompress(b"", _STEP_BYTES))
    except (ZstdError, RuntimeError, OSError) as error:
        raise GostopError(f"a block is not {method}: {error}") from None
    return b"".join(parts)
