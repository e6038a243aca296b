"""Scenes: a background and objects over it, each on its own path, and the camera that sees them."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array
from gostop_ros.simulation import textures
from gostop_ros.simulation.motion import STEP_US, STILL, MotionProfile, path
from gostop_ros.simulation.sensor import SensorModel

DAVIS346_SIZE = (346, 260)


@dataclass(frozen=True)
class SceneConfig:
    """A kind of scene. A seed picks its textures and paths."""

    background: MotionProfile
    objects: tuple[MotionProfile, ...] = ()
    sensor: SensorModel = dataclasses.field(default_factory=SensorModel)
    flicker: float = 0.0  # amplitude of a 100 Hz lamp, as a share of the light
    tilt_rad: float = 0.0  # how far the background may lean away from the camera


_WHIP = MotionProfile(reach=(55, 45, 0.25, 0.06), move_s=(0.035, 0.1), rest_s=(0.05, 0.4))
_DIM = SensorModel(bandwidth_hz=130, noise_hz=5, frame_noise=3)
RECIPES = {
    "workcell": SceneConfig(
        MotionProfile((35, 25, 0.15, 0.08), (0.3, 0.9)),
        (MotionProfile((40, 25, 1.0, 0.1), (0.3, 0.9)),),
    ),
    "pan": SceneConfig(MotionProfile()),
    "handheld": SceneConfig(MotionProfile(move_s=(0.4, 1.5), shake_px=5)),
    "approach": SceneConfig(MotionProfile((20, 20, 1.0, 0.92), (0.6, 1.5)), tilt_rad=0.9),
    "spin": SceneConfig(STILL, (MotionProfile((10, 10, 2.5, 0), (0.3, 0.9)),)),
    "whip": SceneConfig(_WHIP),
    "occluder": SceneConfig(
        MotionProfile((25, 20, 0.1, 0.05), (0.4, 1)),
        (MotionProfile((170, 90, 1, 0), (0.4, 1), (0, 0.05)),),
    ),
    "dim": SceneConfig(MotionProfile(), sensor=_DIM),
    "flicker": SceneConfig(MotionProfile(move_s=(0.3, 1)), flicker=0.12),
    "still": SceneConfig(STILL),
}
SCENE_NAMES = (*RECIPES, "random")


def random_recipe(rng: np.random.Generator) -> SceneConfig:
    """Any speed, biases and light: what the policy trains on."""

    def log_uniform(low: float, high: float) -> float:
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    def gait() -> MotionProfile:
        move_s, reach = log_uniform(0.035, 1.2), rng.uniform(0.3, 1)
        shake_px = log_uniform(0.3, 6) * (rng.random() < 0.35)
        return MotionProfile(
            (55 * reach, 45 * reach, 0.5 * reach, 0.15 * reach),
            (move_s, 2 * move_s),
            (0, 0.25),
            shake_px,
        )

    contrast = log_uniform(0.12, 0.55)
    sensor = SensorModel(
        on_contrast=contrast,
        off_contrast=contrast * log_uniform(0.7, 1.4),
        mismatch=rng.uniform(0.05, 0.2),
        bandwidth_hz=log_uniform(120, 2500),
        dark_level=log_uniform(0.015, 0.06),
        refractory_us=log_uniform(50, 400),
        noise_hz=log_uniform(0.1, 6),
        hot_pixel_share=log_uniform(5e-5, 5e-4),
        frame_gain=rng.uniform(0.6, 1.2),
        frame_noise=log_uniform(0.7, 3),
    )
    objects = (gait(),) if rng.random() < 0.25 else ()
    flicker = rng.uniform(0.04, 0.14) * (rng.random() < 0.12)
    return SceneConfig(gait(), objects, sensor, flicker, rng.uniform(0, 0.7) * (rng.random() < 0.2))


@dataclass(frozen=True)
class Layer:
    """A flat surface. `warps[step]` is the 2 x 3 matrix from its texture to the image."""

    texture: Array
    opacity: Array | None
    warps: Array

    def covers(self, steps: Array, xy: Array) -> Array:
        """Whether this layer lies over each image point at its step."""
        if self.opacity is None:
            return np.ones(len(xy), bool)
        texel = np.clip(np.rint(self.to_texture(steps, xy)), 0, len(self.opacity) - 1).astype(int)
        return np.asarray(self.opacity[texel[:, 1], texel[:, 0]] > 0.5)

    def to_texture(self, steps: Array, xy: Array) -> Array:
        """Where each image point, at its step, lies on the texture."""
        warps = self.warps[steps]
        return np.linalg.solve(warps[:, :, :2], (xy - warps[:, :, 2])[:, :, None])[:, :, 0]


def _warps(poses: Array, home_xy: Array, side_px: int) -> Array:
    turn = np.exp(poses[:, 3] + 1j * poses[:, 2])
    shift = (poses[:, :2] + home_xy) @ (1, 1j) - turn * (side_px - 1) * (0.5 + 0.5j)
    columns = np.stack([turn, 1j * turn, shift], axis=1)
    return np.stack([columns.real, columns.imag], axis=1)


def _tilted(rng: np.random.Generator, warps: Array, centre_xy: Array, tilt_rad: float) -> Array:
    """Foreshorten a layer about the image's centre, along one direction and by turns."""
    lean = path(rng, MotionProfile((1, 0, 0, 0), (0.6, 1.5), (0, 0.2)), len(warps))[:, 0]
    shortening = 1 - np.cos(tilt_rad * np.sqrt(np.abs(lean)))
    bearing = rng.uniform(0, np.pi)
    along = np.array([np.cos(bearing), np.sin(bearing)])
    about_centre = warps - np.outer(centre_xy, (0, 0, 1))
    return np.asarray(warps - shortening[:, None, None] * (np.outer(along, along) @ about_centre))


