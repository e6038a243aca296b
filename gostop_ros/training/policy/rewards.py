"""What one step earns each track."""

from typing import NamedTuple

import numpy as np

from gostop_ros.core.records import Array
from gostop_ros.training.policy.config import PolicyConfig

LOST_COST_PX = 4.0  # and no error costs a robot more
_REWARD_PER_PX_MS = 0.02
_PAPERS_PATCH_PX = 31


class Outcome(NamedTuple):
    """Each track after a step's action."""

    error_px: Array  # of the position that is now published; infinite for a lost track
    stopped: Array
    window_ticks: Array  # of the window that was stopped
    scored: Array  # the truth is in view


def robots_reward(outcome: Outcome, plan: PolicyConfig) -> Array:
    """Price what a robot sees, in pixels of error held for a millisecond."""
    cost = np.minimum(outcome.error_px, LOST_COST_PX) * plan.tick_ms
    return np.asarray(
        -_REWARD_PER_PX_MS * (cost + plan.stop_cost * outcome.stopped) * outcome.scored
    )


def papers_reward(outcome: Outcome, plan: PolicyConfig) -> Array:
    """Equation 2, with L = 2l. A lost track stops no more, so it pays the worst at every step."""
    accuracy = np.maximum(-1, 0.6 - outcome.error_px / _PAPERS_PATCH_PX)
    on_stop = (2 * outcome.window_ticks * accuracy - plan.stop_cost) * outcome.stopped
    return np.asarray(np.where(np.isinf(outcome.error_px), -2.0, on_stop) * outcome.scored)


REWARDS = {"robot": robots_reward, "paper": papers_reward}
