"""Turn a tracker's running score, from 0 to 1, into an `ESTIMATE`'s doubt, and back."""

import math

from gostop_ros.core.kernels import Record, kernel

# A score of 0.7 gives a doubt of 0.1, and 0.85 one of 0.01.
_EVEN_SCORE = 0.5625
_LOG_ODDS_PER_SCORE = 16.0
_REJECTED_SCORE = 0.5

# The error that a tracker's own standard deviation leaves out, measured on the simulator.
_SIGMA_FLOOR_PX = 0.15
_SIGMA_PER_MISFIT_PX = 1.0


@kernel
def doubt_at(score: float) -> float:
    """Return the probability that a track with this score is on something else."""
    return 1 / (1 + math.exp(_LOG_ODDS_PER_SCORE * (score - _EVEN_SCORE)))


@kernel
def misfit_variance_px2(score: float) -> float:
    """Return the variance to add, along each axis, to that of a track with this score."""
    return (_SIGMA_FLOOR_PX + _SIGMA_PER_MISFIT_PX * (1 - score)) ** 2


@kernel
def score_after_placing(score: float, estimate: Record) -> float:
    """Return the score with which a tracker goes on from an `ESTIMATE` that it is placed at.

    Agreement with the group raises no score: a track that was put there would confirm itself.
    """
    if estimate.is_predicted:
        return min(score, _REJECTED_SCORE)
    return 1.0 if estimate.is_from_frame else score
