"""The parameters of the engine, the driver, the tracker node and the recorder.

Each is declared once, here. ROS parameters, launch arguments, command-line flags and
docs/parameters.md are all made from these declarations. Launch files import this module, so it
must import nothing outside the standard library.
"""

import re
from dataclasses import dataclass

from gostop_ros.core.parameters import Settings, parameter
from gostop_ros.core.plugins import GATE_GROUP, TRACKER_GROUP, installed_plugins, is_plugin

MAX_TRACKS = 1024
TRACKER_NAMES = (
    "patchnet",
    "align",
    "blinktrack-compact",
    "blinktrack",
    "blinktrack-kf",
    "deep-ev",
)
_MAX_GATE_NUMBER = 100_000
_GATE_NUMBER_PATTERNS = {"time": r"\d*\.?\d+", "count": r"\d+"}
_MAX_PIXELS = 9999


def parse_gate(text: str) -> tuple[str, float]:
    """Split `policy`, `time:MS` or `count:N` into its kind and its number (0 for `policy`).

    The kind of a user's own gate is `plugin`.

    Raises:
        ValueError: With the expected syntax as its message, like every parser in this module.
    """
    kind, _, number = text.strip().lower().partition(":")
    if kind == "policy" and not number:
        return kind, 0
    pattern = _GATE_NUMBER_PATTERNS.get(kind)
    if pattern and re.fullmatch(pattern, number.strip()) and 0 < float(number) <= _MAX_GATE_NUMBER:
        return kind, float(number)
    if kind != "policy" and not pattern and is_plugin(text.strip(), GATE_GROUP):
        return "plugin", 0
    own = " or ".join([*installed_plugins(GATE_GROUP), "module:Class"])
    raise ValueError(
        f"policy, time:MS or count:N, with MS or N above 0 and at most {_MAX_GATE_NUMBER}, or {own}"
    )


def policy_name(tracker: str) -> str:
    """Return the name of a tracker's shipped policy, and of the preset that trains it."""
    return tracker if tracker in ("patchnet", "align") else "compact"


def _check_tracker(text: str) -> None:
    if text not in TRACKER_NAMES and not is_plugin(text, TRACKER_GROUP):
        names = [*TRACKER_NAMES, *installed_plugins(TRACKER_GROUP), "module:Class"]
        raise ValueError(" or ".join(names))


def _parse_integers(text: str, maxima: tuple[int, ...], expected: str) -> tuple[int, ...]:
    """Parse one non-negative integer for each of `maxima`, or none if the text is empty."""
    words = re.findall(r"[^\s,;]+", text)
    if not words:
        return ()
    if len(words) != len(maxima):
        raise ValueError(expected)
    for word, maximum in zip(words, maxima, strict=True):
        if not word.isdecimal() or int(word) > maximum:
            raise ValueError(expected)
    return tuple(int(word) for word in words)


def parse_region(text: str) -> tuple[int, ...]:
    """Parse `x,y,width,height`. Empty text gives an empty tuple."""
    return _parse_integers(text, (_MAX_PIXELS,) * 4, "x,y,width,height in whole pixels")


def parse_bias(text: str) -> tuple[int, ...]:
    """Parse `coarse,fine`. Empty text gives an empty tuple."""
    return _parse_integers(text, (7, 255), "coarse,fine (0 to 7, 0 to 255)")


def parse_size(text: str) -> tuple[int, ...]:
    """Parse `WIDTHxHEIGHT`. Empty text gives an empty tuple."""
    with_commas = re.sub("[xX\N{MULTIPLICATION SIGN}]", ",", text)
    return _parse_integers(with_commas, (_MAX_PIXELS, _MAX_PIXELS), "WIDTHxHEIGHT in pixels")


def _bias(name: str) -> str:
    """Declare the parameter of one of the camera's biases."""
    return parameter(
        "",
        f"{name}, as coarse,fine. If empty, the camera's default is kept.",
        syntax=parse_bias,
        live=True,
    )


