"""The time surfaces that the networks read, made from the event ring for each window.

A window has five time bins. Channel 2 x bin + polarity holds, for each pixel, the time of its
latest event in that bin, as a fraction of the whole window; 0 where there is none.
"""

import numpy as np

from gostop_ros.core.kernels import kernel
from gostop_ros.core.records import Array
from gostop_ros.inference.network import Sparse
from gostop_ros.networks.inputs import BINS, CHANNELS
from gostop_ros.tracking.event_ring import RingView, ring_index, serials_between


def plain_crop(centres_px: Array, patch_px: int) -> Array:
    """Return the sensor coordinates of patches around rounded centres, along one axis.

    `centres_px` has shape (n,), and the result (n, patch_px).
    """
    return np.rint(centres_px).astype(np.int64)[:, None] + np.arange(patch_px) - patch_px // 2


def published_crop(centres_px: Array, patch_px: int, side_px: int) -> Array:
    """Return the same as `plain_crop`, by the rule that BlinkTrack and Deep-EV-Tracker use.

    Their sampling shrinks coordinates by (side - 1) / side, so it sometimes reads a pixel twice.
    `side_px` is the sensor's size along the axis.
    """
    # The arithmetic is in float32, like theirs, because ties would round otherwise in float64.
    half_side = np.float32(side_px / 2)
    offsets = np.arange(patch_px, dtype=np.float32) - np.float32((patch_px - 1) / 2)
    wanted = centres_px.astype(np.float32)[:, None] + np.float32(0.5) + offsets
    normalised = (wanted - half_side) / half_side
    return np.asarray(np.rint((normalised + 1) * np.float32((side_px - 1) / 2)), np.int64)


@kernel
def _invert_crop(crop: Array) -> Array:
    """Return `bounds`, where patch pixels bounds[i] up to bounds[i + 1] read pixel crop[0] + i."""
    bounds = np.zeros(crop[-1] - crop[0] + 2, np.int64)
    for pixel in crop:
        bounds[pixel - crop[0] + 1 :] += 1
    return bounds


@kernel
def _sparse_surfaces(
    ring: RingView, starts_us: Array, end_us: int, columns: Array, rows: Array
) -> tuple[Array, Array]:
    """Return the flat indices and the values of the surfaces' cells that have an event."""
    events = ring.events
    side = columns.shape[1]
    surface_size = CHANNELS * side * side
    indices = np.empty(len(starts_us) * surface_size, np.int64)
    values = np.empty(len(starts_us) * surface_size, np.float32)
    entries = np.full(surface_size, -1, np.int32)  # each cell's latest place in the output
    count = 0
    for surface, start_us in enumerate(starts_us):
        column_bounds = _invert_crop(columns[surface])
        row_bounds = _invert_crop(rows[surface])
        first_entry = count  # smaller entries belong to earlier surfaces
        left = columns[surface, 0]
        top = rows[surface, 0]
        width = np.uint64(len(column_bounds) - 1)
        height = np.uint64(len(row_bounds) - 1)
        length_us = max(end_us - start_us, 1)
        for serial in range(*serials_between(ring, start_us, end_us)):
            event = events[ring_index(serial)]
            x = event.x - left
            y = event.y - top
            if (np.uint64(x) < width) & (np.uint64(y) < height):
                channel = 2 * ((event.t_us - start_us) * BINS // length_us) + event.on
                for row in range(row_bounds[y], row_bounds[y + 1]):
                    for column in range(column_bounds[x], column_bounds[x + 1]):
                        cell = (channel * side + row) * side + column
                        if entries[cell] < first_entry:
                            entries[cell] = count
                            indices[count] = surface * surface_size + cell
                            count += 1
                        values[entries[cell]] = (event.t_us - start_us) / length_us
    return indices[:count], values[:count]


def time_surfaces(
    events: Array, head: int, starts_us: Array, end_us: int, columns: Array, rows: Array
) -> Sparse:
    """Return n time surfaces, with shape (n, CHANNELS, side, side).

    Args:
        events: An event ring's `KEPT_EVENT`s.
        head: Its next serial.
        starts_us: (n,). The start of each window.
        end_us: The end of all windows.
        columns: (n, side). Each patch's columns, from `plain_crop` or `published_crop`.
        rows: (n, side). Its rows.
    """
    side = columns.shape[1]
    indices, values = _sparse_surfaces(RingView(events, head), starts_us, end_us, columns, rows)
    return Sparse((len(starts_us), CHANNELS, side, side), indices, values)
