"""Read a stream that a program hands over as arrays, batch by batch.

A file can be looked through before it is trusted, and a stream cannot. So the first events settle
what the numbers mean, and a later batch that contradicts that is refused.
"""

import copy
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import NO_EVENTS, Array, EventBatch, Frame
from gostop_ros.settings import InputSettings
from gostop_ros.streams.monitor import RECORDING
from gostop_ros.streams.tables.column_recording import Conventions
from gostop_ros.streams.tables.in_memory import EVENTS_NAME, HeldEvents, HeldImages, numbers_of

_MIN_EVENTS_OUTSIDE = 20  # and a tenth of a batch, to show that the size is wrong


class BatchReader:
    """Converts one stream's arrays. `settings` must state the sensor's size."""

    def __init__(self, settings: InputSettings) -> None:
        self._settings = settings
        self._conventions: Conventions | None = None
        self._order: list[int] | None = None
        self._newest_us: int | None = None

    def copy(self) -> "BatchReader":
        """Return a reader in the same state, which can be dropped if a batch is refused."""
        return copy.copy(self)

    def time_us(self, time: float | None) -> int | None:
        """Convert a time in the stream's unit, if there is one. The stream must have begun."""
        if time is None:
            return None
        assert self._conventions
        times = numbers_of(time, "a time", "a number").reshape(-1)
        if len(times) != 1 or not math.isfinite(times[0]):
            raise GostopError(f"a time must be one finite number, not {time!r:.60}")
        return int(self._conventions.times_us(times)[0])

    def read(self, events: Any, until: float | None) -> EventBatch | None:
        """Return the next batch, in time order, or None while there has been no event.

        Raises:
            GostopError: The events are malformed, or do not follow on from the earlier ones.
        """
        held = HeldEvents.of([] if events is None else events, self._order)
        converted = NO_EVENTS
        if len(held.block[0]):
            self._order = held.order
            converted = self._converted(held)
            if self._newest_us is None:
                self._newest_us = int(converted["t_us"][0])
        if self._newest_us is None:
            return None
        until_us = self.time_us(until)
        times_us = np.concatenate([[self._newest_us], converted["t_us"]])
        end_us = max(int(times_us[-1]), self._newest_us)
        end_us = end_us if until_us is None else max(end_us, until_us)
        steps_us = np.diff(times_us, append=end_us)
        for step_us in (steps_us.min(), steps_us.max()):
            if not -RECORDING.max_step_back_us <= step_us <= RECORDING.max_silence_us:
                raise GostopError(
                    f"the stream's time jumps by {step_us / 1e6:+g} s. It must keep to one clock"
                    " and one unit: after a reset, make a new Tracker"
                )
        self._newest_us = end_us
        return EventBatch(converted, end_us)

    def frames(self, held: Iterable[HeldImages], batch: EventBatch) -> list[Frame]:
        """Return the frames that come with the batch that was read last."""
        assert self._conventions
        first_us = int(batch.events["t_us"][0]) if len(batch.events) else batch.t_us
        frames: list[Frame] = []
        for images in held:
            images.check(self._conventions, first_us, batch.t_us)
            frames += images.frames(self._conventions)
        return frames

    def _converted(self, held: HeldEvents) -> Array:
        if not self._conventions:
            self._conventions = Conventions.of(EVENTS_NAME, held.columns(), self._settings)
        times, _, _, polarities = held.block
        if not np.isfinite(times).all():
            raise GostopError("the events' times must be finite")
        if self._conventions.on_value is None and polarities.max() > 1:
            raise GostopError(
                f"a polarity is {polarities.max():g}: make them 0 for OFF and 1 for ON"
            )
        events = self._conventions.events(held.block)
        width, height = self._conventions.size
        outside_count = np.count_nonzero((events["x"] >= width) | (events["y"] >= height))
        if outside_count > max(_MIN_EVENTS_OUTSIDE, len(events) / 10):
            raise GostopError(
                f"the events reach x = {events['x'].max()} and y = {events['y'].max()}, but the"
                f" sensor is {width} wide and {height} high"
            )
        if (events["t_us"][1:] < events["t_us"][:-1]).any():
            return events[np.argsort(events["t_us"], kind="stable")]
        return events
