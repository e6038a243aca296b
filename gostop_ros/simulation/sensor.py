"""A simulated DAVIS: events with lag, mismatch, a refractory period and noise, and noisy frames.

A pixel's voltage follows log(light + dark_level) through a first-order low-pass filter. It fires
when the voltage has moved by a contrast threshold from its reference. After the refractory period,
the voltage at that moment becomes the new reference.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from gostop_ros.core.kernels import kernel
from gostop_ros.core.records import EVENT, Array, Frame, joined
from gostop_ros.simulation.motion import STEP_US, log_uniform

DAVIS346_SIZE = (346, 260)
_PIXEL = np.dtype(
    [
        ("on_threshold", "f4"),
        ("off_threshold", "f4"),
        ("reference", "f4"),
        ("refractory_end_us", "f8"),
    ],
    align=True,
)
_NOT_REFRACTORY = -1.0
_MAX_EVENTS_PER_STEP = 4  # for one pixel
_NOISE_ON_SHARE = 0.7  # leak currents favour ON events


@dataclass(frozen=True)
class SensorModel:
    """A camera's biases and noise.

    Attributes:
        on_contrast: The rise in log intensity that fires an ON event.
        off_contrast: The fall that fires an OFF event.
        mismatch: The spread of those thresholds between pixels, as a share.
        bandwidth_hz: The pixels' cutoff frequency at full brightness. Darker pixels are slower.
        dark_level: The dark current, as a share of full brightness.
        refractory_us: How long a pixel is blind after an event.
        noise_hz: The rate of background events at each pixel.
        hot_pixel_share: The share of the pixels that fire all the time.
        frame_gain: The frames' brightness. At 1, full brightness is grey level 255.
        frame_noise: The standard deviation of a dark pixel of a frame, in grey levels.
        exposure_us: The frames' exposure.
        frame_interval_us: The time from the start of one exposure to that of the next.
        frame_gamma: The power to which a frame raises the light.
        frame_offset_us: By how much frames are stamped later than events of the same moment.
        colour: Whether a Bayer filter covers the pixels, for events and frames alike.
        shutter_noise_share: The share of the pixels that fire when the shutter opens or closes.
        gap_us: How long events are missing after each exposure.
    """

    on_contrast: float = 0.25
    off_contrast: float = 0.25
    mismatch: float = 0.12
    bandwidth_hz: float = 800
    dark_level: float = 0.03
    refractory_us: float = 150
    noise_hz: float = 0.3
    hot_pixel_share: float = 1e-4
    frame_gain: float = 1.0
    frame_noise: float = 1.0
    exposure_us: int = 5000
    frame_interval_us: int = 40_000
    frame_gamma: float = 1.0
    frame_offset_us: int = 0
    colour: bool = False
    shutter_noise_share: float = 0.0
    gap_us: int = 0


def random_sensor(rng: np.random.Generator) -> SensorModel:
    """Return a camera with random biases, light, exposure and faults."""
    contrast = log_uniform(rng, 0.14, 0.45)
    is_dim = rng.random() < 0.15
    exposure_ms = round(log_uniform(rng, 25, 110) if is_dim else log_uniform(rng, 2, 20))
    pause_ms = int(rng.integers(20, 40))
    return SensorModel(
        on_contrast=contrast,
        off_contrast=contrast * log_uniform(rng, 0.65, 1.5),
        mismatch=rng.uniform(0.05, 0.22),
        bandwidth_hz=log_uniform(rng, 90, 500) if is_dim else log_uniform(rng, 300, 2000),
        dark_level=log_uniform(rng, 0.008, 0.05),
        refractory_us=log_uniform(rng, 50, 1500),
        noise_hz=log_uniform(rng, 1, 8) if is_dim else log_uniform(rng, 0.1, 3),
        hot_pixel_share=log_uniform(rng, 5e-5, 6e-4),
        frame_gain=log_uniform(rng, 0.6, 1.6),
        frame_noise=log_uniform(rng, 0.6, 2.5),
        exposure_us=1000 * exposure_ms,
        frame_interval_us=1000 * (exposure_ms + pause_ms),
        frame_gamma=rng.choice([1, 1, rng.uniform(0.5, 1.2)]),
        frame_offset_us=1000 * round(rng.normal(0, 7)) * (rng.random() < 0.3),
        colour=rng.random() < 0.4,
        shutter_noise_share=log_uniform(rng, 0.002, 0.08) * (rng.random() < 0.5),
        gap_us=round(rng.uniform(2000, 20_000)) * (rng.random() < (0.3 if is_dim else 0.02)),
    )


def bayer_channels(size: tuple[int, int]) -> Array:
    """Return the colour of each pixel's filter, (height, width): 0 is blue, 1 green and 2 red."""
    y, x = np.indices(size[::-1])
    return np.asarray(2 - y % 2 - x % 2, np.uint8)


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
    """Write the events of one step to `out`, pixel by pixel, and return their number.

    `pixels` is (height, width) of `_PIXEL`, and is updated. Each pixel's voltage goes in a straight
    line from `before`, at `start_us`, to `after`, at `end_us`.
    """
    count = 0
    for y in range(pixels.shape[0]):
        for x in range(pixels.shape[1]):
            pixel = pixels[y, x]
            start = before[y, x]
            end = after[y, x]
            for _ in range(_MAX_EVENTS_PER_STEP):
                if pixel.refractory_end_us != _NOT_REFRACTORY:
                    if pixel.refractory_end_us >= end_us:
                        break
                    reset_phase = max(pixel.refractory_end_us - start_us, 0) / (end_us - start_us)
                    pixel.reference = start + reset_phase * (end - start)
                    pixel.refractory_end_us = _NOT_REFRACTORY
                on = end >= pixel.reference + pixel.on_threshold
                if not on and end > pixel.reference - pixel.off_threshold:
                    break
                level = pixel.reference + (pixel.on_threshold if on else -pixel.off_threshold)
                crossing_phase = min(max((level - start) / (end - start + 1e-9), 0.0), 0.999)
                t_us = start_us + crossing_phase * (end_us - start_us)
                event = out[count]
                event.t_us = int(t_us)
                event.x = x
                event.y = y
                event.on = on
                pixel.refractory_end_us = t_us + refractory_us
                count += 1
    return count


