"""Detected tracks give their slots to corners that have more use for them."""

import dataclasses

import numpy as np
import pytest
from support.clips import Clip, Run

from gostop_ros.core.records import Frame
from gostop_ros.tracking.tracks import State

BLANK_UNTIL_US = 120_000


@pytest.fixture(scope="module")
def half_moving(clip):
    """A still left half. The right half is blank at first, and then textured and moving."""
    still = clip.frames[0].image
    frames = []
    for frame in clip.frames:
        image = still.copy()
        blank = np.median(still)
        image[:, 100:] = frame.image[:, 100:] if frame.t_us > BLANK_UNTIL_US else blank
        frames.append(Frame(image, frame.t_us, frame.exposure_us))
    events = clip.events[(clip.events["x"] >= 100) & (clip.events["t_us"] > BLANK_UNTIL_US)]
    return dataclasses.replace(clip, events=events, frames=frames)


def test_something_that_starts_to_move_gets_its_share_of_the_slots(half_moving):
    run = Run(half_moving, max_tracks=12)
    assert np.sum(run.to(150_000).engine.living_tracks()["x"] < 105) == 12
    tracks = run.to(790_000).engine.living_tracks()
    assert len(tracks) <= 12
    assert np.sum((tracks["x"] > 110) & (tracks["state"] == State.TRACKING)) >= 4
    assert np.sum(tracks["x"] < 90) >= 4


def test_chosen_tracks_keep_their_slots_however_still(half_moving):
    run = Run(half_moving, max_tracks=3)
    xy = half_moving.truth.xy[:, 0]
    ids = [run.engine.add_point(x, y, 2500) for x, y in xy[xy[:, 0] < 80][:3].tolist()]
    assert run.to(790_000).engine.report()["id"].tolist() == ids


def test_a_still_scene_keeps_its_tracks():
    run = Run(Clip.of("still", 1, 0.8), max_tracks=12)
    ids = run.to(150_000).engine.report()["id"].tolist()
    assert run.to(790_000).engine.report()["id"].tolist() == ids != []


@pytest.mark.slow
def test_coasting_tracks_give_way_to_new_corners():
    run = Run(Clip.of("occluder", 1003, 2.0), max_tracks=16)
    longest_us = 0
    for t_us in range(100_000, 2_000_000, 20_000):
        tracks = run.to(t_us).engine.living_tracks()
        coasted_us = t_us - tracks["measured_us"][tracks["state"] == State.COASTING]
        longest_us = max(longest_us, coasted_us.max(initial=0))
    assert 100_000 < longest_us < 390_000
