"""A camera on a fake USB bus. test_davis.py checks it against the real class."""

import os
from datetime import timedelta

import dv_processing as dv
import numpy as np

from gostop_ros.core.clock import steady_us
from gostop_ros.driver.usb import UsbBus

DAVIS = dv.io.camera.DAVIS
SERIAL = "00000089"
MAKERS_BIAS = (4, 39)
SENSOR_CLOCK_OFFSET_US = 1_600_000_000_000_000
SETTINGS = {  # each setter's getter, and the type that it takes
    "setTimeInterval": ("getTimeInterval", timedelta),
    "setUSBEarlyPacketDelay": ("getUSBEarlyPacketDelay", timedelta),
    "setBackgroundActivityFilter": ("getBackgroundActivityFilter", int),
    "setAutoExposure": ("getAutoExposure", bool),
    "setExposureDuration": ("getExposureDuration", timedelta),
    "setFrameInterval": ("getFrameInterval", timedelta),
    "setFramesRunning": ("isFramesRunning", bool),
    "setImuRunningAccelerometer": ("isImuRunningAccelerometer", bool),
    "setImuRunningGyroscope": ("isImuRunningGyroscope", bool),
}


class FakeDavis:
    """Gives an event and an IMU sample each millisecond, and a colour frame every 40."""

    def __init__(self, deviceToOpen):
        self._port, self._plugging = deviceToOpen, deviceToOpen.pluggings
        if self._port.open_error:
            raise RuntimeError(self._port.open_error)
        self.settings, self.biases = {"setBackgroundActivityFilter": 0}, {}
        self._next_us = dict.fromkeys(("events", "imu", "frame"), self._port.clock_us())
        self._port.device = self

    def _due(self, stream, period_us):
        if self._port.silent or self._next_us[stream] + period_us > self._port.clock_us():
            return None
        self._next_us[stream] += period_us
        return self._next_us[stream] - period_us + SENSOR_CLOCK_OFFSET_US

    def getNextEventBatch(self):
        if (t_us := self._due("events", 1000)) is None or self._port.still:
            return None
        store = dv.EventStore()
        store.push_back(t_us, 10, 20, True)
        return store

    def getNextImuBatch(self):
        t_us = self._due("imu", 1000)
        return t_us and [dv.IMU(t_us, 25, 0, -1, 0, 90, 0, 0, 0, 0, 0)]

    def getNextFrame(self):
        if (t_us := self._due("frame", 40_000)) is None:
            return None
        frame = dv.Frame(t_us, np.full((260, 346, 3), (10, 20, 30), np.uint8))
        frame.exposure = timedelta(milliseconds=10)
        return frame

    def getNextTriggerBatch(self):
        return None

    def isRunningAny(self):
        return self._port.plugged and self._plugging == self._port.pluggings

    def setDavis346BiasCoarseFine(self, bias, coarse, fine):
        self.biases[bias.name] = (coarse, fine)

    def getDavis346BiasCoarseFine(self, bias):
        return self.biases.get(bias.name, MAKERS_BIAS)

    def getCameraName(self):
        return f"DAVIS346_{SERIAL}"

    def getSerialNumber(self):
        return SERIAL

    def getEventResolution(self):
        return (346, 260)

    def getSensorModel(self):
        return DAVIS.SensorModel.DAVIS346

    def getFirmwareVersion(self):
        return 6

    def getLogicVersion(self):
        return 18

    def getConnectionSpeed(self):
        return next(iter(dv.io.camera.libusb_speed.__members__.values()))


def _add_setting(setter, getter, kind):
    def set_value(self, value):
        assert type(value) is kind
        self.settings[setter] = value

    setattr(FakeDavis, setter, set_value)
    setattr(FakeDavis, getter, lambda self: self.settings[setter])


for _setter, (_getter, _kind) in SETTINGS.items():
    _add_setting(_setter, _getter, _kind)


class Port:
    """A USB port. Its sysfs folder says whether it is plugged, so other processes can plug it."""

    def __init__(self, folder, clock_us=steady_us, device=FakeDavis):
        self.clock_us, self.device, self.pluggings = clock_us, None, 0
        self.open_error, self.silent, self.still = "", False, False
        self._sysfs, self.node = folder / "sys/1-1", folder / "dev/001/007"

        class Davis(device):
            @staticmethod
            def findDevices(filterBySerialNumber=""):
                return [self] if self.plugged and filterBySerialNumber in ("", SERIAL) else []

        self.bus = UsbBus(Davis, folder / "sys", folder / "dev")

    @property
    def plugged(self):
        return (self._sysfs / "idVendor").exists()

    def plug(self):
        self.pluggings += 1
        for folder in (self._sysfs, self.node.parent):
            folder.mkdir(parents=True, exist_ok=True)
        self.node.touch()
        attributes = {
            "idProduct": "841a",
            "serial": SERIAL,
            "busnum": "1",
            "devnum": "7",
            "idVendor": "152a",
        }
        for name, value in attributes.items():
            (self._sysfs / name).write_text(value + "\n")
        return self

    def unplug(self):
        (self._sysfs / "idVendor").unlink()


class ManualClock:
    def __init__(self):
        self.now_us = 5_000_000

    def __call__(self):
        return self.now_us


if __name__ == "__main__":  # the real driver node, on this bus
    from pathlib import Path

    from gostop_ros.nodes.driver.node import DriverNode
    from gostop_ros.nodes.process import run

    run(lambda: DriverNode(Port(Path(os.environ["FAKE_USB_FOLDER"])).bus))
