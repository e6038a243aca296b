"""Convert the data and the errors of dv-processing to this package's types."""

from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

import dv_processing as dv
import numpy as np

from gostop_ros.core.records import EVENT, IMU_SAMPLE, EventBatch, Frame, ImuBatch, StreamItem

DV_ERRORS = (RuntimeError, ValueError, IndexError, MemoryError)
MICROSECOND = timedelta(microseconds=1)


def drain(read: Callable[[], Any], convert: Callable[[Any], StreamItem]) -> Iterator[StreamItem]:
    """Call one of a camera's `getNext` methods until it has no more, and convert each result."""
    while (data := read()) is not None:
        if isinstance(data, dv.Frame) or len(data):
            yield convert(data)


def event_batch(store: Any) -> EventBatch:
    """Convert a `dv.EventStore` that is not empty."""
    return EventBatch(store.numpy().view(EVENT), store.getHighestTime())


def frame(dv_frame: Any) -> Frame:
    """Convert a `dv.Frame`, moving its stamp from the start of the exposure to the middle."""
    exposure_us = dv_frame.exposure // MICROSECOND
    return Frame(dv_frame.image.copy(), dv_frame.timestamp + exposure_us // 2, exposure_us)


def imu_batch(dv_samples: Any) -> ImuBatch:
    """Convert a list of `dv.IMU` that is not empty."""
    rows = [
        (imu.timestamp, imu.getAccelerations(), imu.getAngularVelocities()) for imu in dv_samples
    ]
    last_us = rows[-1][0]
    return ImuBatch(np.array(rows, IMU_SAMPLE), last_us)
