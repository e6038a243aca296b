"""Per-track buffers: the events that fell in each track's patch since its last stop."""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from gostop_ros.core.kernels import Record, kernel
from gostop_ros.core.records import Array
from gostop_ros.settings import MAX_TRACKS
from gostop_ros.tracking.event_ring import CAPACITY

PATCH_RADIUS_PX = 15
PATCH_PX = 2 * PATCH_RADIUS_PX + 1
CELLS_ACROSS = 4  # the policy sees the patch pooled into cells of 8 x 8 px
CELLS = CELLS_ACROSS**2

WINDOW = np.dtype(
    [
        ("left", "i8"),
        ("top", "i8"),
        ("start_us", "i8"),
        ("deadline_us", "i8"),  # it ends by then, whatever the gate says
        ("events", "i8"),
        ("supported", "i8"),
        ("supported_on", "i8"),
        ("asked_supported", "i8"),  # as they were when the gate was last asked
        ("asked_length_us", "i8"),
        # What the tracker's last steps said. The two sums fade, and give its events for each pixel.
        ("moved_px", "f4"),
        ("moved_supported", "f4"),
        ("speed_px_s", "f4"),
        ("sigma_px", "f4"),
        ("health", "f4"),
        ("coasting", "f4"),
        ("cell_supported", "f4", CELLS),
        ("cell_time_sum_us", "f4", CELLS),  # of the supported events, from start_us
        ("signed", "f4", (PATCH_PX + 1, PATCH_PX + 1)),  # ON minus OFF; padded for SIMD
    ],
    align=True,
)
NO_DEADLINE_US = 1 << 62
CURSOR = np.dtype([("read", "i8"), ("now_us", "i8")])  # the next event's serial; the last tick

# A gate that said go is asked again once the window has changed by this much.
_COUNT_GROWTH = 1.25
_LENGTH_GROWTH = 1.5
_MOVE_MEMORY = 0.8
_OWN_EVENTS_HEALTH = 0.8
_FLASH_SHARE = 0.8  # by which one polarity leads
_FLASH_EVENTS_PER_PX, _FLASH_SLACK_PX = 300.0, 0.3  # more than an edge fires as it moves


class AskRule(NamedTuple):
    """When a gate is first asked about a window, and when the window ends whatever it says."""

    supported_events: int
    length_us: int
    longest_us: int
    repeat_us: int = 0  # if not 0, a gate that said go is asked again after this long


def new_windows() -> Array:
    """One empty window for each slot."""
    return np.zeros(MAX_TRACKS, WINDOW)


@kernel
def open_window(window: Record, track: Record, t_us: int) -> None:
    """Flush a window, and start it anew around its track."""
    window.left, window.top = round(track.x) - PATCH_RADIUS_PX, round(track.y) - PATCH_RADIUS_PX
    window.start_us, window.deadline_us = t_us, NO_DEADLINE_US
    window.events = window.supported = window.supported_on = 0
    window.asked_supported = window.asked_length_us = 0
    window.cell_supported[:] = 0
    window.cell_time_sum_us[:] = 0
    window.signed[:] = 0


@kernel
def note_step(window: Record, track: Record, move_px: float, health: float) -> None:
    """Keep for the gate what a step made of the window."""
    one_way = abs(2 * window.supported_on - window.supported) > _FLASH_SHARE * window.supported
    flashed = one_way and window.supported > _FLASH_EVENTS_PER_PX * (move_px + _FLASH_SLACK_PX)
    # An occluder's events, or a flash's, would teach the gate to wait too long.
    if health >= _OWN_EVENTS_HEALTH and not flashed:
        window.moved_px = _MOVE_MEMORY * window.moved_px + move_px
        window.moved_supported = _MOVE_MEMORY * window.moved_supported + window.supported
    window.speed_px_s = np.hypot(track.vx_px_s, track.vy_px_s)
    window.sigma_px, window.health, window.coasting = track.sigma_px, health, track.state != 0


@kernel
def open_windows(windows: Array, slots: Array, tracks: Array, t_us: int) -> None:
    """Open the slots' windows."""
    for slot in slots:
        open_window(windows[slot], tracks[slot], t_us)


