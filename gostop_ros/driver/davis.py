"""Configure and read a DAVIS camera, through dv-processing."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, NamedTuple, TypeVar, cast

import dv_processing as dv

from gostop_ros.core.clock import steady_us
from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import StreamItem
from gostop_ros.driver.exposure import ExposureCap
from gostop_ros.driver.source import SourceEndedError
from gostop_ros.driver.timeline import Timeline
from gostop_ros.driver.usb import UsbBus, reason_of
from gostop_ros.settings import DriverSettings, parse_bias
from gostop_ros.streams import dv_data
from gostop_ros.streams.monitor import CAMERA, Continuity, Silence, StreamState, classify

logger = logging.getLogger(__name__)

Item = TypeVar("Item", bound=StreamItem)

_FILTER_STEP_MS = 0.25
_LOWEST_FRAME_RATE_HZ = 0.125  # the camera counts its frame interval in 23 bits of microseconds
_BIASES = {  # our parameters, and dv-processing's names for them
    "bias_on": "On",
    "bias_off": "Off",
    "bias_diff": "Diff",
    "bias_photoreceptor": "Photoreceptor",
    "bias_follower": "PhotoreceptorSourceFollower",
    "bias_refractory": "Refractory",
}


class _Control(NamedTuple):
    """One of the camera's settings, and the value that it should have."""

    write: Callable[[Any], None]
    read: Callable[[], Any]
    value: Any


@contextmanager
def _ending_on_error(what_happened: str) -> Iterator[None]:
    """Turn dv-processing's errors into a `SourceEndedError`, so that the driver reconnects."""
    try:
        yield
    except dv_data.DV_ERRORS as error:
        raise SourceEndedError(f"the camera {what_happened}: {reason_of(error)}") from error


def _drained(read: Callable[[], Any], convert: Callable[[Any], Item]) -> list[Item]:
    return cast(list[Item], list(dv_data.drain(read, convert)))


def _has_noise_filter(device: Any) -> bool:
    """Return whether a camera has the filter. dv-processing tells only by refusing to read it."""
    try:
        device.getBackgroundActivityFilter()
    except dv_data.DV_ERRORS:
        return False
    return True


