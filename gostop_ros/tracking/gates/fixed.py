"""Gates that stop after a fixed time or count of events: the baselines for the policy."""

import numpy as np

from gostop_ros.core.records import Array
from gostop_ros.tracking.event_ring import EventRing
from gostop_ros.tracking.gates import LONGEST_WINDOW_US
from gostop_ros.tracking.windows import NO_COUNT_LIMIT, AskRule


class FixedGate:
    """Stops whenever it is asked, so its rule alone decides."""

    def __init__(self, rule: AskRule, description: str) -> None:
        self.rule = rule
        self.description = description

    @classmethod
    def by_time(cls, length_ms: float) -> "FixedGate":
        """Return a gate that stops at the first tick at which the window is this long."""
        length_us = round(length_ms * 1000)
        return cls(AskRule(NO_COUNT_LIMIT, length_us, length_us), f"time:{length_ms:g}")

    @classmethod
    def by_count(cls, events: int) -> "FixedGate":
        """Return a gate that stops once the patch holds this many supported events."""
        return cls(AskRule(events, LONGEST_WINDOW_US, LONGEST_WINDOW_US), f"count:{events}")

    def decide(self, slots: Array, windows: Array, ring: EventRing, now_us: int) -> Array:
        """Stop every slot."""
        return np.ones(len(slots), bool)
