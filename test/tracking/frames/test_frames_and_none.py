"""Frames help where there are some, and are not needed."""

import dataclasses

import cv2
import numpy as np
import pytest
from support.clips import Clip, Run

from gostop_ros.core.records import Frame
from gostop_ros.tracking.tracks import State, positions


@pytest.fixture(scope="module")
def pan():
    return Clip.of("pan", 5, 1.6)


@pytest.fixture(scope="module")
def covered():
    return Clip.of("occluder", 1003, 3.0, (346, 260), tracks=30)


@pytest.mark.parametrize("tracker", ["patchnet", "align"])
def test_frames_sharpen_resting_tracks(pan, tracker):
    def resting_error_px(run):
        reports = run.reports_with_truth()
        resting = [
            t_us > 200_000 and np.allclose(pan.true_xy(t_us), pan.true_xy(t_us - 150_000))
            for t_us in reports["t_us"]
        ]
        return np.median(reports["error_px"][resting])

    first, every = (Run.seeded(pan, frames=frames, tracker=tracker) for frames in ("first", "all"))
    assert resting_error_px(every) < 0.7 * resting_error_px(first)
    assert every.finished().scores().efa >= first.finished().scores().efa - 0.003


DEGRADATIONS = {
    "dark": lambda image, rng: np.clip(image / 40 + rng.normal(2, 2, image.shape), 0, 255),
    "saturated": lambda image, rng: np.minimum(image * 8.0, 255),
    "blurred": lambda image, rng: cv2.blur(image, (11, 3)),
    "colour": lambda image, rng: image[..., None] * [0.5, 0.8, 1.0],
    "noise": lambda image, rng: rng.integers(0, 256, image.shape),
}


@pytest.mark.parametrize("degradation", DEGRADATIONS)
def test_bad_frames_harm_no_track(pan, degradation):
    rng = np.random.default_rng(0)
    later = [
        dataclasses.replace(
            frame, image=DEGRADATIONS[degradation](frame.image, rng).astype(np.uint8)
        )
        for frame in pan.frames[1:]
    ]
    degraded = Run.seeded(dataclasses.replace(pan, frames=[pan.frames[0], *later])).finished()
    # Frames that contradict the events discredit the first frame too.
    without = Run.seeded(pan, frames="none" if degraded.engine.frame_fault else "first").finished()
    assert degraded.scores().efa >= without.scores().efa - 0.003
    assert degraded.scores().median_error_px <= without.scores().median_error_px + 0.02


@pytest.mark.slow
def test_a_frame_does_not_find_a_covered_track_on_its_cover(covered):
    run = Run.seeded(covered, tracker="align", frames="all")
    for t_us in range(400_000, 700_000, 10_000):
        tracks = run.to(t_us).engine.report()
        assert np.abs(positions(tracks) - covered.true_xy(t_us)[tracks["id"]]).max() < 3.5


@pytest.mark.slow
def test_a_track_that_is_covered_as_it_starts_to_move_does_not_stay_tracking(covered):
    run = Run.seeded(covered, frames="all")
    for t_us in range(400_000, 700_000, 10_000):
        tracks = run.to(t_us).engine.report()
        tracks = tracks[tracks["state"] == State.TRACKING]
        assert np.abs(positions(tracks) - covered.true_xy(t_us)[tracks["id"]]).max() < 3.5


@pytest.mark.parametrize("tracker", ["patchnet", "align"])
def test_a_frame_finds_tracks_that_moved_unseen(clip, tracker):
    """The scene jumps by 12 px, behind a burst of another scene's events."""
    burst = Clip.of("whip", 3, 0.2).between(60_000, 140_000).events
    image = clip.frames[0].image
    frames = [Frame(np.roll(image, 12, axis=1), t_us) for t_us in range(200_000, 500_000, 40_000)]
    jumped = dataclasses.replace(clip, events=burst, frames=[clip.frames[0], *frames])
    tracks = {
        frames: Run.seeded(jumped, tracker=tracker, frames=frames).to(600_000).engine.report()
        for frames in ("first", "all")
    }
    assert np.sum(tracks["first"]["state"] == State.TRACKING) <= 2
    found = tracks["all"]
    is_tracking = found["state"] == State.TRACKING
    errors_px = np.hypot(*(positions(found) - clip.truth.xy[found["id"], 0] - (12, 0)).T)
    assert np.all(errors_px[is_tracking] < 2)
    assert np.sum(errors_px < 2) >= 6
    # The burst drags patchnet's tracks far, so its judge waits to see most of them move.
    assert np.sum(errors_px[is_tracking] < 0.5) >= (6 if tracker == "align" else 2)


@pytest.mark.parametrize("tracker", ["align", "blinktrack-compact"])
def test_chosen_points_are_followed_from_events_alone(pan, tracker):
    frames_off = Run.seeded(pan, frames="none", tracker=tracker).finished()
    frameless = Run.seeded(dataclasses.replace(pan, frames=[]), tracker=tracker).finished()
    assert frames_off.scores().efa > 0.88
    assert frameless.scores().live3 > frames_off.scores().live3 - 0.1


@pytest.mark.parametrize("black_frames", [False, True])
def test_features_are_detected_in_events_when_no_frame_shows_any(pan, black_frames):
    black = [Frame(0 * frame.image, frame.t_us) for frame in pan.frames]
    run = Run(dataclasses.replace(pan, frames=black if black_frames else []), max_tracks=16).to(
        900_000
    )
    before = run.engine.report()
    tracks = run.to(1_500_000).engine.report()
    before = before[before["state"] == State.TRACKING]
    tracks = tracks[tracks["state"] == State.TRACKING]
    _, earlier, later = np.intersect1d(before["id"], tracks["id"], return_indices=True)
    true_xy = pan.scene.truth(positions(before[earlier]), 1800).xy[:, 1200]
    errors_px = np.hypot(*(true_xy - positions(tracks[later])).T)
    assert len(errors_px) >= 8
    assert np.median(errors_px) < 1


def test_frameless_tracks_do_not_depend_on_packets(pan):
    whole, cut = (Run(pan, frames="none", max_tracks=8) for _ in range(2))
    for t_us in range(0, 800_001, 625):
        cut.to(t_us)
    assert whole.to(800_000).rows.tolist() == cut.rows.tolist() != []
