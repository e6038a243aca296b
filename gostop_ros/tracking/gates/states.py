"""The states that a policy can observe of a window. A policy's file names its state.

A pooled state is one vector, whose entries are scaled to about -1 to 1:

    0 to 15   each cell's count of supported events
    16 to 31  their mean time, relative to the middle of the window
    32        the window's length
    33 to 36  its supported events, unsupported events, polarity imbalance and mean event time
    37 to 43  optionally, the track: the move in this window as estimated from its events and from
              the last speed; that speed; events per pixel moved; sigma; fit score; coasting

Trained policies depend on these formulas, so a change needs a new name in `STATES`.
"""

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
from gostop_ros.tracking.windows import CELLS, NO_COUNT_LIMIT, PATCH_RADIUS_PX, AskRule

_LENGTH_INDEX = 2 * CELLS
_WINDOW_ENTRIES = 2 * CELLS + 5
_TRACK_ENTRIES = 7

# The paper's time slice, and the length of its episodes.
_SLICE_US = 5000
_MOST_SLICES = 95


def ask_rule(every_us: int) -> AskRule:
    """Return the rule for a policy: a fixed interval, as in the paper, or with 0 on each change."""
    if every_us:
        return AskRule(NO_COUNT_LIMIT, every_us, _MOST_SLICES * _SLICE_US, repeat_us=every_us)
    return AskRule(supported_events=12, length_us=8000, longest_us=LONGEST_WINDOW_US)


@dataclass(frozen=True)
class PolicyState(PolicyInputs):
    """A policy's inputs, and how to compute them.

    Attributes:
        read: Returns a batch of the inputs. It takes the arguments of `Gate.decide`.
        groups: The indices, in the flattened inputs, of "events", "length" and "track".
    """

    read: Callable[[Array, Array, EventRing, int], Feeds]
    groups: dict[str, Array]


@kernel
def _pooled_states(slots: Array, windows: Array, now_us: int, size: int) -> Array:
    """Return the slots' pooled states, with shape (n, size)."""
    states = np.empty((len(slots), size), np.float32)
    for index, slot in enumerate(slots):
        window = windows[slot]
        state = states[index]
        length_us = max(now_us - window.start_us, 1)
        # Half an event at mid-window keeps the mean time of an empty cell neutral.
        for cell in range(CELLS):
            count = window.cell_supported[cell]
            state[cell] = math.sqrt(math.sqrt(count)) - 1
            state[CELLS + cell] = (
                4 * (window.cell_time_sum_us[cell] / length_us - count / 2) / (count + 0.5)
            )
        totals = state[_LENGTH_INDEX:]
        supported = window.supported
        totals[0] = math.log(length_us / 10_000) / 2
        totals[1] = math.log1p(supported) - 4
        totals[2] = math.log1p(window.events - supported) / 2 - 1
        totals[3] = abs(2 * window.supported_on - supported) / (supported + 1)
        totals[4] = (
            8 * (window.cell_time_sum_us.sum() / length_us - supported / 2) / (supported + 0.5)
        )
        if size > _WINDOW_ENTRIES:
            track = state[_WINDOW_ENTRIES:]
            move_by_count_px = supported * (window.moved_px + 0.5) / (window.moved_supported + 40)
            track[0] = math.log(move_by_count_px + 0.05)
            track[1] = math.log(window.speed_px_s * length_us / 1e6 + 0.05) / 2
            track[2] = math.log(window.speed_px_s + 5) / 2 - 2
            track[3] = math.log((window.moved_supported + 40) / (window.moved_px + 0.5)) - 4.5
            track[4] = math.log(min(window.sigma_px, 5.0) + 0.1) + 0.5
            track[5] = 3 * window.fit_score - 2.5
            track[6] = window.coasting
    return states


def _pooled(size: int) -> PolicyState:
    """Return the pooled state with its first `size` entries."""

    def read(slots: Array, windows: Array, ring: EventRing, now_us: int) -> Feeds:
        return {"state": _pooled_states(slots, windows, now_us, size)}

    groups = {
        "events": np.setdiff1d(np.arange(_WINDOW_ENTRIES), _LENGTH_INDEX),
        "length": np.array([_LENGTH_INDEX]),
        "track": np.arange(_WINDOW_ENTRIES, size),
    }
    return PolicyState({"state": (size,)}, read, groups)


def _whole(patch_px: int) -> PolicyState:
    """Return the paper's state: the tracker's own time surface, and the window's length."""

    def crop(edges_px: Array, sensor_side_px: int) -> Array:
        centres_px = edges_px + PATCH_RADIUS_PX
        if patch_px % 2 == 0:
            return published_crop(centres_px, patch_px, sensor_side_px)
        return plain_crop(centres_px, patch_px)

    def read(slots: Array, windows: Array, ring: EventRing, now_us: int) -> Feeds:
        width, height = ring.size
        columns = crop(windows["left"][slots], width)
        rows = crop(windows["top"][slots], height)
        starts_us = windows["start_us"][slots]
        slices = (now_us - starts_us[:, None]) / _SLICE_US
        return {
            "surface": time_surfaces(*ring.view, starts_us, now_us, columns, rows),
            "length": (slices / 10).astype(np.float32),
        }

    inputs: dict[str, tuple[int, ...]] = {"surface": (CHANNELS, patch_px, patch_px), "length": (1,)}
    cells = CHANNELS * patch_px**2
    groups = {"events": np.arange(cells), "length": np.array([cells]), "track": np.arange(0)}
    return PolicyState(inputs, read, groups)


STATES = {
    "pooled_time_surface_4x4": _pooled(_WINDOW_ENTRIES),
    "pooled_time_surface_4x4_and_track": _pooled(_WINDOW_ENTRIES + _TRACK_ENTRIES),
    "time_surface_31": _whole(31),
    "time_surface_62": _whole(62),
}
