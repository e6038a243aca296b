"""A live node's allowance of tracker time. It is counted in event time, like all of the engine."""

from dataclasses import dataclass

import numpy as np

from gostop_ros.core.records import Array

TRACKER_SHARE = 0.5  # of real time; the rest is for packets, the policy and publishing
LONGEST_CALL_US = 10_000
_SAVINGS_US = 20_000  # what a quiet spell may save up for a burst: the most lag that one can cause
_STEPS_PER_TRACK_HZ = 125


@dataclass(frozen=True)
class StepCost:
    """The time of a tracker's call is `call_us`, and `track_us` more for each track."""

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
    """Earns time as ticks pass, and spends it on the windows that have the most to lose."""

    def __init__(self, cost: StepCost) -> None:
        self.cost, self.spent_us, self.put_off = cost, 0.0, 0
        self._credit_us = float(_SAVINGS_US)
        self._now_us: int | None = None

    @property
    def is_spent(self) -> bool:
        """Whether work that can wait should wait."""
        return self._credit_us < _SAVINGS_US / 2

    def charge(self, time_us: float) -> None:
        """Pay for time that was spent elsewhere."""
        self._credit_us -= time_us
        self.spent_us += time_us

    def split(
        self, slots: Array, windows: Array, tracks: Array, now_us: int
    ) -> tuple[Array, Array]:
        """Of the slots that want a step, those that get one now and those that must wait."""
        earned_us = 0 if self._now_us is None else TRACKER_SHARE * (now_us - self._now_us)
        self._credit_us, self._now_us = min(self._credit_us + earned_us, _SAVINGS_US), now_us
        affordable = max(
            int((min(self._credit_us, LONGEST_CALL_US) - self.cost.call_us) / self.cost.track_us), 0
        )
        if affordable < len(slots):
            # Events measure how far a feature has gone. A millisecond's wait counts as one more.
            urgency = windows["supported"][slots] + (now_us - windows["start_us"][slots]) / 1000
            slots = slots[np.argsort(-urgency * (1 + tracks["chosen"][slots]), kind="stable")]
            self.put_off += len(slots) - affordable
        if affordable:
            self.charge(self.cost.call_us + self.cost.track_us * min(affordable, len(slots)))
        return slots[:affordable], slots[affordable:]
