"""Find a sensor's size from the events, where a recording does not state it."""

import logging
from collections.abc import Iterable, Sequence

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import MAX_SIDE_PX, Array
from gostop_ros.streams.recording import flag_for

logger = logging.getLogger(__name__)

Size = tuple[int, int]  # the width and the height

_KNOWN_SIZES = (
    (128, 128),
    (240, 180),
    (304, 240),
    (320, 240),
    (320, 320),
    (346, 260),
    (480, 360),
    (512, 384),
    (640, 480),
    (1280, 720),
    (1280, 800),
    (1280, 960),
)
_MIN_COVERAGE = 0.95  # the share of a sensor's width and height that its events reach across
_MAX_OUTSIDE = 0.01  # the share of the events that may lie outside their sensor
_MIN_EDGE_EVENTS = 5  # in a sensor's outermost row or column, to show that it ends there
_ENOUGH_EVENTS = 4_000_000  # to compare with a frame's size


class _Spread:
    """How many events have been seen in each column and in each row."""

    def __init__(self) -> None:
        self._counts = np.zeros((2, MAX_SIDE_PX), np.int64)

    def add(self, x: Array, y: Array) -> None:
        for axis, coordinates in enumerate((x, y)):
            pixels = to_pixels(coordinates).astype(np.int64)
            self._counts[axis] += np.bincount(pixels + 1, minlength=MAX_SIDE_PX + 1)[1:]

    @property
    def event_count(self) -> int:
        return int(self._counts[0].sum())

    @property
    def extent(self) -> Size:
        width, height = (int(np.flatnonzero(counts).max(initial=0)) + 1 for counts in self._counts)
        return width, height

    def fits_in(self, size: Size) -> bool:
        outside = self._counts[0, size[0] :].sum() + self._counts[1, size[1] :].sum()
        return bool(outside <= _MAX_OUTSIDE * self.event_count)

    def reaches_edges_of(self, size: Size) -> bool:
        return all(a >= _MIN_COVERAGE * b for a, b in zip(self.extent, size, strict=True))

    def ends_sharply(self) -> bool:
        """Return whether events crowd against all four sides of their extent."""
        width, height = self.extent
        edges = self._counts[[0, 0, 1, 1], [0, width - 1, 0, height - 1]]
        return bool(edges.min() >= _MIN_EDGE_EVENTS)

    def is_smaller_sensor_than(self, size: Size) -> bool:
        """Return whether the events fill a smaller sensor, and not merely a part of this one."""
        if self.reaches_edges_of(size) or not self.ends_sharply():
            return False
        are_short = (a < _MIN_COVERAGE * b for a, b in zip(self.extent, size, strict=True))
        return all(are_short) or self.known_size() is not None

    def known_size(self) -> Size | None:
        """Return the common sensor that the events fill, if any."""
        width, height = self.extent
        for size in _KNOWN_SIZES:
            if width <= size[0] and height <= size[1] and self.reaches_edges_of(size):
                return size
        return None


def to_pixels(coordinates: Array) -> Array:
    """Round coordinates. One that is on no sensor becomes -1, so that it cannot wrap onto one."""
    is_float = coordinates.dtype.kind == "f"
    pixels = np.rint(coordinates) if is_float else coordinates.astype(np.int64)
    return np.where((pixels >= 0) & (pixels < MAX_SIDE_PX), pixels, -1)


def infer_size(
    name: object,
    coordinates: Iterable[Sequence[Array]],
    frame_size: Size | None = None,
    possible_sizes: Sequence[Size] = (),
) -> Size:
    """Return a sensor's size, and log where it came from.

    Args:
        name: What messages call the recording.
        coordinates: The events' x and y, in blocks. Only as many are read as are needed.
        frame_size: The frames' size. It is taken unless the events show another sensor.
        possible_sizes: The sensors that it can be, if that is known. The first that holds the
            events is taken, even if they do not fill it.

    Raises:
        GostopError: The events fit none of these, and fill no common sensor.
    """
    spread = _Spread()
    for x, y in coordinates:
        spread.add(x, y)
        if frame_size:
            fills_frames = spread.reaches_edges_of(frame_size) and spread.fits_in(frame_size)
            if fills_frames or spread.event_count > _ENOUGH_EVENTS:
                break
        elif spread.extent in (possible_sizes or _KNOWN_SIZES):
            break

    size = next(filter(spread.fits_in, possible_sizes), None) or spread.known_size()
    if frame_size:
        if not size and spread.ends_sharply():
            size = spread.extent
        if spread.fits_in(frame_size) and not spread.is_smaller_sensor_than(frame_size):
            size = frame_size
    if not size:
        width, height = spread.extent
        raise GostopError(
            f"{name} does not say its sensor's size; its events span {width} x {height}"
            f" px. Give {flag_for('size')}, as WIDTHxHEIGHT"
        )
    evidence = "its frames" if size == frame_size else "its events' extent"
    logger.info(f"{name} is taken to be {size[0]} x {size[1]} px, from {evidence}")
    return size


def orient_sides(sides: Sequence[int], coordinates: Iterable[Sequence[Array]]) -> Size:
    """Put two sides, which a file may state in either order, in the order that fits the events."""
    short, long = sorted(sides)
    spread = _Spread()
    for x, y in coordinates:
        spread.add(x, y)
        width, height = spread.extent
        if max(width, height) > short:
            return (long, short) if width > height else (short, long)
    return long, short
