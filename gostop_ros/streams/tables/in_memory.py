"""Events and images that a program holds as arrays. They follow the rules for files."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array, Frame
from gostop_ros.settings import InputSettings
from gostop_ros.streams.images import to_8_bit
from gostop_ros.streams.read_report import ReadReport
from gostop_ros.streams.tables.column_recording import ColumnRecording, Conventions
from gostop_ros.streams.tables.columns import (
    ColumnBlock,
    EventColumns,
    column_order,
    match_column_names,
    time_unit_metadata,
)
from gostop_ros.streams.tables.stored_arrays import BLOCK_ROWS
from gostop_ros.streams.tables.time_units import to_microseconds

EVENTS_NAME = "the array of events"
_FORMS = "records, a dict or a data frame with t, x, y and p, or a table of N x 4 numbers"
_METADATA_KEYS = ("width", "height", "sensor_size", "resolution", "time_unit", "t_offset")
_FRAME_INTERVALS_US = (100, 10_000_000)  # of any real camera
_MAX_EXPOSURE_US = 10_000_000
_CLOCK_TOLERANCE_US = 1_000_000  # between the events and the nearest image


class HeldEvents(NamedTuple):
    """Columns of t, x, y and polarity, which are views of the caller's arrays.

    Attributes:
        block: The columns.
        metadata: What the arrays state beside them, such as the unit of time.
        order: Which of a table's columns they are, if they have no names.
    """

    block: ColumnBlock
    metadata: dict[str, Any]
    order: list[int] | None = None

    @classmethod
    def of(cls, events: Any, order: list[int] | None = None) -> "HeldEvents":
        """Find the columns, by their names or else by their values or a known `order`.

        Raises:
            GostopError: They are not there, or are not vectors of numbers of one length.
        """
        if isinstance(events, Mapping) or hasattr(events, "columns"):
            return cls._of_named(events, getattr(events, "columns", events))
        if hasattr(events, "numpy"):  # dv-processing's EventStore, or a tensor
            events = events.numpy()
        if names := getattr(getattr(events, "dtype", None), "names", None):
            return cls._of_named(events, names)
        table = numbers_of(events, "events", _FORMS)
        if table.size == 0:
            return cls([np.empty(0)] * 4, {}, order)
        if table.ndim != 2 or 4 not in table.shape:
            raise GostopError(f"events must be {_FORMS}, not an array of shape {table.shape}")
        if table.shape[1] != 4:
            table = table.T
        order = order or column_order(EVENTS_NAME, table[:BLOCK_ROWS])
        return cls([table[:, index] for index in order], {}, order)

    @classmethod
    def _of_named(cls, events: Any, keys: Any) -> "HeldEvents":
        keys = {str(key): key for key in keys}
        names = match_column_names(keys)
        if not names:
            raise GostopError(f"events have no columns t, x, y and p; they have {', '.join(keys)}")
        block = [numbers_of(events[keys[name]], f"events' {name}").reshape(-1) for name in names]
        if len({len(column) for column in block}) > 1:
            lengths = ", ".join(f"{n} {len(c)}" for n, c in zip(names, block, strict=True))
            raise GostopError(f"the columns of events differ in length: {lengths}")
        metadata = {key: events[key] for key in _METADATA_KEYS if key in keys}
        return cls(block, metadata | time_unit_metadata(names[0]))

    def columns(self) -> EventColumns:
        """Return them as a file would give them."""

        def blocks(report: ReadReport) -> Iterator[ColumnBlock]:
            for start in range(0, len(self.block[0]), BLOCK_ROWS):
                yield [column[start : start + BLOCK_ROWS] for column in self.block]

        return EventColumns(blocks, self.metadata)


class HeldImages:
    """Images with their times and exposures, in the events' unit. There may be none.

    Attributes:
        size: Their width and height, if there are any.

    Raises:
        GostopError: They are no images, differ in size, or do not have a time each.
    """

    def __init__(self, images: Any, times: Any, exposures: Any) -> None:
        if (images is None) != (times is None):
            raise GostopError("images and image_times must be given together")
        self._times = numbers_of([] if times is None else times, "image_times").reshape(-1)
        shape: tuple[int, ...] = getattr(images, "shape", ())
        if len(self._times) == 1 and len(shape) in (2, 3) and shape[0] > 1:
            images = [images]
        try:
            self._images = [_as_image(image) for image in (() if images is None else images)]
        except TypeError:
            raise GostopError(f"images must be a sequence of arrays, not {images!r:.60}") from None
        if len(self._images) != len(self._times):
            raise GostopError(
                f"there are {len(self._images)} images, but {len(self._times)} image_times"
            )
        if not np.isfinite(self._times).all() or (self._times[1:] <= self._times[:-1]).any():
            raise GostopError("image_times must be finite, and each later than the one before")
        self._exposures = numbers_of(0 if exposures is None else exposures, "exposures").reshape(-1)
        if len(self._exposures) not in (1, len(self._times)):
            raise GostopError("exposures must be one number, or one for each image")
        sizes = {(image.shape[1], image.shape[0]) for image in self._images}
        if len(sizes) > 1:
            raise GostopError(f"the images differ in size: {sorted(sizes)}")
        self.size = next(iter(sizes), None)

    def check(self, conventions: Conventions, first_us: int, last_us: int) -> None:
        """Refuse images that are not of the sensor and the clock of events that span two times."""
        if not self.size:
            return
        if self.size != conventions.size:
            raise GostopError(
                "the images have {} x {} px, but the events' sensor has {} x {}".format(
                    *self.size, *conventions.size
                )
            )
        exposures_us = to_microseconds(self._exposures, conventions.unit)
        if exposures_us.min() < 0 or exposures_us.max() > _MAX_EXPOSURE_US:
            raise GostopError(
                f"exposures must be in the events' unit, {conventions.unit}, and at most"
                f" {_MAX_EXPOSURE_US / 1e6:g} s"
            )
        times_us = conventions.times_us(self._times)
        outside_us = np.abs(times_us - times_us.clip(first_us, last_us)).min()
        least_us, most_us = _FRAME_INTERVALS_US
        has_real_rate = len(times_us) < 2 or least_us <= np.median(np.diff(times_us)) <= most_us
        if outside_us > _CLOCK_TOLERANCE_US or not has_real_rate:
            raise GostopError(
                f"image_times must be on the events' clock and in their unit, {conventions.unit}."
                f" The events run from {first_us / 1e6:.6f} to {last_us / 1e6:.6f} s, but the"
                f" images from {times_us[0] / 1e6:.6f} to {times_us[-1] / 1e6:.6f} s"
            )

    def frames(self, conventions: Conventions) -> Iterator[Frame]:
        """Yield copies of them in 8 bits.

        Raises:
            GostopError: One holds something other than brightness.
        """
        times_us = conventions.times_us(self._times).tolist()
        exposures_us = np.broadcast_to(
            to_microseconds(self._exposures, conventions.unit), len(times_us)
        )
        for image, t_us, exposure_us in zip(self._images, times_us, exposures_us, strict=True):
            yield Frame(np.array(to_8_bit(_in_range(image)), order="C"), t_us, int(exposure_us))


class HeldRecording(ColumnRecording):
    """A recording of arrays in memory. They are neither copied whole nor changed."""

    def __init__(self, events: HeldEvents, images: HeldImages, settings: InputSettings) -> None:
        self._images = images
        super().__init__(Path(EVENTS_NAME), events.columns(), settings, images.size)
        if images.size:
            times = events.block[0]
            span_us = self._conventions.times_us(np.array([np.nanmin(times), np.nanmax(times)]))
            images.check(self._conventions, *span_us.tolist())

    def _frames(self, report: ReadReport) -> Iterator[Frame]:
        return self._images.frames(self._conventions)


def numbers_of(values: Any, name: str, expected: str = "numbers") -> Array:
    """Return an argument as an array of real numbers, or refuse it."""
    try:
        array = np.asarray(values)
    except (TypeError, ValueError):  # such as rows of different lengths
        array = np.empty(0, object)
    if array.dtype.kind not in "biuf":
        raise GostopError(f"{name} must be {expected}, not {values!r:.60}")
    return array


def _as_image(values: Any) -> Array:
    """Return a view of an image with shape (height, width) or (height, width, 3)."""
    image = numbers_of(values, "an image")
    if image.ndim == 3 and image.shape[0] <= 4 < image.shape[2]:  # channels first, as in torch
        image = image.transpose(1, 2, 0)
    if image.ndim < 2 or image.shape[2:] not in ((), (1,), (3,), (4,)):
        raise GostopError(
            f"an image must have the shape (height, width) or (height, width, 3), not {image.shape}"
        )
    image = np.atleast_3d(image)
    return image[:, :, 0] if image.shape[2] == 1 else image[:, :, :3]


def _in_range(image: Array) -> Array:
    """Return an image without the overshoot that resampling leaves around 0 to 1, or 0 to 255."""
    if image.dtype.kind in "ub":
        return image * np.uint8(255) if image.dtype.kind == "b" else image
    least = float(image.min())
    most = float(image.max())
    white = next((level for level in (1, 255) if most < 1.5 * level), most)
    if not math.isfinite(least + most) or least < -0.2 * white:
        raise GostopError(
            f"an image runs from {least:g} to {most:g}, but brightness runs from 0 to 1, or from 0"
            " to 255 or more"
        )
    return image.clip(0, white) if most > white and image.dtype.kind == "f" else image
