"""Stop-and-go paths. A pose is x and y in pixels, an angle in radians, and a log scale."""

from dataclasses import dataclass

import numpy as np

from gostop_ros.core.records import Array

STEP_US = 500


@dataclass(frozen=True)
class MotionProfile:
    """How a layer moves. Each pair is a range to draw from."""

    reach: tuple[float, float, float, float] = (50, 40, 0.3, 0.12)  # from the home pose
    move_s: tuple[float, float] = (0.15, 0.8)
    rest_s: tuple[float, float] = (0.0, 0.4)
    shake_px: float = 0.0


STILL = MotionProfile(reach=(0, 0, 0, 0))


def _progress(rng: np.random.Generator, phase: Array) -> Array:
    """The share of a move that is done: a gentle one, an abrupt one, or one that hits a wall."""
    match rng.integers(4):
        case 0:
            speed = np.clip(np.minimum(phase, 1 - phase) * 8, 0, 1)
        case 1:
            speed = phase
        case _:
            speed = np.sin(np.pi * phase) ** rng.uniform(1, 2)
    return np.asarray(np.cumsum(speed) / speed.sum())


def path(rng: np.random.Generator, gait: MotionProfile, steps: int) -> Array:
    """A pose for every step. It starts at rest, so that the first frame is sharp."""
    steps_per_s = 1e6 / STEP_US
    first_move = round(rng.uniform(0.015, 0.06) * steps_per_s)
    pieces = [np.zeros((first_move, 4))]
    while sum(map(len, pieces)) < steps:
        here, goal = pieces[-1][-1], rng.uniform(-1, 1, 4) * gait.reach
        length = round(np.exp(rng.uniform(*np.log(gait.move_s))) * steps_per_s)
        done = _progress(rng, (np.arange(length) + 0.5) / length)
        pieces.append(here + done[:, None] * (goal - here))
        pieces.append(np.tile(goal, (1 + round(rng.uniform(*gait.rest_s) * steps_per_s), 1)))
    poses = np.concatenate(pieces)[:steps]
    moving_s = np.maximum(np.arange(steps) - first_move, 0)[:, None] / steps_per_s
    for hertz in rng.uniform(1.5, 9, (3, 3)):
        sway = (1 - np.cos(2 * np.pi * hertz * moving_s)) * rng.normal(0, 2 / hertz)
        poses[:, :3] += gait.shake_px * sway * (1, 1, 0.004)
    return poses
