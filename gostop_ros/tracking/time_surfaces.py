"""The time surface that the learned trackers read, cut from the history for each window.

A window has five bins. Channel 2 x bin + polarity holds, for each pixel, the time of its latest
event in that bin, as a share of the whole window; 0 where there is none.
"""

import numpy as np

from gostop_ros.core.kernels import kernel
from gostop_ros.core.records import Array
from gostop_ros.inference.network import Sparse
from gostop_ros.networks.inputs import BINS, CHANNELS
from gostop_ros.tracking.event_ring import CAPACITY, serials_between


def plain_crop(centres_px: Array, patch_px: int) -> Array:
    """For one axis, the sensor's pixel under each of a patch's, around the rounded centre."""
    return np.rint(centres_px).astype(np.int64)[:, None] + np.arange(patch_px) - patch_px // 2


def published_crop(centres_px: Array, patch_px: int, side_px: int) -> Array:
    """The same, as BlinkTrack's and Deep-EV-Tracker's authors evaluate.

    Their sampling shrinks coordinates by (side - 1) / side, so it sometimes reads a pixel twice.
    The arithmetic is theirs too, in float32, because ties would round otherwise in float64.
    """
    half_side = np.float32(side_px / 2)
    offsets = np.arange(patch_px, dtype=np.float32) - np.float32((patch_px - 1) / 2)
    wanted = centres_px.astype(np.float32)[:, None] + np.float32(0.5) + offsets
    unit = (wanted - half_side) / half_side
    return np.asarray(np.rint((unit + 1) * np.float32((side_px - 1) / 2)), np.int64)


@kernel
def _runs(crop: Array) -> Array:
    """Patch pixels runs[i] to runs[i + 1] read the sensor's pixel crop[0] + i."""
    runs = np.zeros(crop[-1] - crop[0] + 2, np.int64)
    for pixel in crop:
        runs[pixel - crop[0] + 1 :] += 1
    return runs


@kernel
def _cut(
    ring: Array, head: int, starts_us: Array, end_us: int, columns: Array, rows: Array
) -> tuple[Array, Array]:
    side = columns.shape[1]
    size = CHANNELS * side * side
    cells, values = (
        np.empty(len(starts_us) * size, np.int64),
        np.empty(len(starts_us) * size, np.float32),
    )
    entries, count = np.full(size, -1, np.int32), 0  # each cell's place in the output
    for index, start_us in enumerate(starts_us):
        across, down, first = _runs(columns[index]), _runs(rows[index]), count
        left, top, length_us = columns[index, 0], rows[index, 0], max(end_us - start_us, 1)
        width, height = np.uint64(len(across) - 1), np.uint64(len(down) - 1)
        for serial in range(*serials_between(ring, head, start_us, end_us)):
            event = ring[np.uint64(serial & (CAPACITY - 1))]
            x, y = event.x - left, event.y - top
            if (np.uint64(x) < width) & (np.uint64(y) < height):
                channel = 2 * ((event.t_us - start_us) * BINS // length_us) + event.on
                for row in range(down[y], down[y + 1]):
                    for column in range(across[x], across[x + 1]):
                        cell = (channel * side + row) * side + column
                        if entries[cell] < first:
                            entries[cell], cells[count] = count, index * size + cell
                            count += 1
                        values[entries[cell]] = (event.t_us - start_us) / length_us
    return cells[:count], values[:count]


def time_surfaces(
    ring: Array, head: int, starts_us: Array, end_us: int, columns: Array, rows: Array
) -> Sparse:
    """One surface for each start. `columns` and `rows` come from one of the crops above."""
    side = columns.shape[1]
    cells, values = _cut(ring, head, starts_us, end_us, columns, rows)
    return Sparse((len(starts_us), CHANNELS, side, side), cells, values)
