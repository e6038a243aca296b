"""From dv-processing's types to ours, for cameras and files alike."""

from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

import dv_processing as dv
import numpy as np

from gostop_ros.core.records import EVENT, IMU_SAMPLE, EventBatch, Frame, ImuBatch, StreamItem

DV_ERRORS = (RuntimeError, ValueError, IndexError, MemoryError)
MICROSECOND = timedelta(microseconds=1)


def drain(read: Callable[[], Any], convert: Callable[[Any], StreamItem]) -> Iterator[StreamItem]:
    """Convert what one of the `getNext` calls gives, until it has no more."""
    while (data := read()) is not None:
        if isinstance(data, dv.Frame) or len(data):
            yield convert(data)


def event_batch(store: Any) -> EventBatch:
    """From a `dv.EventStore` that is not empty."""
    return EventBatch(store.numpy().view(EVENT), store.getHighestTime())


def frame(dv_frame: Any) -> Frame:
    """From a `dv.Frame`, which is stamped at the start of its exposure."""
    exposure_us = dv_frame.exposure // MICROSECOND
    return Frame(dv_frame.image.copy(), dv_frame.timestamp + exposure_us // 2, exposure_us)


def imu_batch(dv_samples: Any) -> ImuBatch:
    """From a list of `dv.IMU` that is not empty."""
    rows = [
        (imu.timestamp, imu.getAccelerations(), imu.getAngularVelocities()) for imu in dv_samples
    ]
    return ImuBatch(np.array(rows, IMU_SAMPLE), rows[-1][0])


def reason(error: Exception) -> str:
    """The message of one of dv-processing's errors, without its stack trace."""
    return " ".join(str(error).split("Stacktrace")[0].split())[:300]
