"""A DAVIS: pixels that lag, mismatch, go blind and fire by themselves, and noisy frames."""

from dataclasses import dataclass

import numpy as np

from gostop_ros.core.kernels import kernel
from gostop_ros.core.records import EVENT, Array

_PIXEL = np.dtype(
    [("on_step", "f4"), ("off_step", "f4"), ("reference", "f4"), ("wakes_us", "f8")], align=True
)
_AWAKE = -1.0
_MAX_EVENTS_PER_STEP = 4  # for one pixel


@dataclass(frozen=True)
class SensorModel:
    """A camera's biases, and what the scene's light does to it."""

    on_contrast: float = 0.25
    off_contrast: float = 0.25
    mismatch: float = 0.12  # spread of the contrasts between pixels, as a share
    bandwidth_hz: float = 800  # at full brightness; darker pixels are slower
    dark_level: float = 0.03
    refractory_us: float = 150
    noise_hz: float = 0.3  # for each pixel
    hot_pixel_share: float = 1e-4
    frame_gain: float = 1.0
    frame_noise: float = 1.0  # grey levels
    exposure_us: int = 5000
    frame_interval_us: int = 40_000


@kernel
def _fire(
    pixels: Array,
    before: Array,
    after: Array,
    start_us: int,
    end_us: int,
    refractory_us: float,
    out: Array,
) -> int:
    """Fire as each pixel's voltage goes in a straight line from `before` to `after`."""
    fired = 0
    for y in range(pixels.shape[0]):
        for x in range(pixels.shape[1]):
            pixel, start, end = pixels[y, x], before[y, x], after[y, x]
            for _ in range(_MAX_EVENTS_PER_STEP):
                if pixel.wakes_us != _AWAKE:
                    if pixel.wakes_us >= end_us:
                        break
                    woke = max(pixel.wakes_us - start_us, 0) / (end_us - start_us)
                    pixel.reference, pixel.wakes_us = start + woke * (end - start), _AWAKE
                on = end >= pixel.reference + pixel.on_step
                if not on and end > pixel.reference - pixel.off_step:
                    break
                level = pixel.reference + (pixel.on_step if on else -pixel.off_step)
                share = min(max((level - start) / (end - start + 1e-9), 0.0), 0.999)
                t_us = start_us + share * (end_us - start_us)
                event = out[fired]
                event.t_us, event.x, event.y, event.on = int(t_us), x, y, on
                pixel.wakes_us = t_us + refractory_us
                fired += 1
    return fired


class Sensor:
    """Turns a sequence of light images, from 0 to 1, into events."""

    def __init__(self, model: SensorModel, light: Array, rng: np.random.Generator) -> None:
        self._model, self._rng, self._now_us = model, rng, 0
        self._voltage = np.log(light + np.float32(model.dark_level))
        pixels = self._pixels = np.zeros(light.shape, _PIXEL)
        pixels["on_step"] = model.on_contrast * rng.lognormal(0, model.mismatch, light.shape)
        pixels["off_step"] = model.off_contrast * rng.lognormal(0, model.mismatch, light.shape)
        offset = rng.triangular(-model.on_contrast, 0, model.off_contrast, light.shape)
        pixels["reference"] = self._voltage + 0.7 * offset
        pixels["wakes_us"] = _AWAKE
        self._hot = rng.integers(light.size, size=round(model.hot_pixel_share * light.size))
        self._hot_hz = rng.uniform(50, 800, len(self._hot))
        self._fired = np.zeros(_MAX_EVENTS_PER_STEP * light.size, EVENT)

    def events(self, light: Array, t_us: int) -> Array:
        """The events from the previous call until `t_us`, when the scene looks like `light`."""
        model, elapsed_s = self._model, (t_us - self._now_us) / 1e6
        current = light + np.float32(model.dark_level)
        settled = np.minimum((current + 0.05) * (2 * np.pi * model.bandwidth_hz * elapsed_s), 1)
        voltage = self._voltage + settled * (np.log(current) - self._voltage)
        count = _fire(
            self._pixels,
            self._voltage,
            voltage,
            self._now_us,
            t_us,
            float(model.refractory_us),
            self._fired,
        )
        events = np.concatenate([self._fired[:count], self._noise(t_us)], dtype=EVENT)
        self._voltage, self._now_us = voltage, t_us
        return events.take(np.argsort(events["t_us"], kind="stable"))

    def frame(self, mean_light: Array) -> Array:
        """The 8-bit image of the light averaged over an exposure."""
        level = 255 * self._model.frame_gain * mean_light
        noise = self._rng.normal(0, self._model.frame_noise * np.sqrt(1 + level / 100))
        return np.asarray(np.clip(np.rint(level + noise), 0, 255), np.uint8)

    def _noise(self, t_us: int) -> Array:
        rng, size, elapsed_s = self._rng, self._pixels.size, (t_us - self._now_us) / 1e6
        shot = rng.integers(size, size=rng.poisson(self._model.noise_hz * size * elapsed_s))
        where = np.concatenate([shot, np.repeat(self._hot, rng.poisson(self._hot_hz * elapsed_s))])
        noise = np.zeros(len(where), EVENT)
        noise["t_us"] = rng.integers(self._now_us, t_us, len(where))
        noise["y"], noise["x"] = np.divmod(where, len(self._pixels[0]))
        noise["on"] = rng.random(len(where)) < 0.7  # leak currents favour ON
        return noise
