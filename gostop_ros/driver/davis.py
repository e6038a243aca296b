"""A live DAVIS, through dv-processing."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import dv_processing as dv

from gostop_ros.core.clock import steady_us
from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import NO_EVENTS, EventBatch, Frame, StreamItem
from gostop_ros.driver.source import SourceEndedError
from gostop_ros.settings import DriverSettings, parse_bias
from gostop_ros.streams import dv_data

UDEV_RULE = Path(__file__).parents[1] / "streams" / "65-inivation.rules"
INSTALL_UDEV_RULE = f"sudo cp {UDEV_RULE} /etc/udev/rules.d/ && sudo udevadm control --reload"
USB_VENDOR, _USB_PRODUCTS = "152a", ("841a", "841b")
_FILTER_STEP_MS = 0.25
_BIASES = {
    "bias_on": "On",
    "bias_off": "Off",
    "bias_diff": "Diff",
    "bias_photoreceptor": "Photoreceptor",
    "bias_follower": "PhotoreceptorSourceFollower",
    "bias_refractory": "Refractory",
}
_IN_FLIGHT_US = 5000  # events this young may still be on the bus
_SILENT_US = 50_000  # the IMU alone speaks every few milliseconds
_DEAD_US = 3_000_000


class CameraUnavailableError(GostopError):
    """`cause` is absent, denied, busy or firmware."""

    def __init__(self, cause: str, message: str) -> None:
        super().__init__(f"camera {cause}: {message}")
        self.cause = cause


@dataclass(frozen=True)
class UsbBus:
    """Where cameras are looked for."""

    davis: Any = dv.io.camera.DAVIS
    sysfs: Path = Path("/sys/bus/usb/devices")
    device_nodes: Path = Path("/dev/bus/usb")

    def open(self, serial: str) -> Any:
        """Open a DAVIS, or say why none can be opened."""
        try:
            if found := self.davis.findDevices(serial):
                return self.davis(found[0])
            failure = ""
        except dv_data.DV_ERRORS as error:
            failure = dv_data.reason(error)
        # dv-processing has one message for denied and busy, so ask the kernel.
        nodes = self._nodes(serial)
        if denied := [node for node in nodes if not os.access(node, os.R_OK | os.W_OK)]:
            advice = f"no access to {denied[0]}. Run `{INSTALL_UDEV_RULE}`, and plug it in again"
            raise CameraUnavailableError("denied", advice)
        if "version" in failure:
            raise CameraUnavailableError("firmware", failure)
        if nodes or failure:
            advice = f"close the program that is using it, such as DV or another driver. {failure}"
            raise CameraUnavailableError("busy", advice.strip())
        which = f"with serial {serial} " if serial else ""
        raise CameraUnavailableError("absent", f"no DAVIS {which}is plugged in. Check the cable")

    def _nodes(self, serial: str) -> list[Path]:
        def attribute(device: Path, name: str) -> str:
            try:
                return (device / name).read_text().strip()
            except OSError:  # not a device, or one that was just unplugged
                return ""

        return [
            self.device_nodes
            / attribute(device, "busnum").zfill(3)
            / attribute(device, "devnum").zfill(3)
            for device in self.sysfs.glob("*")
            if attribute(device, "idVendor") == USB_VENDOR
            and attribute(device, "idProduct") in _USB_PRODUCTS
            and serial in ("", attribute(device, "serial"))
        ]


class Camera:
    """A `Source`. Dropping it closes the device: dv-processing has no other way."""

    def __init__(
        self, settings: DriverSettings, bus: UsbBus, clock_us: Callable[[], int] = steady_us
    ) -> None:
        self._device = device = bus.open(settings.serial)
        self._clock_us = clock_us
        try:
            self.name: str = device.getCameraName()
            width, height = device.getEventResolution()
            self.size: tuple[int, int] = (width, height)
            self.details = {
                "serial": device.getSerialNumber(),
                "firmware version": str(device.getFirmwareVersion()),
                "logic version": str(device.getLogicVersion()),
                "USB speed": device.getConnectionSpeed().name,
            }
            is_346 = device.getSensorModel() == dv.io.camera.DAVIS.SensorModel.DAVIS346
            self._makers_biases = {name: self._bias(name) for name in _BIASES} if is_346 else {}
        except dv_data.DV_ERRORS as error:
            raise SourceEndedError(
                f"the camera stopped answering: {dv_data.reason(error)}"
            ) from error
        self.apply(settings)
        self._heard_at_us = self.read_at_us = clock_us()
        self._sensor_us: int | None = None  # the newest time that it had then

    def apply(self, settings: DriverSettings) -> None:
        """Send every setting to the camera."""
        try:
            for setter, _, value in self._controls(settings).values():
                setter(value)
        except dv_data.DV_ERRORS as error:
            raise SourceEndedError(
                f"the camera did not take its settings: {dv_data.reason(error)}"
            ) from error

    def read_back(self, settings: DriverSettings) -> dict[str, tuple[Any, Any]]:
        """For each setting, the value that was asked for and the one that the camera reports."""
        return {name: (value, get()) for name, (_, get, value) in self._controls(settings).items()}

    def read(self) -> list[StreamItem]:
        """All that has come. While the camera is heard from, time passes even without events."""
        now_us = self._clock_us()
        items = self._drain()
        self.read_at_us = self._clock_us()
        if times_us := [item.t_us for item in items if not isinstance(item, Frame)]:
            self._heard_at_us, self._sensor_us = self.read_at_us, max(times_us)
        silent_us = now_us - self._heard_at_us
        if silent_us > _DEAD_US:
            raise SourceEndedError(f"the camera has sent nothing for {_DEAD_US / 1e6:g} s")
        if self._sensor_us is not None and silent_us < _SILENT_US:
            items.append(EventBatch(NO_EVENTS, self._sensor_us + silent_us - _IN_FLIGHT_US))
        return items

    def _drain(self) -> list[StreamItem]:
        device = self._device
        try:
            if not device.isRunningAny():
                raise SourceEndedError("the camera was unplugged")
            items = [
                *dv_data.drain(device.getNextFrame, dv_data.frame),
                *dv_data.drain(device.getNextImuBatch, dv_data.imu_batch),
                *dv_data.drain(device.getNextEventBatch, dv_data.event_batch),
            ]
            while device.getNextTriggerBatch() is not None:  # or they would pile up
                pass
        except dv_data.DV_ERRORS as error:
            raise SourceEndedError(
                f"the camera stopped answering: {dv_data.reason(error)}"
            ) from error
        return items

    def _bias(self, name: str) -> tuple[int, ...]:
        return tuple(self._device.getDavis346BiasCoarseFine(_bias_address(name)))

    def _controls(self, settings: DriverSettings) -> dict[str, tuple[Any, Any, Any]]:
        """Each setting's setter, getter and value."""
        device, packet = self._device, timedelta(milliseconds=settings.packet_ms)
        filter_steps = max(
            round(settings.noise_filter_ms / _FILTER_STEP_MS), int(settings.noise_filter_ms > 0)
        )
        controls = {
            "packet length": (device.setTimeInterval, device.getTimeInterval, packet),
            "USB delay": (
                device.setUSBEarlyPacketDelay,
                device.getUSBEarlyPacketDelay,
                min(packet, timedelta(milliseconds=1)),
            ),
            "noise filter": (
                device.setBackgroundActivityFilter,
                device.getBackgroundActivityFilter,
                filter_steps,
            ),
            "auto exposure": (
                device.setAutoExposure,
                device.getAutoExposure,
                not settings.exposure_ms,
            ),
            "frames": (device.setFramesRunning, device.isFramesRunning, settings.frame_rate_hz > 0),
            "accelerometer": (
                device.setImuRunningAccelerometer,
                device.isImuRunningAccelerometer,
                True,
            ),
            "gyroscope": (device.setImuRunningGyroscope, device.isImuRunningGyroscope, True),
        }
        if settings.exposure_ms:
            exposure = timedelta(milliseconds=settings.exposure_ms)
            controls["exposure"] = (
                device.setExposureDuration,
                device.getExposureDuration,
                exposure,
            )
        if settings.frame_rate_hz:
            interval = timedelta(seconds=1 / settings.frame_rate_hz)
            controls["frame interval"] = (
                device.setFrameInterval,
                device.getFrameInterval,
                interval,
            )
        for name in _BIASES:
            wanted = parse_bias(getattr(settings, name))
            if self._makers_biases:
                controls[name] = (
                    lambda value, name=name: device.setDavis346BiasCoarseFine(
                        _bias_address(name), *value
                    ),
                    lambda name=name: self._bias(name),
                    wanted or self._makers_biases[name],
                )
            elif wanted:
                raise GostopError(f"{name} is for a DAVIS346, but this camera is {self.name}")
        return controls


def _bias_address(name: str) -> Any:
    return getattr(dv.io.camera.DAVIS.Davis346BiasCF, _BIASES[name])