class Camera:
    """A DAVIS as a `Source`. To close it, drop the object: dv-processing has no other way."""

    def __init__(
        self, settings: DriverSettings, bus: UsbBus, clock_us: Callable[[], int] = steady_us
    ) -> None:
        device = bus.open(settings.serial)
        self._device = device
        self._clock_us = clock_us
        self._default_biases: dict[str, tuple[int, ...]] = {}  # empty unless it is a DAVIS346
        with _ending_on_error("stopped answering"):
            self.name: str = device.getCameraName()
            width, height = device.getEventResolution()
            self.size: tuple[int, int] = (width, height)
            self.details = {
                "serial": device.getSerialNumber(),
                "firmware version": str(device.getFirmwareVersion()),
                "logic version": str(device.getLogicVersion()),
                "USB speed": device.getConnectionSpeed().name,
            }
            if device.getSensorModel() == dv.io.camera.DAVIS.SensorModel.DAVIS346:
                self._default_biases = {name: self._read_bias(name) for name in _BIASES}
        self._has_noise_filter = _has_noise_filter(device)
        self._exposure_cap: ExposureCap | None = None
        self.apply(settings)
        if 0 < settings.frame_rate_hz < _LOWEST_FRAME_RATE_HZ:
            logger.warning(f"frames come at {_LOWEST_FRAME_RATE_HZ} Hz, the camera's lowest rate")
        self.read_at_us = clock_us()
        self._last_data_at_us = self.read_at_us
        self._timeline = Timeline(round(1000 * settings.packet_ms))

    def apply(self, settings: DriverSettings) -> None:
        """Send every setting to the camera."""
        for name, control in self._controls(settings).items():
            with _ending_on_error(f"did not take its {name}"):
                control.write(control.value)
        self._exposure_cap = None if settings.exposure_ms else ExposureCap(self._device)

    def read_back(self, settings: DriverSettings) -> dict[str, tuple[Any, Any]]:
        """Return, for each setting, the value that was asked for and the one the camera reports."""
        controls = self._controls(settings)
        return {name: (control.value, control.read()) for name, control in controls.items()}

    def read(self) -> list[StreamItem]:
        """Return all that has arrived. Time passes only as far as the camera's own stamps go."""
        now_us = self._clock_us()
        with _ending_on_error("stopped answering"):
            items = self._drain_queues()
        self.read_at_us = self._clock_us()
        if items:
            self._last_data_at_us = self.read_at_us

        # A working camera is never silent for long: its IMU reports every few milliseconds.
        silence = Silence(now_us - self._last_data_at_us)
        if classify(StreamState(), silence, CAMERA).continuity is Continuity.RESTART:
            seconds = CAMERA.max_silence_us / 1e6
            raise SourceEndedError(f"the camera has sent nothing for {seconds:g} s")
        return items

    def _drain_queues(self) -> list[StreamItem]:
        device = self._device
        if not device.isRunningAny():
            raise SourceEndedError("the camera was unplugged")
        frames = _drained(device.getNextFrame, dv_data.frame)
        # The IMU goes first, so that the events up to its time are in their queue when it is read.
        imu = _drained(device.getNextImuBatch, dv_data.imu_batch)
        events = _drained(device.getNextEventBatch, dv_data.event_batch)
        while device.getNextTriggerBatch() is not None:  # unused, but they would pile up
            pass
        if frames and self._exposure_cap:
            self._exposure_cap.note_frame(frames[-1])
        if not (frames or imu or events):
            return []
        return [*frames, *self._timeline.extend(events, imu)]

    def _controls(self, settings: DriverSettings) -> dict[str, _Control]:
        """Return the camera's settings by name, in the order in which they are sent."""
        device = self._device
        packet_length = timedelta(milliseconds=settings.packet_ms)
        usb_delay = min(packet_length, timedelta(milliseconds=1))
        controls = {
            "packet length": _Control(
                device.setTimeInterval, device.getTimeInterval, packet_length
            ),
            "USB delay": _Control(
                device.setUSBEarlyPacketDelay, device.getUSBEarlyPacketDelay, usb_delay
            ),
            "auto exposure": _Control(
                device.setAutoExposure, device.getAutoExposure, not settings.exposure_ms
            ),
            "frames": _Control(
                device.setFramesRunning, device.isFramesRunning, settings.frame_rate_hz > 0
            ),
            "accelerometer": _Control(
                device.setImuRunningAccelerometer, device.isImuRunningAccelerometer, True
            ),
            "gyroscope": _Control(
                device.setImuRunningGyroscope, device.isImuRunningGyroscope, True
            ),
        }
        if self._has_noise_filter:
            steps = round(settings.noise_filter_ms / _FILTER_STEP_MS)
            controls["noise filter"] = _Control(
                device.setBackgroundActivityFilter,
                device.getBackgroundActivityFilter,
                max(steps, 1) if settings.noise_filter_ms else 0,
            )
        elif settings.noise_filter_ms:
            raise GostopError(f"noise_filter_ms must be 0, because {self.name} has no noise filter")
        if settings.exposure_ms:
            exposure = max(timedelta(milliseconds=settings.exposure_ms), dv_data.MICROSECOND)
            controls["exposure"] = _Control(
                device.setExposureDuration, device.getExposureDuration, exposure
            )
        if settings.frame_rate_hz:
            interval = timedelta(seconds=1 / max(settings.frame_rate_hz, _LOWEST_FRAME_RATE_HZ))
            controls["frame interval"] = _Control(
                device.setFrameInterval, device.getFrameInterval, interval
            )
        for name in _BIASES:
            wanted = parse_bias(getattr(settings, name))
            if self._default_biases:
                controls[name] = self._bias_control(name, wanted or self._default_biases[name])
            elif wanted:
                raise GostopError(f"{name} is for a DAVIS346, but this camera is {self.name}")
        return controls

    def _bias_control(self, name: str, coarse_and_fine: tuple[int, ...]) -> _Control:
        return _Control(
            lambda value: self._device.setDavis346BiasCoarseFine(_bias_address(name), *value),
            lambda: self._read_bias(name),
            coarse_and_fine,
        )

    def _read_bias(self, name: str) -> tuple[int, ...]:
        return tuple(self._device.getDavis346BiasCoarseFine(_bias_address(name)))


def _bias_address(name: str) -> Any:
    return getattr(dv.io.camera.DAVIS.Davis346BiasCF, _BIASES[name])
