"""Write pictures to a video file."""

import os
from pathlib import Path

import cv2

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array
from gostop_ros.drawing.overlay import OVERLAY_RATE_HZ

_PROBE_BYTES = 1 << 16


class Video:
    """A context manager that writes an .mp4 or .avi file, at the size of its first picture."""

    def __init__(self, path: Path) -> None:
        if path.suffix.lower() not in (".mp4", ".avi"):
            raise GostopError(f"the video {path.name} must be named .mp4 or .avi")
        self._path = path
        self._writer: cv2.VideoWriter | None = None
        self._picture_count = 0

    def write(self, image: Array) -> None:
        """Append one BGR picture."""
        if not self._writer:
            height, width = image.shape[:2]
            codec = cv2.VideoWriter.fourcc(*"mp4v")
            self._writer = cv2.VideoWriter(str(self._path), codec, OVERLAY_RATE_HZ, (width, height))
        self._writer.write(image)
        self._picture_count += 1

    def __enter__(self) -> "Video":
        return self

    def __exit__(self, exception_type: object, *_: object) -> None:
        if self._writer and self._writer.isOpened():
            self._writer.release()
            if exception_type is None and self._path.is_file():
                self._check_file()
        elif exception_type is None:
            raise GostopError(f"no picture could be written to {self._path.name}")

    def _check_file(self) -> None:
        """Raise unless the file is whole. OpenCV does not report a write that fails."""
        size_bytes = self._path.stat().st_size
        with self._path.open("ab") as file:
            file.write(bytes(_PROBE_BYTES))  # on a full disk, this raises the system's own error
        os.truncate(self._path, size_bytes)

        capture = cv2.VideoCapture(str(self._path))
        capture.set(cv2.CAP_PROP_FORMAT, -1)  # count the pictures without decoding them
        count = sum(1 for _ in iter(capture.grab, False))
        capture.release()
        if count != self._picture_count:
            raise GostopError(
                f"only {count} of {self._picture_count} pictures reached {self._path.name}"
            )
