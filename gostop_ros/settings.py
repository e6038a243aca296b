"""Every parameter of the engine and the nodes. Launch files import this: standard library only."""

import re
from dataclasses import dataclass
from typing import Any

from gostop_ros.core.parameters import Settings, parameter

MAX_TRACKS = 1024


def parse_gate(text: str) -> tuple[str, float]:
    """Split `policy`, `time:MS` or `count:N` into its kind and its number."""
    kind, _, number = text.strip().lower().partition(":")
    if (kind, number) == ("policy", ""):
        return kind, 0
    pattern = {"time": r"\d*\.?\d+", "count": r"\d+"}.get(kind)
    if pattern and re.fullmatch(pattern, number.strip()) and 0 < float(number) <= 100_000:
        return kind, float(number)
    raise ValueError("policy, time:MS or count:N, with MS or N above 0 and at most 100000")


def _whole_numbers(text: str, expected: str, highest: tuple[int, ...]) -> tuple[int, ...]:
    parts = re.findall(r"[^\s,;]+", text)
    if parts and not (
        len(parts) == len(highest)
        and all(part.isdecimal() and int(part) <= h for part, h in zip(parts, highest, strict=True))
    ):
        raise ValueError(expected)
    return tuple(map(int, parts))


def parse_region(text: str) -> tuple[int, ...]:
    """Read `x,y,width,height`; empty text gives no numbers."""
    return _whole_numbers(text, "x,y,width,height in whole pixels", (9999,) * 4)


def parse_bias(text: str) -> tuple[int, ...]:
    """Read `coarse,fine`; empty text gives no numbers."""
    return _whole_numbers(text, "coarse,fine (0 to 7, 0 to 255)", (7, 255))


def parse_size(text: str) -> tuple[int, ...]:
    """Read `WIDTHxHEIGHT`; empty text gives no numbers."""
    return _whole_numbers(re.sub("[xX\u00d7]", ",", text), "WIDTHxHEIGHT in pixels", (9999, 9999))


def _bias(meaning: str) -> Any:
    return parameter(
        "", f"{meaning}, as coarse,fine. Empty keeps the maker's value.",
        syntax=parse_bias, live=True,
    )  # fmt: skip


@dataclass(frozen=True)
class TrackingSettings(Settings):
    """What the engine does, offline and live."""

    gate: str = parameter(
        "policy", "When a track's window ends: policy, time:MS or count:N.",
        syntax=parse_gate, live=True,
    )  # fmt: skip
    policy: str = parameter("", "ONNX file of the policy. Empty uses the shipped one.")
    tracker: str = parameter(
        "align",
        "What moves a feature on stop.",
        choices=("align", "blinktrack-compact", "blinktrack", "blinktrack-kf", "deep-ev"),
    )
    weights: str = parameter("", "Checkpoint of a learned tracker. Empty uses the installed one.")
    referee: bool = parameter(
        True, "Check tracks against their neighbours, and a learned tracker against align."
        " false runs a tracker as published, and TRACKING is then its own word.",
    )  # fmt: skip
    device: str = parameter(
        "auto",
        "Where networks run. cuda is torch on a GPU.",
        choices=("auto", "cpu", "tensorrt", "cuda"),
    )
    tick_ms: float = parameter(1.0, "Time between decisions.", bounds=(0.1, 50))
    max_tracks: int = parameter(
        32,
        "Most tracks at once. Unless set, a live node lowers it to what its tracker keeps up with.",
        bounds=(1, MAX_TRACKS),
        live=True,
    )
    detect: bool = parameter(True, "Find corners, and replace tracks that end.")
    detect_region: str = parameter(
        "", "Detect only inside x,y,width,height. Empty is the whole image.", syntax=parse_region
    )
    detect_mask: str = parameter(
        "", "Image file of the sensor's size. Detect only where it is not black."
    )
    frames: str = parameter(
        "all",
        "Frames to use. all also corrects and re-finds tracks; first uses only the first, or the"
        " seeds' own; none uses events alone.",
        choices=("all", "first", "none"),
    )  # fmt: skip
    frame_delay_ms: float = parameter(
        60.0, "A frame takes effect this long after mid-exposure. A later one is dropped.",
        bounds=(0, 500),
    )  # fmt: skip


