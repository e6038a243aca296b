"""The real dv-processing under our driver, on a mock of libusb that plays a DAVIS346."""

import os
import subprocess
import sys

import pytest
from support.commands import PROJECT

pytestmark = pytest.mark.slow

PREAMBLE = """
import ctypes, itertools, os, time
from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Frame
from gostop_ros.driver.capture import Capture
from gostop_ros.driver.usb import UsbBus
from gostop_ros.settings import DriverSettings
from gostop_ros.streams.packets import Packet

def capture_with(**settings):
    return Capture(DriverSettings(**settings), UsbBus())

def stream(capture, kind, seconds):
    items, end_s = [], time.monotonic() + seconds
    while time.monotonic() < end_s:
        items += capture.poll(lambda: time.time_ns() // 1000)
        time.sleep(0.002)
    return [item for item in items if isinstance(item, kind)]
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    source = PROJECT.parent / "shared/tools/mock_davis.c"
    if not source.exists():
        pytest.skip("the project does not carry the mock of libusb")
    library = tmp_path_factory.mktemp("mock") / "mock_davis.so"
    flags = ["-O2", "-shared", "-fPIC", "-w", "-lpthread"]
    subprocess.run(["cc", source, "-o", library, *flags], check=True, timeout=120)

    def run(program, **mock):
        env = os.environ | {"LD_PRELOAD": str(library)} | mock
        command = [sys.executable, "-c", PREAMBLE + program]
        return subprocess.check_output(command, env=env, text=True, timeout=120).strip()

    return run


@pytest.mark.parametrize(
    ("mock", "start"),
    [
        (
            {"MU_FW": "5"},
            "firmware: Device firmware version incorrect. You have version 5; but version 6",
        ),
        (
            {"MU_LOGIC": "17"},
            "firmware: Device logic version incorrect. You have version 17; but version 18",
        ),
        ({"MU_DENIED": "1"}, "denied: "),
        ({"MU_BUSY": "1"}, "busy: "),
    ],
)
def test_a_camera_that_will_not_open_is_explained(run, mock, start):
    assert run("print(capture_with().problem)", **mock).startswith(f"camera {start}")


def test_it_opens_with_no_noise_filter_and_with_the_lowest_settings(run):
    program = """
capture = capture_with(frame_rate_hz=0.1, exposure_ms=1e-6)
assert stream(capture, Packet, 0.3), capture.problem
try:
    capture.configure(DriverSettings(noise_filter_ms=2))
except GostopError as error:
    print(error)
"""
    assert run(program, MU_FILTERS="0").endswith("has no noise filter")


@pytest.mark.parametrize(("packet_ms", "stall_s"), [(1, 0.6), (0.2, 0.15)])
def test_what_a_stalled_driver_loses_is_a_gap_in_the_sequence(run, packet_ms, stall_s):
    program = f"""
capture = capture_with(packet_ms={packet_ms})
packets = stream(capture, Packet, 0.3)
time.sleep({stall_s})
packets += stream(capture, Packet, 0.1)
for a, b in itertools.pairwise(packets):
    if b.seq != a.seq + 1:
        print(b.start_us - a.batch.t_us)
"""
    lost_us = sum(map(int, run(program).split()))
    assert lost_us > 1e6 * stall_s - 270_000 * packet_ms


def test_the_automatic_exposure_is_capped_in_the_dark_and_comes_back_in_the_light(run):
    program = """
capture = capture_with()
print(stream(capture, Frame, 3)[-1].exposure_us)
os.environ["MU_GAIN"] = "100"
print(stream(capture, Frame, 2)[-1].exposure_us)
"""
    dark_us, bright_us = map(int, run(program, MU_GAIN="1").split())
    assert dark_us == pytest.approx(30_000, abs=1000)
    assert bright_us < 20_000
