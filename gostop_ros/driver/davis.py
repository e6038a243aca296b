"""Open, configure and read a DAVIS camera, through dv-processing."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

import dv_processing as dv

from gostop_ros.core.clock import steady_us
from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import NO_EVENTS, EventBatch, Frame, StreamItem
from gostop_ros.driver.source import SourceEndedError
from gostop_ros.settings import DriverSettings, parse_bias
from gostop_ros.streams import dv_data
from gostop_ros.streams.monitor import CAMERA, Continuity, Silence, StreamState, classify

UDEV_RULE = Path(__file__).parents[1] / "streams" / "65-inivation.rules"
INSTALL_UDEV_RULE = f"sudo cp {UDEV_RULE} /etc/udev/rules.d/ && sudo udevadm control --reload"
USB_VENDOR = "152a"
_USB_PRODUCTS = ("841a", "841b")
_FILTER_STEP_MS = 0.25
_IN_FLIGHT_US = 5000  # events this young may still be on the bus
_BIASES = {  # our parameters, and dv-processing's names for them
    "bias_on": "On",
    "bias_off": "Off",
    "bias_diff": "Diff",
    "bias_photoreceptor": "Photoreceptor",
    "bias_follower": "PhotoreceptorSourceFollower",
    "bias_refractory": "Refractory",
}


class CameraUnavailableError(GostopError):
    """No camera can be opened. `cause` is absent, denied, busy or firmware."""

    def __init__(self, cause: str, message: str) -> None:
        super().__init__(f"camera {cause}: {message}")
        self.cause = cause


@dataclass(frozen=True)
class UsbBus:
    """Where cameras are looked for. Tests put a fake camera and their own folders here."""

    davis: Any = dv.io.camera.DAVIS
    sysfs: Path = Path("/sys/bus/usb/devices")
    device_nodes: Path = Path("/dev/bus/usb")

    def open(self, serial: str) -> Any:
        """Open the DAVIS with a serial number, or the first one if `serial` is empty.

        Raises:
            CameraUnavailableError: With the cause and a remedy.
        """
        failure = ""
        try:
            found = self.davis.findDevices(serial)
            if found:
                return self.davis(found[0])
        except dv_data.DV_ERRORS as error:
            failure = dv_data.error_message(error)

        # dv-processing has one message for denied and busy, so ask the kernel.
        nodes = self._device_nodes_of(serial)
        for node in nodes:
            if not os.access(node, os.R_OK | os.W_OK):
                advice = f"no access to {node}. Run `{INSTALL_UDEV_RULE}`, and plug it in again"
                raise CameraUnavailableError("denied", advice)
        if "version" in failure:
            raise CameraUnavailableError("firmware", failure)
        if nodes or failure:
            advice = f"close the program that is using it, such as DV or another driver. {failure}"
            raise CameraUnavailableError("busy", advice.strip())
        which = f"with serial {serial} " if serial else ""
        raise CameraUnavailableError("absent", f"no DAVIS {which}is plugged in. Check the cable")

    def _device_nodes_of(self, serial: str) -> list[Path]:
        """Return the /dev path of each matching DAVIS that the kernel knows of."""
        nodes = []
        for device in self.sysfs.glob("*"):
            if (
                _sysfs_attribute(device, "idVendor") == USB_VENDOR
                and _sysfs_attribute(device, "idProduct") in _USB_PRODUCTS
                and serial in ("", _sysfs_attribute(device, "serial"))
            ):
                bus_number = _sysfs_attribute(device, "busnum").zfill(3)
                device_number = _sysfs_attribute(device, "devnum").zfill(3)
                nodes.append(self.device_nodes / bus_number / device_number)
        return nodes


def _sysfs_attribute(device: Path, name: str) -> str:
    try:
        return (device / name).read_text().strip()
    except OSError:  # not a device, or one that was just unplugged
        return ""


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
        raise SourceEndedError(
            f"the camera {what_happened}: {dv_data.error_message(error)}"
        ) from error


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
        self.apply(settings)
        self.read_at_us = clock_us()
        self._last_data_at_us = self.read_at_us
        self._newest_sensor_us: int | None = None

    def apply(self, settings: DriverSettings) -> None:
        """Send every setting to the camera."""
        with _ending_on_error("did not take its settings"):
            for control in self._controls(settings).values():
                control.write(control.value)

    def read_back(self, settings: DriverSettings) -> dict[str, tuple[Any, Any]]:
        """Return, for each setting, the value that was asked for and the one the camera reports."""
        controls = self._controls(settings)
        return {name: (control.value, control.read()) for name, control in controls.items()}

    def read(self) -> list[StreamItem]:
        """Return all that has arrived. While the camera sends anything, time passes too."""
        now_us = self._clock_us()
        with _ending_on_error("stopped answering"):
            items = self._drain_queues()
        self.read_at_us = self._clock_us()
        times_us = [item.t_us for item in items if not isinstance(item, Frame)]
        if times_us:
            self._last_data_at_us = self.read_at_us
            self._newest_sensor_us = max(times_us)

        # A working camera is never silent for long: its IMU reports every few milliseconds.
        silent_us = now_us - self._last_data_at_us
        continuity = classify(StreamState(), Silence(silent_us), CAMERA).continuity
        if continuity is Continuity.RESTART:
            seconds = CAMERA.max_silence_us / 1e6
            raise SourceEndedError(f"the camera has sent nothing for {seconds:g} s")
        if continuity is Continuity.IN_ORDER and self._newest_sensor_us is not None:
            items.append(EventBatch(NO_EVENTS, self._newest_sensor_us + silent_us - _IN_FLIGHT_US))
        return items

    def _drain_queues(self) -> list[StreamItem]:
        device = self._device
        if not device.isRunningAny():
            raise SourceEndedError("the camera was unplugged")
        items = [
            *dv_data.drain(device.getNextFrame, dv_data.frame),
            *dv_data.drain(device.getNextImuBatch, dv_data.imu_batch),
            *dv_data.drain(device.getNextEventBatch, dv_data.event_batch),
        ]
        while device.getNextTriggerBatch() is not None:  # unused, but they would pile up
            pass
        return items

    def _controls(self, settings: DriverSettings) -> dict[str, _Control]:
        """Return the camera's settings by name, in the order in which they are sent."""
        device = self._device
        packet_length = timedelta(milliseconds=settings.packet_ms)
        usb_delay = min(packet_length, timedelta(milliseconds=1))
        filter_steps = 0
        if settings.noise_filter_ms > 0:
            filter_steps = max(round(settings.noise_filter_ms / _FILTER_STEP_MS), 1)
        controls = {
            "packet length": _Control(
                device.setTimeInterval, device.getTimeInterval, packet_length
            ),
            "USB delay": _Control(
                device.setUSBEarlyPacketDelay, device.getUSBEarlyPacketDelay, usb_delay
            ),
            "noise filter": _Control(
                device.setBackgroundActivityFilter, device.getBackgroundActivityFilter, filter_steps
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
        if settings.exposure_ms:
            exposure = timedelta(milliseconds=settings.exposure_ms)
            controls["exposure"] = _Control(
                device.setExposureDuration, device.getExposureDuration, exposure
            )
        if settings.frame_rate_hz:
            interval = timedelta(seconds=1 / settings.frame_rate_hz)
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
