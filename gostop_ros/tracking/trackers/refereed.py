"""A learned tracker with `align` beside it, so that `TRACKING` does not rest on its word alone."""

import math

import numpy as np

from gostop_ros.core.kernels import kernel
from gostop_ros.core.records import Array
from gostop_ros.tracking.event_ring import EventRing
from gostop_ros.tracking.trackers import Tracker
from gostop_ros.tracking.trackers.align import AlignTracker

_SURE_HEALTH = 0.7
_OVERRULED_PX = 2.5
_RETRIED_PX = 1.5
_NEITHER, _NETWORK, _REFEREE = range(3)


@kernel
def _judge(proposals: Array, verdicts: Array) -> Array:
    """Put the network's positions in the verdicts that they survive. Return who is to be moved."""
    to_move = np.full(len(verdicts), _NEITHER)
    for index, proposal in enumerate(proposals):
        verdict = verdicts[index]
        apart_px = math.hypot(proposal.x - verdict.x, proposal.y - verdict.y)
        if apart_px <= _RETRIED_PX:
            pass
        elif not verdict.is_inlier and verdict.fit_score < _SURE_HEALTH <= proposal.fit_score:
            to_move[index] = _REFEREE  # it will see whether the next events fit there
            verdict.visibility = 0
        elif not apart_px <= _OVERRULED_PX:
            to_move[index] = _NETWORK if verdict.is_inlier else _NEITHER
            continue
        verdict.x = proposal.x
        verdict.y = proposal.y
        verdict.vx_px_s = proposal.vx_px_s
        verdict.vy_px_s = proposal.vy_px_s
        verdict.sigma_px = math.hypot(verdict.sigma_px, min(apart_px, _OVERRULED_PX) / 2)
    return to_move


class RefereedTracker:
    """The network gives the position, and `align` its health. Whichever is lost joins the other.

    A network needs a frame to start from, so tracks that start without one are `align`'s alone.
    """

    def __init__(self, network: Tracker) -> None:
        self.description = network.description
        self.capacity = network.capacity
        self._network = network
        self._referee = AlignTracker()
        self._framed = np.zeros(self.capacity, bool)

    def seed(self, slots: Array, xy: Array, grey: Array | None, t_us: int) -> None:
        """Seed both."""
        self._referee.seed(slots, xy, grey, t_us)
        self._framed[slots] = grey is not None
        if grey is not None:
            self._network.seed(slots, xy, grey, t_us)

    def step(self, slots: Array, windows: Array, ring: EventRing, now_us: int) -> Array:
        """Step both, and settle any difference."""
        estimates = self._referee.step(slots, windows, ring, now_us)
        framed = self._framed[slots]
        if framed.any():
            slots = slots[framed]
            verdicts = estimates[framed]
            to_move = _judge(self._network.step(slots, windows, ring, now_us), verdicts)
            estimates[framed] = verdicts
            for who, tracker in ((_NETWORK, self._network), (_REFEREE, self._referee)):
                if (moved := to_move == who).any():
                    tracker.place(slots[moved], verdicts[moved], now_us)
        return estimates

    def place(self, slots: Array, estimates: Array, t_us: int) -> None:
        """Place both."""
        self._referee.place(slots, estimates, t_us)
        self._network.place(slots, estimates, t_us)
