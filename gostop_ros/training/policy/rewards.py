"""The reward that each track earns in one step."""

from typing import NamedTuple

import numpy as np

from gostop_ros.core.records import Array
from gostop_ros.training.policy.config import PolicyConfig

LOST_COST_PX = 4.0  # the error that a lost track is charged, and the cap on any other error
_REWARD_PER_PX_MS = 0.02
_PAPER_PATCH_PX = 31


class Outcome(NamedTuple):
    """The state of each track after a step's action."""

    error_px: Array  # of the position that is now published; infinite for a lost track
    stopped: Array  # whether the tracker ran
    window_ticks: Array  # the length of the window that it ran on
    scored: Array  # whether the true position is in view; if not, the reward is 0


def robot_reward(outcome: Outcome, config: PolicyConfig) -> Array:
    """Penalise the error that a robot would see during the step, and each stop.

    reward = -0.02 (min(error_px, 4) tick_ms + stop_cost stopped)
    """
    error_cost = np.minimum(outcome.error_px, LOST_COST_PX) * config.tick_ms
    cost = error_cost + config.stop_cost * outcome.stopped
    return np.asarray(-_REWARD_PER_PX_MS * cost * outcome.scored)


def paper_reward(outcome: Outcome, config: PolicyConfig) -> Array:
    """Return the GoStop paper's equation 2: 0 on go, and on stop L max(-1, 0.6 - error / P) - λ.

    L is twice the window's length in steps, and P the patch's side. A lost track never stops
    again, so it gets the worst reward, -2, at every step.
    """
    accuracy = np.maximum(-1, 0.6 - outcome.error_px / _PAPER_PATCH_PX)
    reward = (2 * outcome.window_ticks * accuracy - config.stop_cost) * outcome.stopped
    is_lost = np.isinf(outcome.error_px)
    return np.asarray(np.where(is_lost, -2.0, reward) * outcome.scored)


REWARDS = {"robot": robot_reward, "paper": paper_reward}
