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
        ("quiet_events", "f8"),  # decaying sums over the windows that held only noise
        ("quiet_us", "f8"),
        ("signed_counts", "f4", (PATCH_PX, PATCH_PX)),
    ],
    align=True,
)

_SIGNIFICANT_SIGMAS = 4.0
_EDGE_SIGMAS = 3.2
_QUIET_DECAY = 0.8  # at each window
_MOST_PENDING_EVENTS = 400  # more noise than this would drown the move that ends the rest
_LONGEST_PENDING_US = 2_000_000
_MOST_NOISE_HZ = 8.0  # of a pixel in the dark


@kernel
def _correlation(counts: Array, lag: int) -> float:
    later = counts[lag:]
    total = np.float32(0)
    for i in range(len(later)):
        total += counts[i] * later[i]
    return float(total)


@kernel
def _shows_edges(signed_counts: Array) -> bool:
    """Return whether nearby pixels' counts are correlated, as along an edge and not in noise."""
    # The clipping limits what a hot pixel can do.
    counts = np.minimum(np.maximum(signed_counts.ravel(), np.float32(-2)), np.float32(2))
    counts -= counts.mean()
    # Under a Bayer filter, the nearest pixel of the same colour is two away, or diagonal. An edge
    # between two colours may fire the adjacent pixels with the opposite polarity.
    correlation = abs(_correlation(counts, 1) + _correlation(counts, PATCH_PX))
    for lag in (2, PATCH_PX - 1, PATCH_PX + 1, 2 * PATCH_PX):
        correlation += _correlation(counts, lag)
    noise_sigma = (counts * counts).mean() * math.sqrt(6 * len(counts))
    return bool(correlation > _EDGE_SIGMAS * max(noise_sigma, 1.5))


@kernel
def _is_busy(window: Record, now_us: int) -> bool:
    """Return whether more events are supported than in Poisson noise, as on a fine texture."""
    pixel_hz = min(
        1e6 * window.events / (PATCH_PX**2 * max(now_us - window.start_us, 1)), _MOST_NOISE_HZ
    )
    by_chance = window.events * (1 - math.exp(-4 * pixel_hz * SUPPORT_US / 1e6))
    return bool(window.supported > by_chance + _SIGNIFICANT_SIGMAS * math.sqrt(by_chance + 1))


@kernel
def _has_woken(pending: Record, events: int, length_us: int) -> bool:
    """Return whether events come much faster than they did while the feature was at rest."""
    if pending.quiet_us == 0:
        return False
    share = length_us / pending.quiet_us
    expected = share * (pending.quiet_events + 1)
    return bool(events > 2 * expected + _SIGNIFICANT_SIGMAS * math.sqrt(expected * (1 + share) + 1))


@kernel
def accumulate_window(pending: Record, window: Record, was_moving: bool, now_us: int) -> bool:
    """Add a window to a `PENDING` record, so that a slow creep shows in the end.

    Returns:
        Whether to run the network, on the events since `start_us`. That is so if the feature
        `was_moving`, or if its events are above the noise.
    """
    too_old = window.start_us - pending.start_us > _LONGEST_PENDING_US
    if pending.events == 0 or pending.events > _MOST_PENDING_EVENTS or too_old:
        pending.start_us = window.start_us
        pending.events = 0
        pending.signed_counts[:] = 0
    length_us = now_us - window.start_us
    is_due = _is_busy(window, now_us)
    if not is_due:
        pending.signed_counts[:] += window.signed_counts[:PATCH_PX, :PATCH_PX]
        is_due = _shows_edges(pending.signed_counts)
    if not (is_due or was_moving):
        is_due = _has_woken(pending, window.events, length_us)
        pending.quiet_events = _QUIET_DECAY * pending.quiet_events + window.events
        pending.quiet_us = _QUIET_DECAY * pending.quiet_us + length_us
    pending.above_noise = is_due
    is_due |= was_moving
    pending.events = 0 if is_due else pending.events + window.events
    return bool(is_due)


@kernel
def accumulate_windows(
    all_pending: Array, slots: Array, windows: Array, was_moving: Array, now_us: int
) -> Array:
    """Return the slots for which `accumulate_window` is true. `was_moving` is a mask over them."""
    active = np.empty(len(slots), np.int64)
    count = 0
    for index, slot in enumerate(slots):
        active[count] = slot
        count += accumulate_window(all_pending[slot], windows[slot], was_moving[index], now_us)
    return active[:count]
