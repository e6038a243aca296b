"""Rigid motions over a scene's steps. A path is (steps, 4, 4) of homogeneous transforms."""

import cv2
import numpy as np

from gostop_ros.core.records import Array
from gostop_ros.simulation.motion import STEP_US, log_uniform, random_progress

STEPS_PER_S = 1e6 / STEP_US
_GRAVITY_M_S2 = 9.81


def rotation(axis: int, angle: Array | float) -> Array:
    """Return the transforms that turn about x, y or z by an angle, or by one for each step."""
    transforms = np.tile(np.eye(4), (np.size(angle), 1, 1))
    first = (axis + 1) % 3
    second = (axis + 2) % 3
    transforms[:, first, first] = np.cos(angle)
    transforms[:, second, second] = np.cos(angle)
    transforms[:, second, first] = np.sin(angle)
    transforms[:, first, second] = -np.sin(angle)
    return transforms


def orientation(angles: Array) -> Array:
    """Return the transforms that turn about z, then y, then x. `angles` is (3,) or (steps, 3)."""
    about_x, about_y, about_z = np.asarray(angles).T
    return np.asarray(rotation(0, about_x) @ rotation(1, about_y) @ rotation(2, about_z))


def translation(offsets: Array | tuple[float, float, float]) -> Array:
    """Return the transforms that move by (3,) or (steps, 3) offsets."""
    rows = np.atleast_2d(offsets)
    transforms = np.tile(np.eye(4), (len(rows), 1, 1))
    transforms[:, :3, 3] = rows
    return transforms


def inverse(path: Array) -> Array:
    """Return the inverse of each rigid transform."""
    inverted = np.tile(np.eye(4), (len(path), 1, 1))
    inverted[:, :3, :3] = path[:, :3, :3].swapaxes(1, 2)
    inverted[:, :3, 3:] = -inverted[:, :3, :3] @ path[:, :3, 3:]
    return inverted


def stop_and_go(rng: np.random.Generator, steps: int, reach: Array, move_s: float) -> Array:
    """Return (steps, len(reach)) values that go from one random goal to the next, with rests.

    A move takes about `move_s`. The path may begin at rest, or in the middle of a move.
    """
    most_rest_s = rng.choice([0, 0.15, 0.5])
    skipped = round(rng.uniform(0, move_s) * STEPS_PER_S) if rng.random() < 0.4 else 0
    segments = [np.zeros((round(rng.uniform(0.02, 0.15) * STEPS_PER_S), len(reach)))]
    while sum(map(len, segments)) < steps + skipped:
        start = segments[-1][-1]
        goal = rng.uniform(-1, 1, len(reach)) * reach
        length = round(move_s * log_uniform(rng, 0.5, 2) * STEPS_PER_S)
        segments.append(start + random_progress(rng, length)[:, None] * (goal - start))
        segments.append(np.tile(goal, (1 + round(rng.uniform(0, most_rest_s) * STEPS_PER_S), 1)))
    return np.concatenate(segments)[skipped : skipped + steps]


def tremor(rng: np.random.Generator, steps: int, columns: int) -> Array:
    """Return smooth noise of unit size, as a hand makes: (steps, columns)."""
    knots = rng.normal(size=(3 + round(steps / STEPS_PER_S * log_uniform(rng, 4, 20)), columns))
    return cv2.resize(knots, (columns, steps), interpolation=cv2.INTER_CUBIC)


def spin(rng: np.random.Generator, steps: int, top_rad_s: float) -> Array:
    """Return the angles of a wheel that is driven, coasts, and is braked to a stop."""
    rates = [np.zeros(round(rng.uniform(0.02, 0.15) * STEPS_PER_S))]
    while sum(map(len, rates)) < steps:
        seconds = np.arange(rng.uniform(0.3, 1.5) * STEPS_PER_S) / STEPS_PER_S
        driven = np.minimum(seconds / log_uniform(rng, 0.03, 0.5), 1)
        braked = np.minimum(seconds[::-1] / log_uniform(rng, 0.008, 0.4), 1)
        coasting = np.exp(-rng.uniform(0, 1.5) * seconds)
        rates.append(
            top_rad_s * rng.uniform(0.4, 1) * rng.choice([-1, 1]) * driven * braked * coasting
        )
        rates.append(np.zeros(round(rng.uniform(0, 0.3) * STEPS_PER_S)))
    return np.cumsum(np.concatenate(rates)[:steps]) / STEPS_PER_S


def bounce(rng: np.random.Generator, steps: int, height_m: float) -> Array:
    """Return the heights of a ball that is dropped from `height_m`, and thrown up once it rests."""
    full_speed = np.sqrt(2 * _GRAVITY_M_S2 * height_m)
    restitution = rng.uniform(0.55, 0.9)
    fall_s = np.arange(full_speed / _GRAVITY_M_S2 * STEPS_PER_S) / STEPS_PER_S
    held = np.full(round(rng.uniform(0.02, 0.15) * STEPS_PER_S), height_m)
    heights = [held, height_m - _GRAVITY_M_S2 * fall_s**2 / 2]
    speed = full_speed
    while sum(map(len, heights)) < steps:
        speed *= restitution
        if speed < 0.2:
            heights.append(np.zeros(round(rng.uniform(0.05, 0.3) * STEPS_PER_S)))
            speed = full_speed
        flight_s = np.arange(2 * speed / _GRAVITY_M_S2 * STEPS_PER_S) / STEPS_PER_S
        heights.append(speed * flight_s - _GRAVITY_M_S2 * flight_s**2 / 2)
    return np.concatenate(heights)[:steps]
