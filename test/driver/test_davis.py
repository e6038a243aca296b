import dataclasses
import inspect
import itertools
import re
from datetime import timedelta

import numpy as np
import pytest
from support.fake_davis import DAVIS, MAKERS_BIAS, SERIAL, SETTINGS, FakeDavis, ManualClock, Port

from gostop_ros.cli import checks
from gostop_ros.core.records import Frame, ImuBatch
from gostop_ros.driver.capture import Capture
from gostop_ros.driver.davis import Camera
from gostop_ros.driver.usb import UDEV_RULE, CameraUnavailableError
from gostop_ros.settings import DriverSettings
from gostop_ros.streams.packets import Packet

HOST_OFFSET_US = 1_800_000_000_000_000


@pytest.fixture
def port(tmp_path):
    return Port(tmp_path, ManualClock())


def capture_on(port, **settings):
    return Capture(DriverSettings(**settings), port.bus, port.clock_us)


def poll(capture, clock, milliseconds):
    items = []
    for _ in range(milliseconds):
        clock.now_us += 1000
        items += capture.poll(lambda: clock.now_us + HOST_OFFSET_US)
    return items


def only(kind, items):
    return [item for item in items if isinstance(item, kind)]


def test_the_fake_has_only_methods_of_the_real_camera(port):
    methods = dict(inspect.getmembers(port.bus.davis, inspect.isfunction))
    del methods["_due"]
    for name, method in methods.items():
        # pybind11 writes each overload's signature into the docstring.
        overloads = re.findall(rf"{name}\((.*)\) ->", getattr(DAVIS, name).__doc__)
        required = [
            [
                p
                for p in overload.split(", ")
                if ": " in p and (" = " not in p or name == "findDevices")
            ]
            for overload in overloads
        ]
        assert len(inspect.signature(method).parameters) in map(len, required), name
    for setter, (getter, kind) in SETTINGS.items():
        takes = {timedelta: "datetime.timedelta", int: "SupportsInt", bool: "bool"}[kind]
        assert takes in getattr(DAVIS, setter).__doc__.splitlines()[0]
        assert getattr(DAVIS, getter).__doc__.splitlines()[0].endswith(kind.__name__)
    assert "deviceToOpen" in DAVIS.__init__.__doc__
    assert issubclass(port.bus.davis, FakeDavis)


def cause(port, **settings):
    with pytest.raises(CameraUnavailableError) as error:
        Camera(DriverSettings(**settings), port.bus)
    return error.value.cause, str(error.value)


def test_absent(port):
    assert cause(port)[0] == "absent"
    assert cause(port.plug(), serial="00000001") == (
        "absent",
        "camera absent: no DAVIS with serial 00000001 is plugged in. Check the cable",
    )


def test_denied_names_the_udev_rule(port):
    port.plug().open_error = "Failed to open USB device."
    port.node.unlink()  # no mode can deny root, whom tests may run as
    why, message = cause(port)
    assert why == "denied"
    assert str(UDEV_RULE) in message
    assert 'ATTR{idVendor}=="152a"' in UDEV_RULE.read_text()


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        ("Failed to open USB device.", "busy"),
        ("Failed to claim USB interface 0.", "busy"),
        ("Device logic version incorrect. You have version 17", "firmware"),
    ],
)
def test_a_camera_that_will_not_open(port, error, expected):
    port.plug().open_error = error
    why, message = cause(port)
    assert why == expected
    assert error in message


def test_settings_reach_the_camera(port):
    capture_on(
        port.plug(),
        serial=SERIAL,
        packet_ms=2,
        exposure_ms=4,
        frame_rate_hz=20,
        noise_filter_ms=2,
        bias_on="5,200",
    )
    assert port.device.settings == {
        "setTimeInterval": timedelta(milliseconds=2),
        "setUSBEarlyPacketDelay": timedelta(milliseconds=1),
        "setBackgroundActivityFilter": 8,
        "setAutoExposure": False,
        "setExposureDuration": timedelta(milliseconds=4),
        "setFrameInterval": timedelta(milliseconds=50),
        "setFramesRunning": True,
        "setImuRunningAccelerometer": True,
        "setImuRunningGyroscope": True,
    }
    assert port.device.biases["On"] == (5, 200)
    assert port.device.biases["Off"] == MAKERS_BIAS


def test_clearing_a_bias_restores_the_default(port):
    capture = capture_on(port.plug(), bias_on="5,200")
    capture.configure(DriverSettings())
    assert port.device.biases["On"] == MAKERS_BIAS


