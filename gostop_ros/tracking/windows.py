"""Windows: the events that fell in each track's patch since its last stop."""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from gostop_ros.core.kernels import Record, kernel
from gostop_ros.core.records import Array
from gostop_ros.settings import MAX_TRACKS
from gostop_ros.tracking.event_ring import NEVER_US, RingView, ring_index
from gostop_ros.tracking.tracks import State

PATCH_RADIUS_PX = 15
PATCH_PX = 2 * PATCH_RADIUS_PX + 1
CELLS_ACROSS = 4  # the policy sees the patch pooled into cells of 8 x 8 px
CELLS = CELLS_ACROSS**2

WINDOW = np.dtype(
    [
        ("left", "i8"),  # the patch's first column and row on the sensor
        ("top", "i8"),
        ("start_us", "i8"),
        ("deadline_us", "i8"),  # it ends by then, whatever the gate says,
        ("most_supported", "i8"),  # and at this many supported events
        # Counts of events: all, those that the background-activity filter passes, and their ONs.
        ("events", "i8"),
        ("supported", "i8"),
        ("supported_on", "i8"),
        # The window's count and length when the gate was last asked about it.
        ("asked_supported", "i8"),
        ("asked_length_us", "i8"),
        # Decaying sums over past windows. Their ratio is the feature's events per pixel moved.
        ("moved_px", "f4"),
        ("moved_supported", "f4"),
        # The results of the track's last step.
        ("speed_px_s", "f4"),
        ("sigma_px", "f4"),
        ("fit_score", "f4"),
        ("coasting", "f4"),
        # For each cell, its supported events and the sum of their times since `start_us`.
        ("cell_supported", "f4", CELLS),
        ("cell_time_sum_us", "f4", CELLS),
        ("signed_counts", "f4", (PATCH_PX + 1, PATCH_PX + 1)),  # ON minus OFF; padded for SIMD
    ],
    align=True,
)
CURSOR = np.dtype([("read", "i8"), ("now_us", "i8")])  # the next event's serial; the last tick
NO_COUNT_LIMIT = 1 << 62  # for a rule that goes by a window's length alone

# A gate that said go is asked again once the window has grown by one of these factors.
_COUNT_GROWTH = 1.25
_LENGTH_GROWTH = 1.5

_PRIOR_EVENTS = 40  # that a feature is taken to have fired over
_PRIOR_PX = 0.5  # this far, before it has moved
_MOVED_DECAY = 0.8  # at each step
_OWN_EVENTS_FIT_SCORE = 0.8  # above this, a window's events are taken to be the feature's own
# A flash fires events of mostly one polarity, and more of them than a moving edge could.
_FLASH_POLARITY_IMBALANCE = 0.8
_FLASH_EVENTS_PER_PX = 300.0
_FLASH_MARGIN_PX = 0.3


class AskRule(NamedTuple):
    """When a gate is asked about a window, and when the window ends whatever it says.

    Attributes:
        supported_events: The gate is first asked at this many events,
        length_us: or at this length, whichever comes first.
        longest_us: The window ends at this length.
        repeat_us: If not 0, a gate that said go is asked again after this long.
    """

    supported_events: int
    length_us: int
    longest_us: int
    repeat_us: int = 0


class _Coverage(NamedTuple):
    """Bit masks of the patches that span each column and each row of the sensor.

    Bit i of word w stands for `slots[64 * w + i]`, so finding the patches under an event takes
    one AND for every 64 tracks.
    """

    slots: Array
    columns: Array  # (width + 1, words)
    rows: Array  # (height + 1, words)


def new_windows() -> Array:
    """Return one empty `WINDOW` for each slot."""
    return np.zeros(MAX_TRACKS, WINDOW)


@kernel
def open_window(window: Record, track: Record, t_us: int) -> None:
    """Empty a window, and start it at `t_us` around its track."""
    window.left = round(track.x) - PATCH_RADIUS_PX
    window.top = round(track.y) - PATCH_RADIUS_PX
    window.start_us = t_us
    window.deadline_us = NEVER_US
    window.most_supported = NO_COUNT_LIMIT
    window.events = 0
    window.supported = 0
    window.supported_on = 0
    window.asked_supported = 0
    window.asked_length_us = 0
    window.cell_supported[:] = 0
    window.cell_time_sum_us[:] = 0
    window.signed_counts[:] = 0


@kernel
def events_per_px(window: Record) -> float:
    """Return how many supported events a window's feature has lately fired for each pixel moved."""
    return float((window.moved_supported + _PRIOR_EVENTS) / (window.moved_px + _PRIOR_PX))


@kernel
def counted_move_px(window: Record) -> float:
    """Return how far a window's events suggest that its feature has moved."""
    return float(window.supported / events_per_px(window))


@kernel
def _is_full(window: Record, now_us: int) -> bool:
    return bool(now_us >= window.deadline_us or window.supported >= window.most_supported)


@kernel
def open_windows(windows: Array, slots: Array, tracks: Array, t_us: int) -> None:
    """Empty the slots' windows, and start them at `t_us` around their tracks."""
    for slot in slots:
        open_window(windows[slot], tracks[slot], t_us)


