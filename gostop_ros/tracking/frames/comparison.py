"""Compare the change between two frames with the events between them, and explain a mismatch.

A pixel's ON less OFF events are its change of log intensity, over the contrast threshold. Both
pictures are band-passed, which removes noise, flicker and a change of exposure, and are scaled to
unit length. Their dot product is then a correlation, which needs no threshold to be known.
"""

import functools
from typing import NamedTuple

import cv2
import numpy as np

from gostop_ros.core.intensity import log_intensity
from gostop_ros.core.records import Array, Frame
from gostop_ros.streams.corrected import Mismatch
from gostop_ros.tracking.event_ring import EventRing
from gostop_ros.tracking.event_sums import Span, products_in_time, signed_sum

_MOST_CELLS_ACROSS = 180
_LOG_OFFSET = 16
_BACKGROUND_CELLS = (7, 7)
_LEAST_STRUCTURE = 0.16  # the share of a picture's energy that lies in the band; noise has 0.1
_LEAST_FRAME_ENERGY = 0.05  # Σ (change of log intensity)² over the cells
_LEAST_EVENT_ENERGY = 2.0  # Σ (events a pixel)²
_BIN_US = 4000
_SHIFT_REACH = 0.25  # of the image's smaller side
_LEAST_SHIFT_PX = 3.0
_MIRRORS = {
    "left to right": Mismatch(mirrors_x=True),
    "top to bottom": Mismatch(mirrors_y=True),
    "both ways, or turned by 180 degrees": Mismatch(mirrors_x=True, mirrors_y=True),
}


class Explanation(NamedTuple):
    """A way in which the events may differ from the frames, and the correlation that it gives."""

    correlation: float
    words: str
    mismatch: Mismatch | None = None  # with none, nothing is known that would undo it

    @property
    def moves_points(self) -> bool:
        """Whether a point of a frame is known to be at another place in the events."""
        return self.mismatch is not None and self.mismatch.moves_points