@dataclass(frozen=True)
class TrackingSettings(Settings):
    """The engine's parameters, used both offline and live."""

    gate: str = parameter(
        "policy",
        "What decides when a track's buffered events go to the tracker: policy (the learned"
        " go/stop policy), time:MS (every MS milliseconds), count:N (every N events), or your"
        " own, as module:Class.",
        syntax=parse_gate,
        live=True,
    )
    policy: str = parameter(
        "", "ONNX file of the go/stop policy. If empty, the one that ships with gostop is used."
    )
    tracker: str = parameter(
        "patchnet",
        "The tracker that updates a feature's position from its buffered events:"
        f" {', '.join(TRACKER_NAMES)}, or your own, as module:Class.",
        syntax=_check_tracker,
    )
    weights: str = parameter(
        "", "Checkpoint file of a learned tracker. If empty, its installed weights are used."
    )
    judge: str = parameter(
        "",
        "File of the network that decides whether patchnet's tracks are TRACKING. If empty, the one"
        " that ships with gostop is used. With none, the tracker is taken at its word.",
    )
    referee: bool = parameter(
        True,
        "Check each track against its neighbours, and a published network against patchnet. If"
        " false, the tracker runs as published, and it alone decides whether a track is TRACKING.",
    )
    device: str = parameter(
        "auto",
        "Where the networks run. tensorrt is TensorRT on a GPU, and cuda is torch on a GPU.",
        choices=("auto", "cpu", "tensorrt", "cuda"),
    )
    tick_ms: float = parameter(1.0, "Time between the gate's decisions.", bounds=(0.1, 50))
    max_tracks: int = parameter(
        32,
        "Maximum number of tracks at once. If it is not set, a live node lowers it to the number"
        " that its tracker can run in real time.",
        bounds=(1, MAX_TRACKS),
        live=True,
    )
    detect: bool = parameter(
        True, "Detect corners to track, and detect new ones to replace the tracks that end."
    )
    detect_region: str = parameter(
        "",
        "Detect corners only inside x,y,width,height. If empty, the whole image is used.",
        syntax=parse_region,
    )
    detect_mask: str = parameter(
        "", "Image file of the sensor's size. Corners are detected only where it is not black."
    )
    frames: str = parameter(
        "all",
        "Which of the camera's frames to use. With all, frames start tracks, correct them and"
        " find lost ones again. With first, only the first frame, or each seed's own, is used."
        " With none, only events are used.",
        choices=("all", "first", "none"),
    )
    frame_delay_ms: float = parameter(
        60.0,
        "A frame is used this long after the middle of its exposure. A frame that arrives later"
        " than that is dropped.",
        bounds=(0, 500),
    )


@dataclass(frozen=True)
class TrackerNodeSettings(TrackingSettings):
    """The tracker node's parameters."""

    preset: str = parameter(
        "auto",
        "Sets the defaults of tracker, device and tick_ms. gpu runs BlinkTrack on a GPU, and"
        " cpu uses no GPU. auto uses one only for a tracker that runs better there.",
        choices=("auto", "cpu", "gpu"),
    )
    events_topic: str = parameter("davis/events", "Topic of the events.")
    image_topic: str = parameter(
        "davis/image_raw", "Topic of the frames. camera_info is read from the same namespace."
    )
    reliable: bool = parameter(
        False,
        "Subscribe to the frames with reliable QoS, so that lost ones are sent again. Use it when"
        " the driver runs on another host. Events are taken reliably whenever they can be.",
    )
    publish_rate_hz: float = parameter(
        200.0,
        "Rate at which ~/tracks is published. Its period is rounded to a whole number of ticks.",
        bounds=(1, 1000),
    )
    object: str = parameter(
        "",
        "An object to track from the first frame, as [NAME=]CORNERS: a box X,Y,WIDTH,HEIGHT, or"
        " four corners X0,Y0,...,X3,Y3, clockwise.",
    )
    object_size: str = parameter("", "That object's WIDTH,HEIGHT in metres, for its pose.")
    clicks: str = parameter(
        "points",
        "What clicks on the overlay add: each a point, or each two the box of an object.",
        choices=("points", "objects"),
        live=True,
    )