@kernel
def _coverage(windows: Array, slots: Array, width: int, height: int) -> tuple[Array, Array]:
    """For each column and each row, one bit for each patch that spans it.

    The patches under an event are then one AND for every 64 tracks.
    """
    words = (len(slots) + 63) // 64
    columns, rows = np.zeros((width, words), np.int64), np.zeros((height, words), np.int64)
    for index, slot in enumerate(slots):
        window, word, bit = windows[slot], index // 64, 1 << (index % 64)
        for x in range(max(window.left, 0), min(window.left + PATCH_PX, width)):
            columns[x, word] |= bit
        for y in range(max(window.top, 0), min(window.top + PATCH_PX, height)):
            rows[y, word] |= bit
    return columns, rows


@kernel
def _route(
    ring: Array,
    read: int,
    head: int,
    end_us: int,
    windows: Array,
    slots: Array,
    columns: Array,
    rows: Array,
) -> int:
    """Add the events from before `end_us` to the windows over them; return the next serial."""
    while read < head:
        event = ring[np.uint64(read & (CAPACITY - 1))]
        if event.t_us >= end_us:
            break
        read += 1
        for word in range(columns.shape[1]):
            over = columns[np.uint64(event.x), word] & rows[np.uint64(event.y), word]
            while over:
                window = windows[np.uint64(slots[np.uint64(64 * word + trailing_zeros(over))])]
                over &= over - 1
                x, y = event.x - window.left, event.y - window.top
                cell = np.uint64((y >> 3) * CELLS_ACROSS + (x >> 3))
                window.signed[np.uint64(y), np.uint64(x)] += np.float32(2 * event.on - 1)
                window.events += 1
                window.supported += event.supported
                window.supported_on += event.supported & event.on
                window.cell_supported[cell] += np.float32(event.supported)
                window.cell_time_sum_us[cell] += np.float32(
                    event.supported * (event.t_us - window.start_us)
                )
    return read


@kernel
def run_ticks(
    ring: Array, counters: Array, cursors: Array, until_us: int, tick_us: int,
    windows: Array, slots: Array, width: int, height: int,
    ask_events: int, ask_length_us: int, longest_us: int, repeat_us: int,
) -> Array:  # fmt: skip
    """Run ticks until the gate must be asked, or up to `until_us`. Return the slots to ask about.

    Ticks end at multiples of `tick_us`, so they do not depend on where the stream began.
    """
    cursor, head = cursors[0], counters[0].head
    columns, rows = _coverage(windows, slots, width, height)
    due, count = np.empty(len(slots), np.int64), 0
    if len(slots) == 0:
        cursor.now_us = max(cursor.now_us, (until_us // tick_us - 1) * tick_us)
    while count == 0:
        end_us = (cursor.now_us // tick_us + 1) * tick_us
        cursor.read = _route(
            ring, cursor.read, head, min(end_us, until_us), windows, slots, columns, rows
        )
        if end_us > until_us:
            break
        cursor.now_us = end_us
        for slot in slots:
            window = windows[slot]
            length_us = end_us - window.start_us
            enough_events = max(ask_events, _COUNT_GROWTH * window.asked_supported)
            growth_us = repeat_us or (_LENGTH_GROWTH - 1) * window.asked_length_us
            long_enough_us = min(max(ask_length_us, window.asked_length_us + growth_us), longest_us)
            changed = window.supported >= enough_events or length_us >= long_enough_us
            if changed or end_us >= window.deadline_us:
                window.asked_supported, window.asked_length_us = window.supported, length_us
                due[count] = slot
                count += 1
    return due[:count]


@kernel
def stopping(windows: Array, asked: Array, stop: Array, now_us: int, longest_us: int) -> Array:
    """The asked slots that the mask stops, or whose windows may grow no longer."""
    slots, count = np.empty(len(asked), np.int64), 0
    for index, slot in enumerate(asked):
        window, slots[count] = windows[slot], slot
        count += stop[index] or now_us >= min(window.start_us + longest_us, window.deadline_us)
    return slots[:count]
