"""Recognise a window that holds only noise, so that a network need not run on it.

A network's small errors on noise add up over a long rest. Its steps are also the main cost.
"""

import math

import numpy as np

from gostop_ros.core.kernels import Record, kernel
from gostop_ros.core.records import Array
from gostop_ros.tracking.event_ring import SUPPORT_US
from gostop_ros.tracking.windows import PATCH_PX

# The sum of a track's windows since the network last ran on it.
PENDING = np.dtype(
    [
        ("start_us", "i8"),
        ("events", "i8"),
        ("above_noise", "?"),
        ("signed_counts", "f4", (PATCH_PX, PATCH_PX)),
    ],
    align=True,
)

_SIGNIFICANT_SIGMAS = 4.0
_MOST_PENDING_EVENTS = 400  # more noise than this would drown the move that ends the rest
_LONGEST_PENDING_US = 2_000_000
_MOST_NOISE_HZ = 8.0  # of a pixel in the dark


@kernel
def _shows_edges(signed_counts: Array) -> bool:
    """Return whether adjacent pixels' counts are correlated, as along an edge and not in noise."""
    # The clipping limits what a hot pixel can do.
    clipped = np.minimum(np.maximum(signed_counts, np.float32(-2)), np.float32(2))
    centred = clipped - clipped.mean()
    correlation = (centred[1:] * centred[:-1]).sum() + (centred[:, 1:] * centred[:, :-1]).sum()
    noise_sigma = (centred * centred).mean() * math.sqrt(2 * PATCH_PX * (PATCH_PX - 1))
    return bool(correlation > _SIGNIFICANT_SIGMAS * max(noise_sigma, 1.0))


@kernel
def _is_busy(window: Record, now_us: int) -> bool:
    """Return whether more events are supported than in Poisson noise, as on a fine texture."""
    pixel_hz = min(
        1e6 * window.events / (PATCH_PX**2 * max(now_us - window.start_us, 1)), _MOST_NOISE_HZ
    )
    by_chance = window.events * (1 - math.exp(-4 * pixel_hz * SUPPORT_US / 1e6))
    return bool(window.supported > by_chance + _SIGNIFICANT_SIGMAS * math.sqrt(by_chance + 1))


@kernel
def accumulate_windows(
    all_pending: Array, slots: Array, windows: Array, was_moving: Array, now_us: int
) -> Array:
    """Add each slot's window to its `PENDING` record, so that a slow creep shows in the end.

    Returns:
        The slots to run the network on, with their events since `start_us`: those that the mask
        `was_moving` selects, and those whose events are above the noise.
    """
    active = np.empty(len(slots), np.int64)
    count = 0
    for index, slot in enumerate(slots):
        pending = all_pending[slot]
        window = windows[slot]
        too_old = window.start_us - pending.start_us > _LONGEST_PENDING_US
        if pending.events == 0 or pending.events > _MOST_PENDING_EVENTS or too_old:
            pending.start_us = window.start_us
            pending.events = 0
            pending.signed_counts[:] = 0
        pending.signed_counts[:] += window.signed_counts[:PATCH_PX, :PATCH_PX]
        pending.above_noise = _is_busy(window, now_us) or _shows_edges(pending.signed_counts)
        pending.events += window.events
        if pending.above_noise or was_moving[index]:
            pending.events = 0
            active[count] = slot
            count += 1
    return active[:count]
