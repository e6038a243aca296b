"""Limit the time that a live node spends in its tracker.

The budget is a token bucket. It is filled in event time and charged by a cost model, so the
engine still never reads the wall clock.
"""

from dataclasses import dataclass

import numpy as np

from gostop_ros.core.records import Array

TRACKER_SHARE = 0.5  # of real time; the rest is for packets, the policy and publishing
LONGEST_CALL_US = 10_000
_BUCKET_US = 20_000  # the most that can be saved for a burst, and so the most lag that one causes
_STEPS_PER_TRACK_HZ = 125  # the policies ask for about 80, and for more in a quick move


@dataclass(frozen=True)
class StepCost:
    """A call of the tracker takes `call_us`, and `track_us` more for each track."""

    call_us: float
    track_us: float

    @property
    def tracks_that_fit(self) -> int:
        """How many moving tracks the budget keeps up with, if they stop two at a time."""
        if self.call_us + self.track_us > LONGEST_CALL_US:
            return 0
        step_us = self.track_us + self.call_us / 2
        return max(int(1e6 * TRACKER_SHARE / (_STEPS_PER_TRACK_HZ * step_us)), 1)


class Budget:
    """Gains credit as ticks pass, and spends it on the most urgent windows."""

    def __init__(self, cost: StepCost) -> None:
        self.cost = cost
        self.spent_us = 0.0
        self.deferred = 0  # stops that had to wait
        self._credit_us = float(_BUCKET_US)
        self._now_us: int | None = None

    @property
    def is_low(self) -> bool:
        """Whether work that can wait should wait."""
        return self._credit_us < _BUCKET_US / 2

    def charge(self, time_us: float) -> None:
        """Take time from the credit."""
        self._credit_us -= time_us
        self.spent_us += time_us

    def split(
        self, slots: Array, windows: Array, tracks: Array, now_us: int
    ) -> tuple[Array, Array]:
        """Return those of the stopped slots that get a step now, and those that must wait."""
        earned_us = 0 if self._now_us is None else TRACKER_SHARE * (now_us - self._now_us)
        self._credit_us = min(self._credit_us + earned_us, _BUCKET_US)
        self._now_us = now_us
        available_us = min(self._credit_us, LONGEST_CALL_US) - self.cost.call_us
        affordable = max(int(available_us / self.cost.track_us), 0)
        if affordable < len(slots):
            # Events measure how far a feature has gone. A millisecond's wait counts as one more.
            urgency = windows["supported"][slots] + (now_us - windows["start_us"][slots]) / 1000
            urgency[tracks["chosen"][slots]] *= 2
            slots = slots[np.argsort(-urgency, kind="stable")]
            self.deferred += len(slots) - affordable
        if affordable:
            self.charge(self.cost.call_us + self.cost.track_us * min(affordable, len(slots)))
        return slots[:affordable], slots[affordable:]
