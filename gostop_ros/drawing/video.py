"""Write pictures to a video file."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import cv2

from gostop_ros.core.errors import GostopError
from gostop_ros.core.outputs import check_room
from gostop_ros.core.records import Array
from gostop_ros.drawing.overlay import OVERLAY_RATE_HZ

_H264_CRF = 20  # lower is finer
_GIF_QUALITY = 60  # out of 100


class Video:
    """A context manager that writes an .mp4, .gif or .avi file, at the size of its first picture.

    An .mp4 file holds H.264, which browsers play and OpenCV's wheels cannot write.
    """

    def __init__(self, path: Path) -> None:
        if path.suffix.lower() not in _ENCODERS:
            raise GostopError(f"the video {path.name} must be named .mp4, .gif or .avi")
        self._path = path
        self._encoder: Any = None
        self._open_encoder = ExitStack()

    def write(self, image: Array) -> None:
        """Append one BGR picture."""
        height, width = image.shape[:2]
        # Video codecs need even sides.
        image = cv2.copyMakeBorder(image, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
        with self._naming_failures():
            if not self._encoder:
                encoder = _ENCODERS[self._path.suffix.lower()](self._path, image.shape[1::-1])
                self._encoder = self._open_encoder.enter_context(encoder)
            self._encoder.write(cv2.cvtColor(image, cv2.COLOR_BGR2RGB))

    def __enter__(self) -> "Video":
        return self

    def __exit__(self, exception_type: object, *_: object) -> None:
        with self._naming_failures():
            self._open_encoder.close()
        if exception_type is None:
            if not self._encoder:
                raise GostopError(f"no picture could be written to {self._path.name}")
            check_room(self._path)

    @contextmanager
    def _naming_failures(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # faery raises this class itself
            check_room(self._path)
            raise GostopError(f"cannot write {self._path.name}: {error}") from error


class _AviEncoder:
    """OpenCV's writer, with the interface of faery's encoders."""

    def __init__(self, path: Path, size: tuple[int, ...]) -> None:
        self._path = path
        codec = cv2.VideoWriter.fourcc(*"mp4v")
        self._writer = cv2.VideoWriter(str(path), codec, OVERLAY_RATE_HZ, size)
        self._picture_count = 0

    def write(self, rgb: Array) -> None:
        self._writer.write(cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))
        self._picture_count += 1

    def __enter__(self) -> "_AviEncoder":
        return self

    def __exit__(self, *_: object) -> None:
        """Close the file, and raise unless it is whole. OpenCV does not report a failed write."""
        self._writer.release()
        capture = cv2.VideoCapture(str(self._path))
        capture.set(cv2.CAP_PROP_FORMAT, -1)  # count the pictures without decoding them
        count = sum(1 for _ in iter(capture.grab, False))
        capture.release()
        if count != self._picture_count:
            raise RuntimeError(f"only {count} of {self._picture_count} pictures reached it")


def _mp4_encoder(path: Path, size: tuple[int, ...]) -> Any:
    from faery.extension import mp4

    return mp4.Encoder(path, size, OVERLAY_RATE_HZ, _H264_CRF, "veryfast", "none", "high")


def _gif_encoder(path: Path, size: tuple[int, ...]) -> Any:
    from faery.extension import gif

    return gif.Encoder(path, size, OVERLAY_RATE_HZ, _GIF_QUALITY, fast=True)


_ENCODERS = {".mp4": _mp4_encoder, ".gif": _gif_encoder, ".avi": _AviEncoder}
