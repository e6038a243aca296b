"""What a policy may see of a window. A policy's file names its state."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gostop_ros.core.kernels import kernel
from gostop_ros.core.records import Array
from gostop_ros.inference.network import Feeds
from gostop_ros.networks.inputs import CHANNELS, PolicyInputs
from gostop_ros.tracking.event_ring import EventRing
from gostop_ros.tracking.gates import LONGEST_WINDOW_US
from gostop_ros.tracking.time_surfaces import plain_crop, published_crop, time_surfaces
from gostop_ros.tracking.windows import CELLS, PATCH_RADIUS_PX, AskRule

_LENGTH = 2 * CELLS  # its place in a pooled state
_WINDOW_SIZE, _TRACK_SIZE = 2 * CELLS + 5, 7

_SLICE_US, _MOST_SLICES = 5000, 95  # the paper's, and its episodes' length


def ask_rule(every_us: int) -> AskRule:
    """Ask at a fixed interval, as the paper does; or, with 0, whenever the window has changed."""
    if every_us:
        return AskRule(1 << 62, every_us, _MOST_SLICES * _SLICE_US, repeat_us=every_us)
    return AskRule(supported_events=12, length_us=8000, longest_us=LONGEST_WINDOW_US)


@dataclass(frozen=True)
class PolicyState(PolicyInputs):
    """`read` gives a batch of the network's `inputs`. `parts` are places in their flat form."""

    read: Callable[[Array, Array, EventRing, int], Feeds]
    parts: dict[str, Array]


@kernel
def _pool(slots: Array, windows: Array, now_us: int, size: int) -> Array:
    """Each window's pooled time surface and length, then its track's last step; about -1 to 1."""
    states = np.empty((len(slots), size), np.float32)
    for index, slot in enumerate(slots):
        window, state = windows[slot], states[index]
        length_us = max(now_us - window.start_us, 1)
        # Half an event at mid-window keeps the mean time of an empty cell neutral.
        for cell in range(CELLS):
            count = window.cell_supported[cell]
            state[cell] = math.sqrt(math.sqrt(count)) - 1
            state[CELLS + cell] = (
                4 * (window.cell_time_sum_us[cell] / length_us - count / 2) / (count + 0.5)
            )
        totals, supported = state[_LENGTH:], window.supported
        totals[0] = math.log(length_us / 10_000) / 2
        totals[1] = math.log1p(supported) - 4
        totals[2] = math.log1p(window.events - supported) / 2 - 1
        totals[3] = abs(2 * window.supported_on - supported) / (supported + 1)
        totals[4] = (
            8 * (window.cell_time_sum_us.sum() / length_us - supported / 2) / (supported + 0.5)
        )
        if size > _WINDOW_SIZE:
            track = state[_WINDOW_SIZE:]
            by_count_px = supported * (window.moved_px + 0.5) / (window.moved_supported + 40)
            track[0] = math.log(by_count_px + 0.05)
            track[1] = math.log(window.speed_px_s * length_us / 1e6 + 0.05) / 2
            track[2] = math.log(window.speed_px_s + 5) / 2 - 2
            track[3] = math.log((window.moved_supported + 40) / (window.moved_px + 0.5)) - 4.5
            track[4] = math.log(min(window.sigma_px, 5.0) + 0.1) + 0.5
            track[5] = 3 * window.health - 2.5
            track[6] = window.coasting
    return states


def _pooled(size: int) -> PolicyState:
    events = np.setdiff1d(np.arange(_WINDOW_SIZE), _LENGTH)
    return PolicyState(
        {"state": (size,)},
        lambda slots, windows, _, now_us: {"state": _pool(slots, windows, now_us, size)},
        {"events": events, "length": np.array([_LENGTH]), "track": np.arange(_WINDOW_SIZE, size)},
    )


def _whole(side_px: int) -> PolicyState:
    """The paper's: the tracker's own patch, and the number of slices in the window."""

    def read(slots: Array, windows: Array, history: EventRing, now_us: int) -> Feeds:
        starts_us = windows["start_us"][slots]
        crops = [
            published_crop(centres, side_px, side)
            if side_px % 2 == 0
            else plain_crop(centres, side_px)
            for centres, side in zip(
                (windows[edge][slots] + PATCH_RADIUS_PX for edge in ("left", "top")),
                history.size,
                strict=True,
            )
        ]
        slices = (now_us - starts_us[:, None]) / _SLICE_US
        return {
            "surface": time_surfaces(history.ring, history.head, starts_us, now_us, *crops),
            "length": (slices / 10).astype(np.float32),
        }

    cells = CHANNELS * side_px**2
    inputs: dict[str, tuple[int, ...]] = {"surface": (CHANNELS, side_px, side_px), "length": (1,)}
    parts = {"events": np.arange(cells), "length": np.array([cells]), "track": np.arange(0)}
    return PolicyState(inputs, read, parts)


STATES = {
    "pooled_time_surface_4x4": _pooled(_WINDOW_SIZE),
    "pooled_time_surface_4x4_and_track": _pooled(_WINDOW_SIZE + _TRACK_SIZE),
    "time_surface_31": _whole(31),
    "time_surface_62": _whole(62),
}
