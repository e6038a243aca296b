"""Stop-and-go paths. A pose is x and y in pixels, an angle in radians, and a log scale."""

from dataclasses import dataclass

import numpy as np

from gostop_ros.core.records import Array

STEP_US = 500  # the time from one pose of a path to the next
_STEPS_PER_S = 1e6 / STEP_US
_SHAKE_WAVES = 3  # sinusoids on each of x, y and the angle
_SHAKE_RAD_PER_PX = 0.004


@dataclass(frozen=True)
class MotionProfile:
    """How a layer moves: from one random pose to the next, with a rest at each.

    Attributes:
        reach: The largest offset of each term of the pose from the home pose.
        move_s: The range from which a move's duration is drawn.
        rest_s: The range from which a rest's duration is drawn.
        shake_px: The scale of a tremor that is added throughout, as of a hand.
    """

    reach: tuple[float, float, float, float] = (50, 40, 0.3, 0.12)
    move_s: tuple[float, float] = (0.15, 0.8)
    rest_s: tuple[float, float] = (0.0, 0.4)
    shake_px: float = 0.0


STILL = MotionProfile(reach=(0, 0, 0, 0))


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """Return a random number whose logarithm is uniform between those of two bounds."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def random_progress(rng: np.random.Generator, steps: int) -> Array:
    """Return the share of a move that is done after each step, under a random speed profile."""
    phase = (np.arange(steps) + 0.5) / steps
    match rng.integers(4):
        case 0:  # a trapezoid, with an abrupt start and stop
            speed = np.clip(np.minimum(phase, 1 - phase) * 8, 0, 1)
        case 1:  # ever faster, until it hits a wall
            speed = phase
        case _:  # a gentle bell
            speed = np.sin(np.pi * phase) ** rng.uniform(1, 2)
    return np.asarray(np.cumsum(speed) / speed.sum())


def random_path(rng: np.random.Generator, profile: MotionProfile, steps: int) -> Array:
    """Return a pose for every step: (steps, 4)."""
    # It starts at rest, so that the first frame is sharp.
    first_move_step = round(rng.uniform(0.015, 0.06) * _STEPS_PER_S)
    segments = [np.zeros((first_move_step, 4))]
    while sum(map(len, segments)) < steps:
        start = segments[-1][-1]
        end = rng.uniform(-1, 1, 4) * profile.reach
        move_s = np.exp(rng.uniform(*np.log(profile.move_s)))
        progress = random_progress(rng, round(move_s * _STEPS_PER_S))
        segments.append(start + progress[:, None] * (end - start))
        rest_steps = 1 + round(rng.uniform(*profile.rest_s) * _STEPS_PER_S)
        segments.append(np.tile(end, (rest_steps, 1)))
    poses = np.concatenate(segments)[:steps]

    moving_s = np.maximum(np.arange(steps) - first_move_step, 0)[:, None] / _STEPS_PER_S
    for frequencies_hz in rng.uniform(1.5, 9, (_SHAKE_WAVES, 3)):
        amplitudes = rng.normal(0, 2 / frequencies_hz)
        shake = (1 - np.cos(2 * np.pi * frequencies_hz * moving_s)) * amplitudes
        poses[:, :3] += profile.shake_px * shake * (1, 1, _SHAKE_RAD_PER_PX)
    return poses