@kernel
def store_step_results(window: Record, track: Record, move_px: float, fit_score: float) -> None:
    """Store the results of the step on a window, for the gate to read during the next one."""
    imbalance = abs(2 * window.supported_on - window.supported)
    is_flash = (
        imbalance > _FLASH_POLARITY_IMBALANCE * window.supported
        and window.supported > _FLASH_EVENTS_PER_PX * (move_px + _FLASH_MARGIN_PX)
    )
    # Counting an occluder's events, or a flash's, would make the gate wait too long afterwards.
    if fit_score >= _OWN_EVENTS_FIT_SCORE and not is_flash:
        window.moved_px = _MOVED_DECAY * window.moved_px + move_px
        window.moved_supported = _MOVED_DECAY * window.moved_supported + window.supported
    window.speed_px_s = np.hypot(track.vx_px_s, track.vy_px_s)
    window.sigma_px = track.sigma_px
    window.fit_score = fit_score
    window.coasting = track.state != State.TRACKING.value


@kernel
def _span_masks(edges: Array, slots: Array, side_px: int) -> Array:
    """Return the `_Coverage` masks of one axis, for patches that begin at `edges`, by slot."""
    words = (len(slots) + 63) // 64
    masks = np.zeros((side_px + 1, words), np.int64)
    # Mark where each patch begins and ends. A running XOR then sets its bit in between.
    for index, slot in enumerate(slots):
        for pixel in (edges[slot], edges[slot] + PATCH_PX):
            masks[min(max(pixel, 0), side_px), index // 64] ^= 1 << (index % 64)
    for word in range(words):
        mask = 0
        for pixel in range(side_px):
            mask ^= masks[pixel, word]
            masks[pixel, word] = mask
    return masks


@kernel
def _route(ring: RingView, read: int, end_us: int, windows: Array, coverage: _Coverage) -> int:
    """Add the events from serial `read` up to `end_us` to their windows; return the next serial."""
    events, head = ring
    slots, columns, rows = coverage
    while read < head:
        event = events[ring_index(read)]
        if event.t_us >= end_us:
            break
        read += 1
        for word in range(columns.shape[1]):
            patches = columns[np.uint64(event.x), word] & rows[np.uint64(event.y), word]
            while patches:
                slot = slots[np.uint64(64 * word + trailing_zeros(patches))]
                patches &= patches - 1  # clears the lowest bit
                window = windows[np.uint64(slot)]
                x = event.x - window.left
                y = event.y - window.top
                cell = np.uint64((y >> 3) * CELLS_ACROSS + (x >> 3))
                window.signed_counts[np.uint64(y), np.uint64(x)] += np.float32(2 * event.on - 1)
                window.events += 1
                window.supported += event.supported
                window.supported_on += event.supported & event.on
                window.cell_supported[cell] += np.float32(event.supported)
                window.cell_time_sum_us[cell] += np.float32(
                    event.supported * (event.t_us - window.start_us)
                )
    return read


@kernel
def _is_due(window: Record, rule: AskRule, now_us: int) -> bool:
    """Return whether the gate must be asked about a window."""
    due_events = max(rule.supported_events, _COUNT_GROWTH * window.asked_supported)
    growth_us = rule.repeat_us or (_LENGTH_GROWTH - 1) * window.asked_length_us
    due_length_us = min(max(rule.length_us, window.asked_length_us + growth_us), rule.longest_us)
    has_grown = window.supported >= due_events or now_us - window.start_us >= due_length_us
    return bool(has_grown or _is_full(window, now_us))


@kernel
def run_ticks(
    ring: RingView,
    cursors: Array,
    windows: Array,
    slots: Array,
    size: tuple[int, int],
    rule: AskRule,
    tick_us: int,
    until_us: int,
) -> Array:
    """Fill the slots' windows tick by tick, until the gate must be asked or up to `until_us`.

    Ticks end at multiples of `tick_us`, so they do not depend on where the stream began.
    `cursors` holds one `CURSOR`, which is advanced. `size` is the sensor's width and height.

    Returns:
        The slots to ask the gate about. It is empty if `until_us` was reached with none.
    """
    cursor = cursors[0]
    width, height = size
    columns = _span_masks(windows["left"], slots, width)
    rows = _span_masks(windows["top"], slots, height)
    coverage = _Coverage(slots, columns, rows)
    due = np.empty(len(slots), np.int64)
    count = 0
    if len(slots) == 0:  # nothing can become due, so go straight to the last tick
        cursor.now_us = max(cursor.now_us, (until_us // tick_us - 1) * tick_us)
    while count == 0:
        end_us = (cursor.now_us // tick_us + 1) * tick_us
        cursor.read = _route(ring, cursor.read, min(end_us, until_us), windows, coverage)
        if end_us > until_us:
            break
        cursor.now_us = end_us
        for slot in slots:
            window = windows[slot]
            if _is_due(window, rule, end_us):
                window.asked_supported = window.supported
                window.asked_length_us = end_us - window.start_us
                due[count] = slot
                count += 1
    return due[:count]


@kernel
def slots_to_stop(windows: Array, asked: Array, stop: Array, now_us: int, longest_us: int) -> Array:
    """Return the `asked` slots that the mask `stop` selects, or whose windows must end now."""
    slots = np.empty(len(asked), np.int64)
    count = 0
    for index, slot in enumerate(asked):
        window = windows[slot]
        if stop[index] or now_us >= window.start_us + longest_us or _is_full(window, now_us):
            slots[count] = slot
            count += 1
    return slots[:count]