class Sensor:
    """Turns a sequence of light images, (height, width) from 0 to 1, into events and frames.

    Args:
        model: The biases and noise.
        light: The light at time 0.
        rng: The source of the mismatch and the noise.
    """

    def __init__(self, model: SensorModel, light: Array, rng: np.random.Generator) -> None:
        self._model = model
        self._rng = rng
        self._now_us = 0
        self._voltage = np.log(light + np.float32(model.dark_level))
        self._exposed = [light]  # the light at each step of the present exposure

        pixels = np.zeros(light.shape, _PIXEL)
        pixels["on_threshold"] = model.on_contrast * rng.lognormal(0, model.mismatch, light.shape)
        pixels["off_threshold"] = model.off_contrast * rng.lognormal(0, model.mismatch, light.shape)
        # Each pixel starts part of the way to a threshold, as in a camera that has been running.
        offset = rng.triangular(-model.on_contrast, 0, model.off_contrast, light.shape)
        pixels["reference"] = self._voltage + 0.7 * offset
        pixels["refractory_end_us"] = _NOT_REFRACTORY
        self._pixels = pixels

        self._hot_pixels = rng.integers(light.size, size=round(model.hot_pixel_share * light.size))
        self._hot_rates_hz = rng.uniform(50, 800, len(self._hot_pixels))
        self._event_buffer = np.zeros(_MAX_EVENTS_PER_STEP * light.size, EVENT)

    def events(self, light: Array, t_us: int) -> Array:
        """Return the `EVENT`s since the previous call, in time order. `light` is that at `t_us`."""
        model = self._model
        elapsed_s = (t_us - self._now_us) / 1e6
        photocurrent = light + np.float32(model.dark_level)
        time_constant_s = 1 / (2 * np.pi * model.bandwidth_hz * (photocurrent + 0.05))
        # With this gain a ramp is followed with the same lag, however long the step is.
        filter_gain = elapsed_s / (elapsed_s + np.maximum(time_constant_s - STEP_US / 1e6, 0))
        voltage = self._voltage + filter_gain * (np.log(photocurrent) - self._voltage)
        count = _fire(
            self._pixels,
            self._voltage,
            voltage,
            self._now_us,
            t_us,
            float(model.refractory_us),
            self._event_buffer,
        )
        events = joined([self._event_buffer[:count], self._noise(t_us), *self._shutter_noise(t_us)])
        if model.gap_us:
            since_exposure_us = (events["t_us"] - model.exposure_us) % model.frame_interval_us
            events = events[since_exposure_us >= model.gap_us]
        self._voltage = voltage
        self._now_us = t_us
        return events.take(np.argsort(events["t_us"], kind="stable"))

    def is_exposing(self, t_us: int) -> bool:
        """Return whether a frame is being exposed at a time."""
        return t_us % self._model.frame_interval_us <= self._model.exposure_us

    def expose(self, light: Array, t_us: int) -> Frame | None:
        """Add the light at `t_us` to the present exposure, and return the frame if that ends it."""
        model = self._model
        if self.is_exposing(t_us):
            self._exposed.append(light)
        if t_us % model.frame_interval_us != model.exposure_us:
            return None
        level = 255 * model.frame_gain * np.mean(self._exposed, axis=0) ** model.frame_gamma
        self._exposed = []
        noise = self._rng.normal(0, model.frame_noise * np.sqrt(1 + level / 100))
        image: Array = np.asarray(np.clip(np.rint(level + noise), 0, 255), np.uint8)
        if model.colour:
            image = cv2.cvtColor(image, cv2.COLOR_BayerRGGB2BGR)
        stamp_us = t_us - model.exposure_us // 2 + model.frame_offset_us
        return Frame(image, stamp_us, model.exposure_us)

    def _shutter_noise(self, t_us: int) -> list[Array]:
        """Return a burst of events for each opening and closing of the shutter up to `t_us`."""
        model = self._model
        bursts = []
        for phase_us in (0, model.exposure_us) if model.shutter_noise_share else ():
            wait_us = (phase_us - self._now_us) % model.frame_interval_us
            if self._now_us + wait_us < t_us:
                burst = np.zeros(round(model.shutter_noise_share * self._pixels.size), EVENT)
                burst["t_us"] = (
                    self._now_us + wait_us + self._rng.integers(STEP_US, size=len(burst))
                )
                burst["y"], burst["x"] = self._rng.integers(
                    self._pixels.shape, size=(len(burst), 2)
                ).T
                burst["on"] = phase_us > 0
                bursts.append(burst)
        return bursts

    def _noise(self, t_us: int) -> Array:
        """Return the background and hot-pixel events from the last step to `t_us`, unsorted."""
        rng = self._rng
        width = len(self._pixels[0])
        pixel_count = self._pixels.size
        elapsed_s = (t_us - self._now_us) / 1e6
        background_count = rng.poisson(self._model.noise_hz * pixel_count * elapsed_s)
        background = rng.integers(pixel_count, size=background_count)
        hot = np.repeat(self._hot_pixels, rng.poisson(self._hot_rates_hz * elapsed_s))
        flat_indices = np.concatenate([background, hot])

        noise = np.zeros(len(flat_indices), EVENT)
        noise["t_us"] = rng.integers(self._now_us, t_us, len(noise))
        noise["y"], noise["x"] = np.divmod(flat_indices, width)
        noise["on"] = rng.random(len(noise)) < _NOISE_ON_SHARE
        return noise
