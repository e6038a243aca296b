"""Tell a window that holds only noise, so that a network need not see it.

A network's small errors on noise add up over a long rest. Its steps are also the main cost.
"""

import math

import numpy as np

from gostop_ros.core.kernels import Record, kernel
from gostop_ros.core.records import Array
from gostop_ros.tracking.event_ring import SUPPORT_US
from gostop_ros.tracking.windows import PATCH_PX

HELD = np.dtype(
    [
        ("start_us", "i8"),
        ("events", "i8"),
        ("telling", "?"),
        ("signed", "f4", (PATCH_PX, PATCH_PX)),
    ],
    align=True,
)

_EDGE_SIGMAS = 4.0
_MOST_HELD_EVENTS = 400  # more noise than this would drown the move that ends the rest
_MOST_NOISE_HZ = 8.0  # of a pixel in the dark
_LONGEST_HELD_US = 2_000_000


@kernel
def _shows_edges(signed: Array) -> bool:
    """Along an edge, neighbouring pixels fire alike. In noise they are independent."""
    signs = np.minimum(np.maximum(signed, np.float32(-2)), np.float32(2))  # tames a hot pixel
    centred = signs - signs.mean()
    shared = (centred[1:] * centred[:-1]).sum() + (centred[:, 1:] * centred[:, :-1]).sum()
    chance = (centred * centred).mean() * math.sqrt(2 * PATCH_PX * (PATCH_PX - 1))
    return bool(shared > _EDGE_SIGMAS * max(chance, 1.0))


@kernel
def _is_busy(window: Record, now_us: int) -> bool:
    """Whether more events are supported than noise would give. Fine textures show only so."""
    pixel_hz = min(
        1e6 * window.events / (PATCH_PX**2 * max(now_us - window.start_us, 1)), _MOST_NOISE_HZ
    )
    by_chance = window.events * (1 - math.exp(-4 * pixel_hz * SUPPORT_US / 1e6))
    return bool(window.supported > by_chance + _EDGE_SIGMAS * math.sqrt(by_chance + 1))


@kernel
def add_windows(held: Array, slots: Array, windows: Array, was_moving: Array, now_us: int) -> Array:
    """Add each window to the quiet ones before it, so that a slow creep still shows in the end.

    Return the slots to step, on their events since `start_us`: those that were moving, and those
    whose events are `telling`, which is to say more than noise.
    """
    stepping, count = np.empty(len(slots), np.int64), 0
    for index, slot in enumerate(slots):
        quiet, window = held[slot], windows[slot]
        too_old = window.start_us - quiet.start_us > _LONGEST_HELD_US
        if quiet.events == 0 or quiet.events > _MOST_HELD_EVENTS or too_old:
            quiet.start_us, quiet.events = window.start_us, 0
            quiet.signed[:] = 0
        quiet.signed[:] += window.signed[:PATCH_PX, :PATCH_PX]
        quiet.telling = _is_busy(window, now_us) or _shows_edges(quiet.signed)
        quiet.events += window.events
        if quiet.telling or was_moving[index]:
            stepping[count], quiet.events = slot, 0
            count += 1
    return stepping[:count]
