"""The state machine of a track. `next_state` is the only place that decides it after a stop.

            confirmed
         <------------
TRACKING               COASTING
    |    ------------>     |
    |     anything else    | in doubt for too long
    |                      v
    +------------------> LOST
     out of the image
"""

from gostop_ros.core.kernels import Record, kernel
from gostop_ros.tracking.tracks import Loss, State
from gostop_ros.tracking.validation import thresholds

_BORDER_PX = 3.0
_LARGEST_AREA_CHANGE = 16


@kernel
def is_confirmed(estimate: Record) -> bool:
    """Return whether a tested estimate is sure enough to be TRACKING."""
    return bool(
        not estimate.is_predicted
        and estimate.sigma_px <= thresholds.TRACKING_SIGMA_PX
        and estimate.doubt <= thresholds.TRACKING_DOUBT
        and estimate.visibility >= thresholds.TRACKING_VISIBILITY
    )


@kernel
def _loss(track: Record, estimate: Record, size: tuple[int, int]) -> int:
    width, height = size
    warp = estimate.warp
    area = warp[0, 0] * warp[1, 1] - warp[0, 1] * warp[1, 0]
    patience_us = thresholds.GIVE_UP_US if track.chosen else thresholds.DETECTED_GIVE_UP_US
    # Written so that a NaN fails each test.
    if not (estimate.sigma_px < width and 1 / _LARGEST_AREA_CHANGE < area < _LARGEST_AREA_CHANGE):
        return Loss.POOR_FIT.value
    if not (_BORDER_PX <= estimate.x <= width - 1 - _BORDER_PX):
        return Loss.LEFT_IMAGE.value
    if not (_BORDER_PX <= estimate.y <= height - 1 - _BORDER_PX):
        return Loss.LEFT_IMAGE.value
    return Loss.POOR_FIT.value if track.doubted_us >= patience_us else Loss.NOT_LOST.value


@kernel
def next_state(track: Record, estimate: Record, size: tuple[int, int]) -> None:
    """Set a track's `state`, `loss` and `doubted_us`, by the tested estimate of its last window."""
    if is_confirmed(estimate):
        track.state = State.TRACKING.value
        # Not reset at once, or glimpses of look-alikes would keep a lost track alive.
        track.doubted_us = max(track.doubted_us - 4 * track.window_us, 0)
    else:
        is_only_faint = (
            estimate.doubt < 0.5 and estimate.visibility >= thresholds.TRACKING_VISIBILITY
        )
        if track.state == State.COASTING.value and not (is_only_faint and track.chosen):
            track.doubted_us += track.window_us
        track.state = State.COASTING.value
    track.loss = _loss(track, estimate, size)
    if track.loss:
        track.state = State.LOST.value
