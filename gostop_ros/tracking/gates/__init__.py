"""A gate says, for each window, go (keep buffering) or stop (step the tracker and flush)."""

from typing import Protocol

from gostop_ros.core.records import Array
from gostop_ros.tracking.event_ring import EventRing
from gostop_ros.tracking.windows import AskRule

LONGEST_WINDOW_US = 250_000  # so that noise cannot pile up in a still patch


class Gate(Protocol):
    """`rule` tells the engine when a window has changed enough to ask about."""

    rule: AskRule
    description: str

    def decide(self, slots: Array, windows: Array, ring: EventRing, now_us: int) -> Array:
        """Return a mask over `slots` that is true for stop. `windows` is indexed by slot."""