@dataclass(frozen=True)
class TrackerNodeSettings(TrackingSettings):
    """The tracker node's parameters."""

    preset: str = parameter(
        "auto",
        "Sets the defaults of tracker, device and tick_ms. auto takes gpu if it works.",
        choices=("auto", "cpu", "gpu"),
    )
    events_topic: str = parameter("davis/events", "Topic of the events.")
    image_topic: str = parameter(
        "davis/image_raw", "Topic of the frames. camera_info is read from beside it."
    )
    reliable: bool = parameter(
        False, "Have lost events and frames sent again. For a driver on another host."
    )
    publish_rate_hz: float = parameter(200.0, "Rate of ~/tracks.", bounds=(1, 1000))


@dataclass(frozen=True)
class _FileSettings(Settings):
    size: str = parameter(
        "", "The sensor's WIDTHxHEIGHT, for text, HDF5 and NumPy files.", syntax=parse_size
    )
    time_unit: str = parameter(
        "auto", "Unit of the times in text, HDF5 and NumPy files.",
        choices=("auto", "s", "ms", "us", "ns"),
    )  # fmt: skip
    calibration: str = parameter("", "Calibration file. Empty uses the recording's own, if any.")


@dataclass(frozen=True)
class InputSettings(_FileSettings):
    """What a recording may not say of itself."""

    events_topic: str = parameter(
        "", "The topic, AEDAT4 camera or HDF5 group of the events, where there are several."
    )
    image_topic: str = parameter("", "A bag's topic of the frames, where there are several.")


@dataclass(frozen=True)
class ReplaySettings(_FileSettings):
    """The tracker node's parameters for reading a recording in place of topics."""

    input: str = parameter("", "Recording to replay.")
    seeds: str = parameter("", "Track only each id's first point in this file.")
    output: str = parameter("", "Track file to write, at the end of the first pass.")
    rate: float = parameter(1.0, "Seconds of the recording a second.", bounds=(0.01, 100))
    loop: bool = parameter(False, "Start the recording again at its end, as a new epoch.")


@dataclass(frozen=True)
class RecorderSettings(Settings):
    """The recorder node's parameters."""

    record: str = parameter("", "New bag folder for the camera's streams and the tracks.")


@dataclass(frozen=True)
class DriverSettings(Settings):
    """The driver node's parameters."""

    source: str = parameter(
        "camera", "camera, sim, the path of a recording, or none to use another driver's topics."
    )
    loop: bool = parameter(False, "Start a recording again at its end. sim always loops.")
    serial: str = parameter("", "Serial number of the camera. Empty takes the first DAVIS found.")
    calibration: str = parameter(
        "", "Calibration file. Empty uses the one saved for this serial, if there is one."
    )
    frame_id: str = parameter("davis_optical_frame", "Frame of events, images and tracks.")
    imu_frame_id: str = parameter("davis_imu_frame", "Frame of the IMU samples.")
    packet_ms: float = parameter(1.0, "Time between event packets.", bounds=(0.2, 50))
    frame_rate_hz: float = parameter(25.0, "Frames a second. 0 turns frames off.", bounds=(0, 40))
    exposure_ms: float = parameter(
        0.0, "Exposure of the frames. 0 is automatic.", bounds=(0, 1000), live=True
    )
    noise_filter_ms: float = parameter(
        0.0, "The camera drops an event if no neighbour fired this recently. 0 is off.",
        bounds=(0, 1000), live=True,
    )  # fmt: skip
    bias_on: str = _bias("ON threshold")
    bias_off: str = _bias("OFF threshold")
    bias_diff: str = _bias("Level that both thresholds are measured from")
    bias_photoreceptor: str = _bias("Photoreceptor bandwidth")
    bias_follower: str = _bias("Source follower bandwidth")
    bias_refractory: str = _bias("Refractory period")


# In a replay, the two topics name the recording's streams.
REPLAY_ARGUMENTS = (
    ReplaySettings.declared() | TrackerNodeSettings.declared() | InputSettings.declared()
)