@dataclass(frozen=True)
class _FileSettings(Settings):
    """The parameters that `InputSettings` and `ReplaySettings` share."""

    size: str = parameter(
        "", "The sensor's WIDTHxHEIGHT, for text, HDF5 and NumPy files.", syntax=parse_size
    )
    time_unit: str = parameter(
        "auto",
        "Unit of the timestamps in text, HDF5 and NumPy files.",
        choices=("auto", "s", "ms", "us", "ns"),
    )
    calibration: str = parameter(
        "", "Calibration file. If empty, the recording's own calibration is used, if it has one."
    )


@dataclass(frozen=True)
class InputSettings(_FileSettings):
    """How to read a recording, where the file itself does not say."""

    events_topic: str = parameter(
        "", "The bag topic, AEDAT4 camera or HDF5 group to read events from, if there are several."
    )
    image_topic: str = parameter("", "The bag topic to read frames from, if there are several.")


@dataclass(frozen=True)
class ReplaySettings(_FileSettings):
    """The tracker node's parameters for reading a recording instead of topics."""

    input: str = parameter("", "Recording to replay.")
    seeds: str = parameter(
        "", "File of the points to track, as rows of id seconds x y. Each id's first row is used."
    )
    output: str = parameter("", "Track file to write when the recording first reaches its end.")
    rate: float = parameter(1.0, "Playback speed. 1 is real time.", bounds=(0.01, 100))
    loop: bool = parameter(False, "Restart the recording when it ends. Each pass is a new epoch.")


@dataclass(frozen=True)
class RecorderSettings(Settings):
    """The recorder node's parameters."""

    record: str = parameter(
        "", "Record the camera's streams and the tracks to this bag folder, which must be new."
    )


@dataclass(frozen=True)
class DriverSettings(Settings):
    """The driver node's parameters."""

    source: str = parameter(
        "camera",
        "Where the events come from: camera, sim (the simulator), the path of a recording, or"
        " none (another driver's topics).",
    )
    loop: bool = parameter(False, "Restart a recording when it ends. sim always loops.")
    wait_for: str = parameter(
        "",
        "A recording starts to play once the nodes of these names, separated by commas, subscribe"
        " to its events. If empty, any subscriber starts it. A launch names its own nodes.",
    )
    serial: str = parameter(
        "", "Serial number of the camera. If empty, the first DAVIS found is used."
    )
    calibration: str = parameter(
        "", "Calibration file. If empty, the one saved for this camera is used, if there is one."
    )
    frame_id: str = parameter("davis_optical_frame", "TF frame of the events, images and tracks.")
    imu_frame_id: str = parameter("davis_imu_frame", "TF frame of the IMU samples.")
    packet_ms: float = parameter(1.0, "Time between event packets.", bounds=(0.2, 50))
    frame_rate_hz: float = parameter(
        25.0, "Frame rate of the camera. 0 turns frames off.", bounds=(0, 40)
    )
    exposure_ms: float = parameter(
        0.0, "Exposure time of the frames. 0 is automatic exposure.", bounds=(0, 1000), live=True
    )
    noise_filter_ms: float = parameter(
        0.0,
        "The camera's background-activity filter drops an event if no neighbouring pixel fired"
        " within this time. 0 turns it off.",
        bounds=(0, 1000),
        live=True,
    )
    bias_on: str = _bias("ON threshold")
    bias_off: str = _bias("OFF threshold")
    bias_diff: str = _bias("Level that both thresholds are measured from")
    bias_photoreceptor: str = _bias("Photoreceptor bandwidth")
    bias_follower: str = _bias("Source follower bandwidth")
    bias_refractory: str = _bias("Refractory period")


# InputSettings comes last because, in a replay, the two topics name streams of the recording.
REPLAY_ARGUMENTS = (
    ReplaySettings.declared() | TrackerNodeSettings.declared() | InputSettings.declared()
)
