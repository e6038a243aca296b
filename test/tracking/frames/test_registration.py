"""A recording's events are brought to its frames, in whose pixels and time users give points."""

import dataclasses
import re

import numpy as np
import pytest
from support.clips import Clip
from support.commands import gostop, gostop_json, outside_data

from gostop_ros.benchmarks.speed.clips import Clip as InMemory
from gostop_ros.evaluation.metrics import score
from gostop_ros.settings import TrackingSettings
from gostop_ros.streams.corrected import CorrectedRecording, Mismatch
from gostop_ros.streams.inputs import open_recording
from gostop_ros.streams.track_files import as_table
from gostop_ros.tracking.frames.registration import registered
from gostop_ros.tracking.offline import track_recording


@pytest.fixture(scope="module")
def long_clip():
    return Clip.of("handheld", 1, 1.6)


def spoiled(clip, **changes):
    events = clip.events.copy()
    for field, change in changes.items():
        events[field] = change(events[field])
    return InMemory(clip.scene.size, events, clip.frames)


FAULTS = {
    "top to bottom, and their polarity": {"y": lambda y: 149 - y, "on": lambda on: 1 - on},
    "shifted": {"x": lambda x: x + 7, "y": lambda y: y - 4},
    "s later": {"t_us": lambda t_us: t_us + 300_000},
    "s earlier": {"t_us": lambda t_us: t_us - 200_000},
}


@pytest.mark.slow
@pytest.mark.parametrize("words", FAULTS)
def test_seeds_of_the_frames_are_tracked_in_the_frames_pixels_and_time(long_clip, words, caplog):
    truth = long_clip.truth.rows()
    seeds = truth[truth["t_us"] == long_clip.truth.start_us]
    rows = []
    recording = spoiled(long_clip, **FAULTS[words])
    track_recording(recording, TrackingSettings(frames="first"), rows.append, seeds)
    (warning,) = [message for message in caplog.messages if "disagree" in message]
    assert words in warning
    assert "corrected" in warning
    scores = score(as_table(truth), as_table(*rows))
    assert scores.efa > 0.9
    assert scores.median_error_px < 1.5  # a shift is found to about a pixel


FRAME_FAULTS = {
    "left to right": lambda frame: dataclasses.replace(frame, image=frame.image[:, ::-1].copy()),
    "shifted": lambda frame: dataclasses.replace(frame, image=np.roll(frame.image, 8, 1)),
    "s earlier": lambda frame: dataclasses.replace(frame, t_us=frame.t_us + 200_000),
}


@pytest.mark.parametrize("words", FRAME_FAULTS)
def test_seeds_of_the_events_leave_the_events_as_they_are(long_clip, words, caplog):
    truth = long_clip.truth.rows()
    seeds = truth[truth["t_us"] == long_clip.truth.start_us]
    frames = [FRAME_FAULTS[words](frame) for frame in long_clip.frames]
    recording = InMemory(long_clip.scene.size, long_clip.events, frames)
    batches = list(registered(recording, TrackingSettings(), seeds).items())
    assert np.array_equal(np.concatenate([batch.events for batch in batches]), long_clip.events)
    assert words in caplog.messages[-1]
    assert "events alone" in caplog.messages[-1]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["real/pan.aedat4", "shake.aedat4"])
def test_a_lag_is_not_taken_for_a_shift_in_a_pan_or_for_inversion_in_a_shake(name, caplog):
    late = CorrectedRecording(open_recording(outside_data(name)), Mismatch(lag_us=-100_000))
    registered(late, TrackingSettings())
    assert re.search(r"stamped 0\.1\d s later.* corrected", caplog.messages[-1])


def test_another_cameras_frames_are_left_out_from_the_start(long_clip, caplog):
    other_frames = dataclasses.replace(long_clip, frames=Clip.of("handheld", 2, 0.8).frames)
    assert not registered(spoiled(other_frames), TrackingSettings()).has_frames
    assert "another camera" in caplog.messages[-1]


def test_nothing_is_corrected_that_is_right_or_has_frames_off(long_clip):
    for recording, frames in (
        (spoiled(long_clip), "all"),
        (spoiled(long_clip, x=lambda x: 199 - x), "none"),
    ):
        assert registered(recording, TrackingSettings(frames=frames)) is recording


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "command"), [("mirrored_events", "replay"), ("frames_time_offset", "track")]
)
def test_real_recordings_score_as_if_they_were_whole(case, command, tmp_path):
    folder = outside_data(f"cases/{case}")
    output = tmp_path / "tracks.txt"
    flags = ("--seeds", folder / "seeds.txt", "--frames", "first", "--device", "cpu")
    gostop(command, folder / "seq", *flags, "--output", output)
    assert gostop_json("eval", folder / "gt.txt", output)["efa"] > 0.9
