"""The data that a camera or a recording gives. All times are whole microseconds."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from gostop_ros.core.errors import GostopError

Array = NDArray[Any]

# dv-processing's own layout, so that its arrays are viewed and not converted.
EVENT = np.dtype([("t_us", "i8"), ("x", "i2"), ("y", "i2"), ("on", "i1")], align=True)
IMU_SAMPLE = np.dtype([("t_us", "i8"), ("accel_m_s2", "f8", 3), ("gyro_rad_s", "f8", 3)])
ROW = np.dtype([("id", "i8"), ("t_us", "i8"), ("x", "f8"), ("y", "f8")])  # of a track file
NO_EVENTS = np.empty(0, EVENT)
MAX_SIDE_PX = 2048  # libcaer_cmp has 11 bits for a coordinate
MAX_PACKET_BYTES = 1 << 24
MAX_PACKET_EVENTS = 1 << 23


@dataclass(frozen=True)
class EventBatch:
    """Events in time order. No later batch holds an event from before `t_us`.

    `after_gap` says that events were lost between the batch before and this one's first event.
    """

    events: Array
    t_us: int
    after_gap: bool = False


@dataclass(frozen=True)
class Frame:
    """An 8-bit grey or BGR image, stamped at mid-exposure."""

    image: Array
    t_us: int
    exposure_us: int = 0

    def grey(self) -> Array:
        """Return the image with one channel."""
        return self.image if self.image.ndim == 2 else cv2.cvtColor(self.image, cv2.COLOR_BGR2GRAY)


@dataclass(frozen=True)
class ImuBatch:
    """IMU samples in time order; `t_us` is the last one's time."""

    samples: Array
    t_us: int


StreamItem = EventBatch | Frame | ImuBatch


def start_of(item: StreamItem) -> int:
    """Return the earliest time that an item covers."""
    if isinstance(item, Frame):
        return item.t_us - item.exposure_us // 2
    rows = item.events if isinstance(item, EventBatch) else item.samples
    return int(rows["t_us"][0]) if len(rows) else item.t_us


def batch_of(events: Array, t_us: int = 0) -> EventBatch:
    """Return a batch that ends with its last event, or at `t_us` if there is none."""
    return EventBatch(events, int(events["t_us"][-1]) if len(events) else t_us)


def ends_with_event(batch: EventBatch) -> bool:
    """Return whether a batch's time is its last event's, and so says nothing of later times."""
    return len(batch.events) > 0 and bool(batch.t_us == batch.events["t_us"][-1])


def joined(parts: Iterable[Array], dtype: np.dtype[Any] = EVENT) -> Array:
    """Concatenate arrays of records."""
    # As raw bytes, because NumPy would copy the records field by field, ten times slower.
    raw = np.dtype((np.void, dtype.itemsize))
    return np.concatenate([np.empty(0, raw), *(part.view(raw) for part in parts)]).view(dtype)


def check_sensor_size(width: int, height: int) -> None:
    """Refuse a sensor that is too small to hold a patch, or too large for the wire format."""
    if not (32 <= width <= MAX_SIDE_PX and 32 <= height <= MAX_SIDE_PX):
        raise GostopError(
            f"a {width} x {height} sensor is not supported: sides must be 32 to {MAX_SIDE_PX} px"
        )
