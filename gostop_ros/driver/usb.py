"""Find a DAVIS on the USB bus and open it, or say why that cannot be done."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dv_processing as dv

from gostop_ros.core.errors import GostopError
from gostop_ros.streams.dv_data import DV_ERRORS

UDEV_RULE = Path(__file__).parents[1] / "streams" / "65-inivation.rules"
INSTALL_UDEV_RULE = f"sudo cp {UDEV_RULE} /etc/udev/rules.d/ && sudo udevadm control --reload"
USB_VENDOR = "152a"
_USB_PRODUCTS = ("841a", "841b")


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
        except DV_ERRORS as error:
            failure = reason_of(error)

        # A camera that we may not open is not always listed, so ask the kernel too.
        nodes = self._device_nodes_of(serial)
        denied = [node for node in nodes if not os.access(node, os.R_OK | os.W_OK)]
        if denied or "LIBUSB_ERROR_ACCESS" in failure:
            device = denied[0] if denied else "its USB device"
            advice = f"no access to {device}. Run `{INSTALL_UDEV_RULE}`, and plug it in again"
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


def reason_of(error: Exception) -> str:
    """Return the words of a dv-processing error, without its place in the source or its trace."""
    text = str(error).partition("Stacktrace")[0].strip()
    _, _, after_place = text.partition("\n")
    _, _, words = after_place.partition(": ")  # after the name of a C++ type
    return " ".join((words or text).split())
