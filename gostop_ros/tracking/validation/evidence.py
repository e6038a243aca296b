"""What the judge is told of a track at each stop. Each entry is scaled to about -1 to 1.

Trained judges depend on these formulas, so a change needs a new `VERSION`.
"""

import math

from gostop_ros.core.kernels import Record, kernel
from gostop_ros.core.records import Array
from gostop_ros.core.small_matrices import as_matrix, inverse_2x2, largest_sigma, product_2x2
from gostop_ros.tracking.trackers import HINTS

VERSION = "1"
# Where each source's entries begin.
_TRACKER = 0
_HINTS = 7
_GROUP = _HINTS + HINTS
_STEP = _GROUP + 10
_FRAME = _STEP + 7
_HAS_FRAME = _FRAME + 6
ENTRIES = _HAS_FRAME + 1

_FARTHEST_PX = 30.0
_BORDER_PX = 16.0


@kernel
def _write(entries: Array, first: int, values: tuple[float, ...]) -> None:
    for index, value in enumerate(values):
        entries[first + index] = value if abs(value) < 10 else 0  # a NaN would stay for ever


@kernel
def _size(length_px: float) -> float:
    return math.log(min(length_px, _FARTHEST_PX) + 0.1) / 1.5


@kernel
def _odds(probability: float) -> float:
    return math.log((probability + 1e-4) / (1 - probability + 1e-4)) / 4


@kernel
def _distortion(a: float, b: float, c: float, d: float) -> tuple[float, float]:
    """Return the log of a warp's scale, and its stretch over that scale."""
    scale = math.hypot(a + d, c - b) / 2 + 1e-6
    return math.log(scale), math.hypot(a - d, b + c) / 2 / scale


@kernel
def note_seed(entries: Array, has_frame: bool) -> None:
    """Begin a new track's evidence."""
    entries[:] = 0
    entries[_HAS_FRAME] = has_frame


@kernel
def note_tracker(entries: Array, estimate: Record) -> None:
    """Note the tracker's own `ESTIMATE`."""
    xx, xy, _, yy = as_matrix(estimate.covariance)
    widest_px = largest_sigma(xx, xy, yy)
    narrowest_px = math.sqrt(max(xx + yy - widest_px**2, 0))
    log_scale, stretch = _distortion(*as_matrix(estimate.warp))
    values = (
        _size(estimate.sigma_px),
        _size(widest_px),
        _size(narrowest_px),
        _odds(estimate.doubt) + 1,
        _odds(estimate.visibility) - 1,
        2 * abs(log_scale),
        4 * stretch,
    )
    _write(entries, _TRACKER, values)
    entries[_HINTS:_GROUP] = estimate.hints


@kernel
def note_group(
    entries: Array, estimate: Record, prediction: Record, neighbourhood: Record, witnesses: int
) -> None:
    """Note the group's `prediction` of an `ESTIMATE`. It stands until the next check."""
    entries[_GROUP:_STEP] = 0
    if not prediction.sigma_px < math.inf:
        return
    apart_px = math.hypot(estimate.x - prediction.x, estimate.y - prediction.y)
    a, b, c, d = product_2x2(as_matrix(estimate.warp), inverse_2x2(as_matrix(prediction.warp)))
    neighbours = neighbourhood.neighbours
    values = (
        1.0,
        _size(prediction.sigma_px),
        _size(apart_px),
        _odds(prediction.doubt),
        math.sqrt(witnesses) / 2,
        _size(neighbours[0].stray_px),
        _size(neighbours[min(3, neighbourhood.count - 1)].stray_px),
        _size(neighbourhood.company_px),
        _size(10 * neighbourhood.shear),
        _size(2 * math.sqrt((a - 1) ** 2 + b * b + c * c + (d - 1) ** 2)),
    )
    _write(entries, _GROUP, values)


@kernel
def note_step(
    entries: Array, track: Record, window: Record, tested: Record, size: tuple[int, int]
) -> None:
    """Note a window, and the `ESTIMATE` that the test made of it. The track is yet to move."""
    margin_px = min(tested.x, tested.y, size[0] - tested.x, size[1] - tested.y)
    values = (
        1.0 * tested.is_predicted,
        _size(tested.sigma_px),
        _odds(tested.doubt) + 1,
        _size(math.hypot(tested.x - track.x, tested.y - track.y)),
        math.log(track.window_us / 15_000 + 0.01) / 2,
        math.log1p(window.supported) / 2 - 2,
        max(1 - margin_px / _BORDER_PX, 0.0),
    )
    _write(entries, _STEP, values)


@kernel
def note_frame(entries: Array, measured: Record, apart_px: float, was_searched: bool) -> None:
    """Note a later frame's `ESTIMATE`, which lies `apart_px` from the track's of that time."""
    values = (
        1.0,
        1.0 * was_searched,
        _size(measured.sigma_px),
        _odds(measured.doubt) + 1,
        _odds(measured.visibility) - 1,
        _size(apart_px),
    )
    _write(entries, _FRAME, values)


@kernel
def has_frame_note(entries: Array) -> bool:
    """Return whether a frame has been noted since `clear_frame_note`."""
    return bool(entries[_FRAME])


@kernel
def clear_frame_note(entries: Array) -> None:
    """Forget a frame that the judge has heard of."""
    entries[_FRAME:_HAS_FRAME] = 0
