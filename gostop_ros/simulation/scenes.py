"""Flat scenes: a background and objects over it, each on its own path."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from gostop_ros.core.records import Array
from gostop_ros.simulation import textures
from gostop_ros.simulation.motion import STEP_US, STILL, MotionProfile, log_uniform, random_path
from gostop_ros.simulation.sensor import DAVIS346_SIZE, SensorModel
from gostop_ros.simulation.truth import Truth

_BACKGROUND_MARGIN_PX = 220  # by which its texture exceeds the image; beyond that it is mirrored
_LAMP_HZ = 100
_FOCAL_LENGTH_PX = 300.0
_OUTLINE_PROBES_PX = ((6, 0), (-6, 0), (0, 6), (0, -6))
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
FLAT_NAMES = (*SCENE_CONFIGS, "random")


def _sometimes(rng: np.random.Generator, value: float, probability: float) -> float:
    """Return `value` with a probability, and otherwise zero."""
    return value if rng.random() < probability else 0.0


def _random_motion(rng: np.random.Generator) -> MotionProfile:
    move_s = log_uniform(rng, 0.035, 1.2)
    reach = rng.uniform(0.3, 1)
    return MotionProfile(
        reach=(55 * reach, 45 * reach, 0.5 * reach, 0.15 * reach),
        move_s=(move_s, 2 * move_s),
        rest_s=(0, 0.25),
        shake_px=_sometimes(rng, log_uniform(rng, 0.3, 6), probability=0.35),
    )


def _random_config(rng: np.random.Generator) -> SceneConfig:
    """Return a scene of random speed, biases and light."""
    contrast = log_uniform(rng, 0.12, 0.55)
    sensor = SensorModel(
        on_contrast=contrast,
        off_contrast=contrast * log_uniform(rng, 0.7, 1.4),
        mismatch=rng.uniform(0.05, 0.2),
        bandwidth_hz=log_uniform(rng, 120, 2500),
        dark_level=log_uniform(rng, 0.015, 0.06),
        refractory_us=log_uniform(rng, 50, 400),
        noise_hz=log_uniform(rng, 0.1, 6),
        hot_pixel_share=log_uniform(rng, 5e-5, 5e-4),
        frame_gain=rng.uniform(0.6, 1.2),
        frame_noise=log_uniform(rng, 0.7, 3),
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
        name: One of `FLAT_NAMES`.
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
        # The order of the draws from `rng` fixes what each seed looks like.
        rng = np.random.default_rng([seed, *name.encode()])
        is_random = name == "random"
        self.config = _random_config(rng) if is_random else SCENE_CONFIGS[name]
        self.sensor = self.config.sensor
        self.seed = seed
        self.size = size
        self.steps = round(seconds * 1e6 / STEP_US) + 1

        def random_texture(side_px: int) -> Array:
            if photos and rng.random() < 0.5:
                return textures.from_photo(rng, side_px, photos[int(rng.integers(len(photos)))])
            return textures.surface(rng, side_px, varied=is_random)

        centre_xy = np.array(size) / 2
        side_px = max(size) + _BACKGROUND_MARGIN_PX
        self._background_poses = random_path(rng, self.config.background, self.steps)
        texture = random_texture(side_px)
        warps = _similarity_warps(self._background_poses, centre_xy, side_px)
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

    def key_steps(self) -> Array:
        """Return the steps to draw, which are all of them."""
        return np.arange(self.steps)

    def gyro_rad_s(self, steps: Array) -> Array:
        """Return the (N, 3) rates of turn of a camera that explains the background's motion."""
        poses = self._background_poses
        vx_px_s, vy_px_s, roll_rad_s, _ = (poses[steps] - poses[steps - 1]).T * 1e6 / STEP_US
        return np.column_stack(
            [vy_px_s / _FOCAL_LENGTH_PX, -vx_px_s / _FOCAL_LENGTH_PX, -roll_rad_s]
        )

    def truth(self, corners: Array, start_step: int) -> Truth:
        """Return the exact tracks of those (N, 2) image points that are clear of any outline."""
        for layer in self.layers[1:]:
            start = np.full(len(corners), start_step)
            covered = np.array([layer.covers(start, corners + xy) for xy in _OUTLINE_PROBES_PX])
            corners = corners[covered.all(axis=0) | ~covered.any(axis=0)]
        steps = np.arange(start_step, self.steps)
        xy = np.empty((len(corners), len(steps), 2))
        warps = np.empty((*xy.shape, 2))
        visible = np.ones(xy.shape[:2], bool)
        owners = np.empty(len(corners), int)
        for index, corner in enumerate(corners[:, None]):
            top = max(
                i for i, layer in enumerate(self.layers) if layer.covers(steps[:1], corner)[0]
            )
            path = self.layers[top].warps[steps]
            xy[index] = path @ np.append(self.layers[top].to_texture(steps[:1], corner)[0], 1)
            warps[index] = path[:, :, :2] @ np.linalg.inv(path[0, :, :2])
            owners[index] = top
            for nearer in self.layers[top + 1 :]:
                visible[index] &= ~nearer.covers(steps, xy[index])
        return Truth.of(start_step * STEP_US, xy, warps, visible, self.size, owners)