def test_waits_then_reconnects_with_the_latest_settings(port):
    capture = capture_on(port)
    assert poll(capture, port.clock_us, 600) == []
    assert "absent" in capture.problem
    port.plug()
    before = only(Packet, poll(capture, port.clock_us, 600))
    first_device = port.device
    capture.configure(dataclasses.replace(capture.settings, exposure_ms=7))
    port.unplug()
    assert poll(capture, port.clock_us, 600) == []
    capture.configure(dataclasses.replace(capture.settings, bias_off="3,9"))
    port.plug()
    after = only(Packet, poll(capture, port.clock_us, 600))
    assert port.device is not first_device
    assert port.device.settings["setExposureDuration"] == timedelta(milliseconds=7)
    assert port.device.biases["Off"] == (3, 9)
    assert (capture.problem, capture.reconnects) == ("", 1)
    assert before[0].seq == after[0].seq == 0
    assert after[0].start_us > before[-1].batch.t_us


def test_all_streams_share_the_hosts_clock(port):
    start_us = port.clock_us() + HOST_OFFSET_US + 1000  # the fake's own delay is not observable
    items = poll(capture_on(port.plug()), port.clock_us, 45)
    events = np.concatenate([packet.batch.events for packet in only(Packet, items)])
    (frame,) = only(Frame, items)
    imu = only(ImuBatch, items)[0].samples[0]
    assert events["t_us"].tolist() == list(range(start_us, start_us + 45_000, 1000))
    assert (frame.t_us, frame.image.shape) == (start_us + 5000, (260, 346, 3))
    assert imu["t_us"] == start_us
    assert imu["accel_m_s2"] == pytest.approx([0, -9.81, 0], abs=0.01)
    assert imu["gyro_rad_s"] == pytest.approx([np.pi / 2, 0, 0])


def test_time_passes_in_a_still_scene_but_not_for_a_silent_camera(port):
    port.plug().still = True
    capture = capture_on(port)
    packets = only(Packet, poll(capture, port.clock_us, 100))
    assert len(packets) == 100
    assert packets[-1].batch.t_us - packets[0].batch.t_us == 99_000
    port.silent = True
    assert poll(capture, port.clock_us, 1000) == []
    poll(capture, port.clock_us, 2100)
    assert capture.reconnects == 1


def test_events_that_a_stalled_camera_sends_late_keep_their_times(port):
    capture = capture_on(port.plug())
    items = poll(capture, port.clock_us, 20)
    port.silent = True
    items += poll(capture, port.clock_us, 200)
    port.silent = False
    packets = only(Packet, items + poll(capture, port.clock_us, 20))
    events = np.concatenate([packet.batch.events for packet in packets])
    assert np.diff(events["t_us"]).tolist() == [1000] * 239
    assert [packet.seq for packet in packets] == list(range(len(packets)))


@pytest.mark.parametrize("still", [False, True])
def test_a_hole_in_the_sensors_time_is_a_gap_in_the_sequence(port, still):
    port.plug().still = still
    capture = capture_on(port)
    items = poll(capture, port.clock_us, 20)
    port.clock_us.now_us += 100_000
    port.device._next_us = dict.fromkeys(port.device._next_us, port.clock_us())
    pairs = itertools.pairwise(only(Packet, items + poll(capture, port.clock_us, 20)))
    (gap_us,) = [b.start_us - a.batch.t_us for a, b in pairs if b.seq != a.seq + 1]
    assert 100_000 < gap_us < 107_000
    assert capture.gaps == 1


@pytest.mark.slow
def test_doctor_streams_and_reads_each_setting_back(tmp_path, monkeypatch):
    port = Port(tmp_path).plug()
    monkeypatch.setattr(FakeDavis, "getExposureDuration", lambda self: timedelta(milliseconds=9))
    findings = {
        f.subject: f
        for f in checks.check_camera(DriverSettings(exposure_ms=4, bias_on="1,2"), port.bus)
    }
    assert findings.pop("exposure") == (checks.FAIL, "exposure", "set 4 ms, read 9 ms")
    assert findings.pop("calibration").verdict == checks.NOTE
    assert findings["bias_on"].detail == "set (1, 2), read (1, 2)"
    assert {"events", "frames", "IMU samples", "frame interval"} <= set(findings)
    assert {finding.verdict for finding in findings.values()} == {checks.OK}