class Scene:
    """The light on the sensor at every step of `STEP_US`. Half of its surfaces show `photos`."""

    def __init__(
        self,
        name: str,
        seed: int,
        seconds: float,
        size: tuple[int, int] = DAVIS346_SIZE,
        photos: Sequence[Path] = (),
    ) -> None:
        if name not in SCENE_NAMES:
            raise GostopError(f"there is no scene {name!r}: choose from {', '.join(SCENE_NAMES)}")
        rng = np.random.default_rng([seed, *name.encode()])
        varied = name == "random"
        self.recipe = random_recipe(rng) if varied else RECIPES[name]
        self.seed, self.size, self.steps = seed, size, round(seconds * 1e6 / STEP_US) + 1
        centre, side_px = np.array(size) / 2, max(size) + 220
        poses = self.background_poses = path(rng, self.recipe.background, self.steps)

        def texture(side_px: int) -> Array:
            if photos and rng.random() < 0.5:
                return textures.photographed(rng, side_px, photos[int(rng.integers(len(photos)))])
            return textures.surface(rng, side_px, varied)

        background, warps = texture(side_px), _warps(poses, centre, side_px)
        if self.recipe.tilt_rad:
            warps = _tilted(rng, warps, centre, self.recipe.tilt_rad)
        self.layers = [Layer(background, None, warps)]
        for gait in self.recipe.objects:
            side_px = round(min(size) * rng.uniform(0.45, 0.65))
            home_xy = centre * rng.uniform(0.7, 1.3, 2)
            warps = _warps(path(rng, gait, self.steps), home_xy, side_px)
            self.layers.append(Layer(texture(side_px), textures.outline(rng, side_px), warps))

    def light(self, step: int) -> Array:
        """The image at one step, as float32."""
        image: Array = np.zeros(self.size[::-1], np.float32)
        for layer in self.layers:
            warp = layer.warps[step]
            if layer.opacity is None:
                mirrored = cv2.BORDER_REFLECT_101
                image = cv2.warpAffine(layer.texture, warp, self.size, borderMode=mirrored)
            else:
                seen = cv2.warpAffine(layer.texture, warp, self.size)
                opacity = cv2.warpAffine(layer.opacity, warp, self.size)
                image = opacity * seen + (1 - opacity) * image
        lamp = 1 + self.recipe.flicker * np.cos(2 * np.pi * 100 * step * STEP_US / 1e6)
        return image * np.float32(lamp)

    def follow(self, xy: Array, start_step: int) -> tuple[Array, Array, Array]:
        """An image point's exact poses from `start_step` on.

        Return its positions, its angles and log scales since the start, and where it can be seen.
        """
        start, steps = np.array([start_step]), np.arange(start_step, self.steps)
        top = max(i for i, layer in enumerate(self.layers) if layer.covers(start, xy[None])[0])
        layer = self.layers[top]
        track = layer.warps[steps] @ np.append(layer.to_texture(start, xy[None])[0], 1)
        visible = ((track >= 0) & (track <= np.array(self.size) - 1)).all(axis=1)
        for above in self.layers[top + 1 :]:
            visible &= ~above.covers(steps, track)
        turn = layer.warps[steps, :, :2] @ (1, -1j) @ (1, 1j)  # the part that is a similarity
        turn /= turn[0]
        return track, np.column_stack([np.unwrap(np.angle(turn)), np.log(np.abs(turn))]), visible
