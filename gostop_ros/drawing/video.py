"""Write pictures to a video file."""

from pathlib import Path

import cv2

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array
from gostop_ros.drawing.overlay import OVERLAY_RATE_HZ


class Video:
    """A context manager that writes an .mp4 or .avi file, at the size of its first picture."""

    def __init__(self, path: Path) -> None:
        if path.suffix.lower() not in (".mp4", ".avi"):
            raise GostopError(f"the video {path.name} must be named .mp4 or .avi")
        self._path = path
        self._writer: cv2.VideoWriter | None = None

    def write(self, image: Array) -> None:
        """Append one BGR picture."""
        if not self._writer:
            height, width = image.shape[:2]
            codec = cv2.VideoWriter.fourcc(*"mp4v")
            self._writer = cv2.VideoWriter(str(self._path), codec, OVERLAY_RATE_HZ, (width, height))
        self._writer.write(image)

    def __enter__(self) -> "Video":
        return self

    def __exit__(self, exception_type: object, *_: object) -> None:
        if self._writer and self._writer.isOpened():
            self._writer.release()
        elif exception_type is None:
            raise GostopError(f"no picture could be written to {self._path.name}")
