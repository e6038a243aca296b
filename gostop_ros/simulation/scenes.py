"""Flat scenes: a background and objects over it, each on its own path."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array
from gostop_ros.simulation import textures
from gostop_ros.simulation.motion import STEP_US, STILL, MotionProfile, random_path
from gostop_ros.simulation.sensor import SensorModel

DAVIS346_SIZE = (346, 260)
_BACKGROUND_MARGIN_PX = 220  # by which its texture exceeds the image; beyond that it is mirrored
_LAMP_HZ = 100
_TILTING = MotionProfile(reach=(1, 0, 0, 0), move_s=(0.6, 1.5), rest_s=(0, 0.2))


@dataclass(frozen=True)
class SceneConfig:
    """A kind of scene. A seed picks its textures and paths.

    Attributes:
        background: How the background moves.
        objects: How each object moves, the nearest last.
        sensor: The camera that sees the scene.
        flicker: The amplitude of a 100 Hz lamp, as a share of the light.
        tilt_rad: How far the background may lean away from the camera.
    """

    background: MotionProfile
    objects: tuple[MotionProfile, ...] = ()
    sensor: SensorModel = dataclasses.field(default_factory=SensorModel)
    flicker: float = 0.0
    tilt_rad: float = 0.0


SCENE_CONFIGS = {
    "workcell": SceneConfig(
        MotionProfile(reach=(35, 25, 0.15, 0.08), move_s=(0.3, 0.9)),
        objects=(MotionProfile(reach=(40, 25, 1.0, 0.1), move_s=(0.3, 0.9)),),
    ),
    "pan": SceneConfig(MotionProfile()),
    "handheld": SceneConfig(MotionProfile(move_s=(0.4, 1.5), shake_px=5)),
    "approach": SceneConfig(
        MotionProfile(reach=(20, 20, 1.0, 0.92), move_s=(0.6, 1.5)), tilt_rad=0.9
    ),
    "spin": SceneConfig(STILL, objects=(MotionProfile(reach=(10, 10, 2.5, 0), move_s=(0.3, 0.9)),)),
    "whip": SceneConfig(
        MotionProfile(reach=(55, 45, 0.25, 0.06), move_s=(0.035, 0.1), rest_s=(0.05, 0.4))
    ),
    "occluder": SceneConfig(
        MotionProfile(reach=(25, 20, 0.1, 0.05), move_s=(0.4, 1)),
        objects=(MotionProfile(reach=(170, 90, 1, 0), move_s=(0.4, 1), rest_s=(0, 0.05)),),
    ),
    "dim": SceneConfig(
        MotionProfile(), sensor=SensorModel(bandwidth_hz=130, noise_hz=5, frame_noise=3)
    ),
    "flicker": SceneConfig(MotionProfile(move_s=(0.3, 1)), flicker=0.12),
    "still": SceneConfig(STILL),
}
SCENE_NAMES = (*SCENE_CONFIGS, "random")


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _sometimes(rng: np.random.Generator, value: float, probability: float) -> float:
    """Return `value` with a probability, and otherwise zero."""
    return value if rng.random() < probability else 0.0


def _random_motion(rng: np.random.Generator) -> MotionProfile:
    move_s = _log_uniform(rng, 0.035, 1.2)
    reach = rng.uniform(0.3, 1)
    return MotionProfile(
        reach=(55 * reach, 45 * reach, 0.5 * reach, 0.15 * reach),
        move_s=(move_s, 2 * move_s),
        rest_s=(0, 0.25),
        shake_px=_sometimes(rng, _log_uniform(rng, 0.3, 6), probability=0.35),
    )


def _random_config(rng: np.random.Generator) -> SceneConfig:
    """Return a scene of random speed, biases and light. The networks train on these."""
    contrast = _log_uniform(rng, 0.12, 0.55)
    sensor = SensorModel(
        on_contrast=contrast,
        off_contrast=contrast * _log_uniform(rng, 0.7, 1.4),
        mismatch=rng.uniform(0.05, 0.2),
        bandwidth_hz=_log_uniform(rng, 120, 2500),
        dark_level=_log_uniform(rng, 0.015, 0.06),
        refractory_us=_log_uniform(rng, 50, 400),
        noise_hz=_log_uniform(rng, 0.1, 6),
        hot_pixel_share=_log_uniform(rng, 5e-5, 5e-4),
        frame_gain=rng.uniform(0.6, 1.2),
        frame_noise=_log_uniform(rng, 0.7, 3),
    )
    objects = (_random_motion(rng),) if rng.random() < 0.25 else ()
    flicker = _sometimes(rng, rng.uniform(0.04, 0.14), probability=0.12)
    background = _random_motion(rng)
    tilt_rad = _sometimes(rng, rng.uniform(0, 0.7), probability=0.2)
    return SceneConfig(background, objects, sensor, flicker, tilt_rad)


@dataclass(frozen=True)
class Layer:
    """A flat, moving surface.

    Attributes:
        texture: (side, side) reflectance.
        opacity: (side, side) from 0 to 1, or None for the background, which fills the image.
        warps: (steps, 2, 3) the affine map from the texture to the image, at each step.
    """

    texture: Array
    opacity: Array | None
    warps: Array

    def covers(self, steps: Array, xy: Array) -> Array:
        """Return whether this layer lies over each of (N, 2) image points, at its own step."""
        if self.opacity is None:
            return np.ones(len(xy), bool)
        texel = np.clip(np.rint(self.to_texture(steps, xy)), 0, len(self.opacity) - 1).astype(int)
        return np.asarray(self.opacity[texel[:, 1], texel[:, 0]] > 0.5)

    def to_texture(self, steps: Array, xy: Array) -> Array:
        """Return where each of (N, 2) image points lies on the texture, at its own step."""
        linear = self.warps[steps, :, :2]
        shift = self.warps[steps, :, 2]
        return np.linalg.solve(linear, (xy - shift)[:, :, None])[:, :, 0]


def _similarity_warps(poses: Array, home_xy: Array, side_px: int) -> Array:
    """Return the (steps, 2, 3) warps that rotate and scale a texture about its centre, and move it.

    The linear part is [[a, -b], [b, a]], where a + ib = exp(log scale + i angle). The centre goes
    to `home_xy` plus the pose's x and y.
    """
    x, y, angle, log_scale = poses.T
    similarity = np.exp(log_scale + 1j * angle)
    a = similarity.real
    b = similarity.imag
    centre_px = (side_px - 1) / 2
    shift_x = x + home_xy[0] - (a * centre_px - b * centre_px)
    shift_y = y + home_xy[1] - (b * centre_px + a * centre_px)
    return np.stack([np.column_stack([a, -b, shift_x]), np.column_stack([b, a, shift_y])], axis=1)


def _tilted(rng: np.random.Generator, warps: Array, centre_xy: Array, tilt_rad: float) -> Array:
    """Return warps that are foreshortened about the image's centre, along one random direction.

    The tilt varies over time, up to `tilt_rad`, and shortens that direction by its cosine.
    """
    lean = random_path(rng, _TILTING, len(warps))[:, 0]
    shortening = 1 - np.cos(tilt_rad * np.sqrt(np.abs(lean)))
    bearing = rng.uniform(0, np.pi)
    direction = np.array([np.cos(bearing), np.sin(bearing)])
    about_centre = warps - np.outer(centre_xy, (0, 0, 1))
    along_direction = np.outer(direction, direction) @ about_centre
    return np.asarray(warps - shortening[:, None, None] * along_direction)


class Scene:
    """The light on the sensor at every step of `STEP_US`.

    Args:
        name: One of `SCENE_NAMES`.
        seed: Picks the textures and the paths.
        seconds: The duration.
        size: The sensor's width and height.
        photos: If there are any, each surface has an even chance to show one of them.
    """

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
        # The order of the draws from `rng` fixes what each seed looks like.
        rng = np.random.default_rng([seed, *name.encode()])
        is_random = name == "random"
        self.config = _random_config(rng) if is_random else SCENE_CONFIGS[name]
        self.seed = seed
        self.size = size
        self.steps = round(seconds * 1e6 / STEP_US) + 1

        def random_texture(side_px: int) -> Array:
            if photos and rng.random() < 0.5:
                return textures.from_photo(rng, side_px, photos[int(rng.integers(len(photos)))])
            return textures.surface(rng, side_px, varied=is_random)

        centre_xy = np.array(size) / 2
        side_px = max(size) + _BACKGROUND_MARGIN_PX
        self.background_poses = random_path(rng, self.config.background, self.steps)
        texture = random_texture(side_px)
        warps = _similarity_warps(self.background_poses, centre_xy, side_px)
        if self.config.tilt_rad:
            warps = _tilted(rng, warps, centre_xy, self.config.tilt_rad)
        self.layers = [Layer(texture, None, warps)]

        for profile in self.config.objects:
            side_px = round(min(size) * rng.uniform(0.45, 0.65))
            home_xy = centre_xy * rng.uniform(0.7, 1.3, 2)
            warps = _similarity_warps(random_path(rng, profile, self.steps), home_xy, side_px)
            texture = random_texture(side_px)
            self.layers.append(Layer(texture, textures.object_mask(rng, side_px), warps))

    def light(self, step: int) -> Array:
        """Return the image at one step: (height, width) float32."""
        image: Array = np.zeros(self.size[::-1], np.float32)
        for layer in self.layers:
            warp = layer.warps[step]
            if layer.opacity is None:
                mirrored = cv2.BORDER_REFLECT_101
                image = cv2.warpAffine(layer.texture, warp, self.size, borderMode=mirrored)
            else:
                foreground = cv2.warpAffine(layer.texture, warp, self.size)
                opacity = cv2.warpAffine(layer.opacity, warp, self.size)
                image = opacity * foreground + (1 - opacity) * image
        lamp = 1 + self.config.flicker * np.cos(2 * np.pi * _LAMP_HZ * step * STEP_US / 1e6)
        return image * np.float32(lamp)

    def follow(self, xy: Array, start_step: int) -> tuple[Array, Array, Array]:
        """Follow the surface point that a pixel shows at `start_step`, over the S steps left.

        Returns:
            Its positions, (S, 2); its angles and log scales since the start, (S, 2); and whether
            it is inside the image with no layer over it, (S,).
        """
        start = np.array([start_step])
        steps = np.arange(start_step, self.steps)
        top = max(i for i, layer in enumerate(self.layers) if layer.covers(start, xy[None])[0])
        warps = self.layers[top].warps[steps]
        texel = self.layers[top].to_texture(start, xy[None])[0]
        track = warps @ np.append(texel, 1)

        visible = ((track >= 0) & (track <= np.array(self.size) - 1)).all(axis=1)
        for nearer in self.layers[top + 1 :]:
            visible &= ~nearer.covers(steps, track)

        # The similarity nearest to [[a, b], [c, d]] has the angle of (a + d) + i (c - b), and half
        # its magnitude as the scale.
        similarity = (warps[:, 0, 0] + warps[:, 1, 1]) + 1j * (warps[:, 1, 0] - warps[:, 0, 1])
        since_start = similarity / similarity[0]
        angle = np.unwrap(np.angle(since_start))
        log_scale = np.log(np.abs(since_start))
        return track, np.column_stack([angle, log_scale]), visible
