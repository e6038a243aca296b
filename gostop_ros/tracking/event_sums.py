"""Sum the ring's events over square cells of the sensor, at a cost that the rate does not raise.

Where a span holds too many events, every n-th one stands for those that are passed over.
"""

from typing import NamedTuple

import numpy as np

from gostop_ros.core.kernels import kernel
from gostop_ros.core.records import Array
from gostop_ros.tracking.event_ring import (
    REMEMBERED,
    EventRing,
    RingView,
    ring_index,
    serials_between,
)

_MOST_EVENTS = 50_000


class Span(NamedTuple):
    """The time between the middles of two exposures, and their lengths."""

    start_us: int
    end_us: int
    start_exposure_us: int = 0
    end_exposure_us: int = 0

    def later(self, by_us: int) -> "Span":
        """Return the span, moved in time."""
        return self._replace(start_us=self.start_us + by_us, end_us=self.end_us + by_us)


class _Sample(NamedTuple):
    """Every `stride`-th event from one serial up to another, and the cells that they fall in."""

    events: Array
    first: int
    end: int
    stride: int
    cell_bits: int  # a cell's side is 2 to this power


def _sample(ring: EventRing, read: int, start_us: int, end_us: int, cell_px: int) -> _Sample:
    """Sample a span's events, of those that a reader at serial `read` has passed and remembers."""
    first, end = serials_between(RingView(ring.ring, read), start_us, end_us)
    first = max(first, read - REMEMBERED)
    stride = max(end - first, 0) // _MOST_EVENTS + 1
    return _Sample(ring.ring, first, end, stride, cell_px.bit_length() - 1)


def _cells(ring: EventRing, cell_px: int) -> Array:
    width, height = ring.size
    return np.zeros((-(-height // cell_px), -(-width // cell_px)), np.float32)


@kernel
def _count(sample: _Sample, cells: Array) -> None:
    for serial in range(sample.first, sample.end, sample.stride):
        event = sample.events[ring_index(serial)]
        row = np.uint64(event.y >> sample.cell_bits)
        column = np.uint64(event.x >> sample.cell_bits)
        cells[row, column] += sample.stride * event.supported


@kernel
def _add_signs(sample: _Sample, span: Span, cells: Array) -> None:
    per_start_us = 1 / max(span.start_exposure_us, 1)
    per_end_us = 1 / max(span.end_exposure_us, 1)
    for serial in range(sample.first, sample.end, sample.stride):
        event = sample.events[ring_index(serial)]
        # A change during an exposure shows in that frame in part.
        missed = min(0.5 + (event.t_us - span.start_us) * per_start_us, 1.0)
        shown = min(0.5 + (span.end_us - event.t_us) * per_end_us, 1.0)
        row = np.uint64(event.y >> sample.cell_bits)
        column = np.uint64(event.x >> sample.cell_bits)
        cells[row, column] += sample.stride * (2 * event.on - 1) * (missed + shown - 1)


@kernel
def _add_products(sample: _Sample, image: Array, start_us: int, bin_us: int, bins: Array) -> None:
    for serial in range(sample.first, sample.end, sample.stride):
        event = sample.events[ring_index(serial)]
        row = np.uint64(event.y >> sample.cell_bits)
        column = np.uint64(event.x >> sample.cell_bits)
        index = (event.t_us - start_us) // bin_us
        bins[0, index] += (2 * event.on - 1) * image[row, column]
        bins[1, index] += 1


def activity(ring: EventRing, read: int, start_us: int, end_us: int, cell_px: int) -> Array:
    """Return the number of supported events in each cell, whose side is a power of two."""
    cells = _cells(ring, cell_px)
    _count(_sample(ring, read, start_us, end_us, cell_px), cells)
    return cells


def signed_sum(ring: EventRing, read: int, span: Span, cell_px: int) -> Array:
    """Return ON less OFF events in each cell, weighted as two frames' difference shows them."""
    start_us = span.start_us - span.start_exposure_us // 2
    end_us = span.end_us + span.end_exposure_us // 2
    cells = _cells(ring, cell_px)
    _add_signs(_sample(ring, read, start_us, end_us, cell_px), span, cells)
    return cells


def products_in_time(
    ring: EventRing, read: int, image: Array, cell_px: int, edges_us: range
) -> Array:
    """Return, for each bin of time, Σ sign * `image` over a sample of events, and their number.

    `image` has a value for each cell. The result's shape is (2, len(edges_us) - 1).
    """
    bins = np.zeros((2, len(edges_us) - 1))
    sample = _sample(ring, read, edges_us[0], edges_us[-1], cell_px)
    _add_products(sample, image, edges_us.start, edges_us.step, bins)
    return bins


def warm_up(ring: EventRing) -> None:
    """Compile or load the kernels."""
    products_in_time(ring, 0, activity(ring, 0, 0, 1, 1), 1, range(2))
    signed_sum(ring, 0, Span(0, 1), 1)
