"""Frames that do not show what the events show are named, and are not used."""

import dataclasses

import numpy as np
import pytest
from support.clips import Clip, Run

from gostop_ros.core.errors import GostopError
from gostop_ros.tracking.tracks import State


@pytest.fixture(scope="module")
def long_clip():
    return Clip.of("handheld", 1, 2.4)


def with_frames(clip, change):
    return dataclasses.replace(clip, frames=[change(frame) for frame in clip.frames])


def with_images(clip, change):
    return with_frames(
        clip, lambda frame: dataclasses.replace(frame, image=change(frame.image).copy())
    )


def stamped_later(clip, by_us):
    return with_frames(clip, lambda frame: dataclasses.replace(frame, t_us=frame.t_us + by_us))


def inverted(clip):
    events = clip.events.copy()
    events["on"] = 1 - events["on"]
    return dataclasses.replace(clip, events=events)


FAULTS = {
    "polarity is inverted": inverted,
    "mirrored left to right": lambda clip: with_images(clip, lambda image: image[:, ::-1]),
    "mirrored top to bottom": lambda clip: with_images(clip, lambda image: image[::-1]),
    "turned by 180": lambda clip: with_images(clip, lambda image: image[::-1, ::-1]),
    "shifted by (-8, 6) px": lambda clip: with_images(
        clip, lambda image: np.roll(image, (-6, 8), (0, 1))
    ),
    "0.30 s later": lambda clip: stamped_later(clip, -300_000),
    "0.20 s earlier": lambda clip: stamped_later(clip, 200_000),
    "another camera": lambda clip: dataclasses.replace(
        clip, frames=Clip.of("handheld", 2, 1.2).frames
    ),
}


@pytest.mark.parametrize("words", FAULTS)
def test_each_fault_is_named(long_clip, words, caplog):
    run = Run(FAULTS[words](long_clip), detect=False, frames="first").to(1_600_000)
    assert words in run.engine.frame_fault
    assert words in caplog.messages[-1]


@pytest.mark.slow
@pytest.mark.parametrize("frames", ["first", "all"])
def test_chosen_tracks_start_again_from_their_seeds_on_events_alone(long_clip, frames):
    run = Run.seeded(inverted(long_clip), frames=frames)
    reports = run.reports_with_truth()
    tracking = reports[reports["state"] == State.TRACKING]
    assert len(tracking) > 0.7 * len(reports)
    assert np.mean(tracking["error_px"] > 5) < 0.01
    for track_id in range(len(long_clip.truth.xy)):
        assert (np.diff(run.rows["t_us"][run.rows["id"] == track_id]) > 0).all()


@pytest.mark.parametrize(
    "words", ["mirrored left to right", "shifted by (-8, 6) px", "0.30 s later"]
)
def test_points_chosen_in_displaced_frames_end_and_no_more_are_taken(long_clip, words):
    engine = Run.seeded(FAULTS[words](long_clip), frames="first").to(800_000).engine
    assert len(engine.living_tracks()) == 0
    with pytest.raises(GostopError, match="unlike the frames"):
        engine.add_point_now(100, 70)


@pytest.mark.parametrize("frames", ["first", "all"])
def test_detected_tracks_are_replaced_by_ones_from_events(long_clip, frames):
    # patchnet's judge would let no track start from such a frame.
    mirrored = FAULTS["mirrored top to bottom"](long_clip)
    run = Run(mirrored, tracker="align", max_tracks=8, frames=frames)
    from_frame = run.to(100_000).engine.living_tracks()["id"]
    tracks = run.to(700_000).engine.living_tracks()
    assert len(from_frame) > 0
    assert not np.isin(tracks["id"], from_frame).any()
    assert np.sum(tracks["state"] == State.TRACKING) >= 5


def test_frames_are_used_again_once_they_agree(long_clip, caplog):
    frames = FAULTS["mirrored left to right"](long_clip).frames[:10] + long_clip.frames[10:]
    run = Run(dataclasses.replace(long_clip, frames=frames), detect=False)
    assert run.to(600_000).engine.frame_fault
    assert not run.to(2_300_000).engine.frame_fault
    assert "agree again" in caplog.messages[-1]


@pytest.mark.slow
@pytest.mark.parametrize("scene", ["handheld", "flicker", "dim", "whip", "still", "occluder"])
def test_a_real_cameras_small_lag_and_changing_exposure_raise_no_alarm(scene, caplog):
    rng = np.random.default_rng(0)
    clip = stamped_later(Clip.of(scene, 4, 1.2), -18_000)
    clip = with_images(clip, lambda image: (image * rng.uniform(0.7, 1)).astype(np.uint8))
    Run(clip, detect=False).finished()
    assert not [message for message in caplog.messages if "disagree" in message]
