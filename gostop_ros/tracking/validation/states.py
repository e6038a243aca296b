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
from gostop_ros.tracking.validation.judge import is_confirmed

_BORDER_PX = 3.0
_LARGEST_AREA_CHANGE = 16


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
def next_state(track: Record, estimate: Record, verdict: Record, size: tuple[int, int]) -> None:
    """Set a track's `state`, `loss` and `doubted_us`, by a stop's tested estimate and `VERDICT`."""
    # A track that is a few pixels off its point still shows how its body moves.
    track.is_witness = verdict.is_confirmed or (is_confirmed(estimate) and not verdict.seems_lost)
    if verdict.is_confirmed:
        track.state = State.TRACKING.value
        # Not reset at once, or glimpses of look-alikes would keep a lost track alive.
        track.doubted_us = max(track.doubted_us - 4 * track.window_us, 0)
    else:
        if track.state == State.COASTING.value and (verdict.seems_lost or not track.chosen):
            track.doubted_us += track.window_us
        track.state = State.COASTING.value
    track.loss = _loss(track, estimate, size)
    if track.loss:
        track.state = State.LOST.value
