"""The fixed rules that the policy is measured against."""

import numpy as np

from gostop_ros.core.records import Array
from gostop_ros.tracking.event_ring import EventRing
from gostop_ros.tracking.gates import LONGEST_WINDOW_US
from gostop_ros.tracking.windows import AskRule

_NEVER = 1 << 62


class FixedGate:
    """Stops whenever it is asked, so its rule is all there is to it."""

    def __init__(self, rule: AskRule, description: str) -> None:
        self.rule, self.description = rule, description

    @classmethod
    def by_time(cls, length_ms: float) -> "FixedGate":
        """Stop at the first tick at which the window is this long."""
        length_us = round(length_ms * 1000)
        return cls(AskRule(_NEVER, length_us, length_us), f"time:{length_ms:g}")

    @classmethod
    def by_count(cls, events: int) -> "FixedGate":
        """Stop once the patch holds this many supported events."""
        return cls(AskRule(events, LONGEST_WINDOW_US, LONGEST_WINDOW_US), f"count:{events}")

    def decide(self, slots: Array, windows: Array, history: EventRing, now_us: int) -> Array:
        """Stop every slot."""
        return np.ones(len(slots), bool)