def cell_px_for(size: tuple[int, int]) -> int:
    """Return the side of the cells that are compared: a power of two, and a whole Bayer tile."""
    return max(1 << (max(size) // _MOST_CELLS_ACROSS).bit_length(), 2)


def _band(image: Array) -> Array:
    smooth = cv2.GaussianBlur(image, (3, 3), 0)
    return np.asarray(smooth - cv2.blur(smooth, _BACKGROUND_CELLS))


def dot(first: Array, second: Array) -> float:
    """Return the sum of two pictures' products."""
    return float(np.einsum("ij,ij", first, second))  # not BLAS, which would wake its threads


def _structure(image: Array, least_energy: float) -> Array | None:
    """Return a picture's band at unit length, or None if it holds little else than noise."""
    band = _band(image)
    energy = dot(band, band)
    fine = image - cv2.blur(image, _BACKGROUND_CELLS)
    if energy < max(least_energy, _LEAST_STRUCTURE * dot(fine, fine)):
        return None
    return np.asarray(band / np.float32(np.sqrt(energy)))


class Picture:
    """A frame, and its log intensity by cell once that is needed."""

    def __init__(self, frame: Frame, cell_px: int) -> None:
        self.frame = frame
        self._cell_px = cell_px

    @functools.cached_property
    def cells(self) -> Array:
        """The log of each cell's mean intensity."""
        grey = self.frame.grey()
        below, right = -np.array(grey.shape) % self._cell_px
        grey = cv2.copyMakeBorder(grey, 0, below, 0, right, cv2.BORDER_REPLICATE)
        scale = 1 / self._cell_px
        means = cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        return log_intensity(means, _LOG_OFFSET)


class Comparison:
    """Two frames, and the events that a reader of the ring has passed."""

    def __init__(self, ring: EventRing, read: int, before: Picture, after: Picture) -> None:
        self._ring = ring
        self._read = read
        self._before = before
        self._after = after
        self._cell_px = cell_px_for(ring.size)
        self._span = Span(
            before.frame.t_us, after.frame.t_us, before.frame.exposure_us, after.frame.exposure_us
        )

    @functools.cached_property
    def frame_change(self) -> Array | None:
        """The frames' difference, or None if they show no change."""
        return _structure(self._after.cells - self._before.cells, _LEAST_FRAME_ENERGY)

    @functools.cached_property
    def event_change(self) -> Array | None:
        """The events' sum, or None if they show no change."""
        return self._event_change(0)

    def best_lag(self, least_us: int, most_us: int) -> tuple[float, int]:
        """Return the best correlation with events that are stamped later by a lag, and that lag."""
        if self.frame_change is None:
            return 0.0, 0
        span = self._span
        edges_us = range(span.start_us + least_us, span.end_us + most_us + _BIN_US, _BIN_US)
        bins = products_in_time(self._ring, self._read, self.frame_change, self._cell_px, edges_us)
        sums = np.pad(np.cumsum(bins, axis=1), ((0, 0), (1, 0)))
        length = max((span.end_us - span.start_us) // _BIN_US, 1)
        products, counts = sums[:, length:] - sums[:, :-length]
        lag_us = least_us + _BIN_US * int(np.argmax(products / np.sqrt(counts + 1)))
        events = self._event_change(lag_us)
        return (0.0 if events is None else dot(self.frame_change, events)), lag_us

    def _event_change(self, lag_us: int) -> Array | None:
        sums = signed_sum(self._ring, self._read, self._span.later(lag_us), self._cell_px)
        return _structure(sums, _LEAST_EVENT_ENERGY * self._cell_px**4)


def turned(frames: Array, events: Array) -> list[Explanation]:
    """Return the explanations by polarity and by mirroring, for a `Comparison`'s two changes."""
    inverted = "polarity is inverted"
    explanations = [
        Explanation(-dot(frames, events), f"the events' {inverted}", Mismatch(is_inverted=True))
    ]
    for way, mirror in _MIRRORS.items():
        flipped = events[:: -1 if mirror.mirrors_y else 1, :: -1 if mirror.mirrors_x else 1]
        correlation = dot(frames, flipped)
        words = f"the events are mirrored {way}"
        if correlation < 0:
            words += f", and their {inverted}"
        mismatch = mirror._replace(is_inverted=correlation < 0)
        explanations.append(Explanation(abs(correlation), words, mismatch))
    return explanations


def best_shift(frames: Array, events: Array, cell_px: int) -> tuple[float, Explanation]:
    """Return the best correlation under a harmless shift, and the best of the larger shifts."""
    reach = int(_SHIFT_REACH * min(frames.shape))
    height, width = (cv2.getOptimalDFTSize(side) for side in frames.shape)
    padding = (0, height - frames.shape[0], 0, width - frames.shape[1], cv2.BORDER_CONSTANT)
    spectra = [cv2.dft(cv2.copyMakeBorder(image, *padding)) for image in (events, frames)]
    product = cv2.mulSpectrums(spectra[0], spectra[1], 0, conjB=True)
    circular = cv2.idft(product, flags=cv2.DFT_REAL_OUTPUT | cv2.DFT_SCALE)
    steps = np.arange(-reach, reach + 1)
    correlations = circular[steps][:, steps]
    is_harmless = cell_px * np.hypot(steps[:, None], steps) < _LEAST_SHIFT_PX
    row, column = np.unravel_index(np.argmax(correlations - is_harmless), correlations.shape)
    shift_px = (
        round(cell_px * (_peak(correlations[row], column) - reach)),
        round(cell_px * (_peak(correlations[:, column], row) - reach)),
    )
    words = f"the events are shifted by {shift_px} px"
    shift = Explanation(float(correlations[row, column]), words, Mismatch(shift_px=shift_px))
    return float(correlations[is_harmless].max()), shift


def _peak(values: Array, index: np.intp) -> float:
    """Return where a parabola through a value and its neighbours peaks, within half a step."""
    before, at, after = values.take([index - 1, index, index + 1], mode="clip")
    offset = (after - before) / max(2 * (2 * at - before - after), 1e-9)
    return float(index + np.clip(offset, -0.5, 0.5))
