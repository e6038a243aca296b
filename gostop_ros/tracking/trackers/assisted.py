"""A learned tracker with `patchnet` beside it, for what it cannot do by itself."""

import math

import numpy as np

from gostop_ros.core.kernels import Record, kernel
from gostop_ros.core.records import Array, Frame
from gostop_ros.tracking.event_ring import EventRing
from gostop_ros.tracking.trackers import ESTIMATE, Tracker
from gostop_ros.tracking.trackers.patchnet import PatchTracker
from gostop_ros.tracking.validation.fusion import Outcome, weigh

_UNCHECKED_DOUBT = 0.5  # of a network that cannot tell when it is lost
_LEASH_PX = 2.0  # a slow drift passes the test for a long way, so the network is fetched back here


@kernel
def _take_position(estimate: Record, proposal: Record) -> None:
    """Move an `ESTIMATE` to a proposal that agrees with it, and count half the way as error."""
    half_x = (proposal.x - estimate.x) / 2
    half_y = (proposal.y - estimate.y) / 2
    estimate.x = proposal.x
    estimate.y = proposal.y
    estimate.vx_px_s = proposal.vx_px_s
    estimate.vy_px_s = proposal.vy_px_s
    covariance = estimate.covariance
    covariance[0, 0] += half_x**2
    covariance[0, 1] += half_x * half_y
    covariance[1, 0] += half_x * half_y
    covariance[1, 1] += half_y**2
    estimate.sigma_px = math.hypot(estimate.sigma_px, math.hypot(half_x, half_y))


@kernel
def cross_check(estimates: Array, proposals: Array) -> Array:
    """Weigh `patchnet`'s estimates against a network's in place, and return the `Outcome`s."""
    outcomes = np.empty(len(estimates), np.int64)
    for index, proposal in enumerate(proposals):
        estimate = estimates[index]
        proposal.doubt = max(_UNCHECKED_DOUBT, 1 - proposal.visibility)
        proposal.warp[:] = estimate.warp  # the published networks measure none
        outcomes[index] = weigh(estimate, proposal)
        if outcomes[index] != Outcome.FUSED.value:
            continue
        if math.hypot(proposal.x - estimate.x, proposal.y - estimate.y) < _LEASH_PX:
            _take_position(estimate, proposal)
        else:
            outcomes[index] = Outcome.ALONE.value
    return outcomes


class AssistedTracker:
    """A network needs a frame to start from, so tracks that start without one are `patchnet`'s.

    With `is_checked`, `patchnet` follows the other tracks too. While the two agree, the network
    gives the position and `patchnet` the judgement. Otherwise the likelier one places the other.
    """

    def __init__(self, network: Tracker, patchnet: PatchTracker, is_checked: bool) -> None:
        self.description = network.description
        self.capacity = network.capacity
        self._network = network
        self._patchnet = patchnet
        self._is_checked = is_checked
        self._has_frame = np.zeros(self.capacity, bool)

    def seed(self, slots: Array, xy: Array, frame: Frame | None, t_us: int) -> None:
        """Seed the trackers that will follow the slots."""
        self._has_frame[slots] = frame is not None
        if frame is not None:
            self._network.seed(slots, xy, frame, t_us)
        if frame is None or self._is_checked:
            self._patchnet.seed(slots, xy, frame, t_us)

    def step(self, slots: Array, windows: Array, ring: EventRing, now_us: int) -> Array:
        """Step each slot's trackers, and settle any difference."""
        framed = self._has_frame[slots]
        assisted = self._is_checked | ~framed
        if not assisted.any():
            return self._network.step(slots, windows, ring, now_us)
        estimates = np.empty(len(slots), ESTIMATE)
        estimates[assisted] = self._patchnet.step(slots[assisted], windows, ring, now_us)
        if framed.any():
            proposals = self._network.step(slots[framed], windows, ring, now_us)
            if self._is_checked:
                proposals = self._settle(slots[framed], estimates[framed], proposals, now_us)
            estimates[framed] = proposals
        return estimates

    def read_frame(self, slots: Array, poses: Array, frame: Frame) -> Array:
        """Have `patchnet` find the slots that it follows. The others keep their `poses`."""
        estimates = poses.copy()
        assisted = self._is_checked | ~self._has_frame[slots]
        if assisted.any():
            estimates[assisted] = self._patchnet.read_frame(slots[assisted], poses[assisted], frame)
        return estimates

    def place(self, slots: Array, estimates: Array, t_us: int) -> None:
        """Place each slot's trackers."""
        framed = self._has_frame[slots]
        # A nudged estimate is mostly the network's, and would draw the check along with it.
        is_nudge = ~estimates["is_predicted"] & (estimates["doubt"] > 0)
        assisted = ~framed | (self._is_checked & ~is_nudge)
        for tracker, mask in ((self._network, framed), (self._patchnet, assisted)):
            if mask.any():
                tracker.place(slots[mask], estimates[mask], t_us)

    def _settle(self, slots: Array, estimates: Array, proposals: Array, now_us: int) -> Array:
        outcomes = cross_check(estimates, proposals)
        for tracker, lost in ((self._network, Outcome.ALONE), (self._patchnet, Outcome.REJECTED)):
            mask = outcomes == lost
            if mask.any():
                tracker.place(slots[mask], estimates[mask], now_us)
        return estimates
