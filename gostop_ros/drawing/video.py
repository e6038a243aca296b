"""Write pictures to a video file."""

from pathlib import Path

import cv2

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array
from gostop_ros.drawing.overlay import OVERLAY_RATE_HZ


class Video:
    """An .mp4 or .avi file of overlays, sized by the first one."""

    def __init__(self, path: Path) -> None:
        if path.suffix.lower() not in (".mp4", ".avi"):
            raise GostopError(f"the video {path.name} must be named .mp4 or .avi")
        self._path = path
        self._writer: cv2.VideoWriter | None = None

    def write(self, image: Array) -> None:
        """Add one picture."""
        if not self._writer:
            size, codec = image.shape[1::-1], cv2.VideoWriter.fourcc(*"mp4v")
            self._writer = cv2.VideoWriter(str(self._path), codec, OVERLAY_RATE_HZ, size)
        self._writer.write(image)

    def __enter__(self) -> "Video":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if self._writer and self._writer.isOpened():
            self._writer.release()
        elif not failure:
            raise GostopError(f"no picture could be written to {self._path.name}")
