"""Other people's recordings, where they are at hand."""

import cv2
import numpy as np
import pytest
from support.commands import outside_data

from gostop_ros.core.records import ROW, joined
from gostop_ros.settings import TrackingSettings
from gostop_ros.streams.inputs import open_recording
from gostop_ros.tracking.offline import Watcher, track_recording
from gostop_ros.tracking.tracks import State, positions


def test_buildings_stand_still_beside_traffic():
    parts = []
    track_recording(
        open_recording(outside_data("traffic.aedat4")), TrackingSettings(), parts.append
    )
    rows = joined(parts, ROW)
    tracks = [positions(rows[rows["id"] == track_id]) for track_id in np.unique(rows["id"])]
    moved_px = np.array([np.hypot(*(xy - xy[0]).T).max() for xy in tracks])
    assert np.sum(moved_px < 0.3) >= 28  # of 32: a few are on the road


@pytest.mark.slow
def test_tracks_on_a_frameless_board_last_through_its_pause():
    snapshots = []

    def take_snapshot(engine):
        tracks = engine.report()
        snapshots.append(
            {t["id"]: (t["x"], t["y"]) for t in tracks[tracks["state"] == State.TRACKING]}
        )

    recording = open_recording(outside_data("bags/board_libcaer_cmp"))
    track_recording(
        recording, TrackingSettings(), lambda _: None, watchers=[Watcher(50_000, take_snapshot)]
    )
    before = snapshots[6]
    after = snapshots[-1]
    start, end = (np.array([at[i] for i in before if i in after]) for at in (before, after))
    homography, _ = cv2.findHomography(start, end)
    errors_px = np.hypot(*(cv2.perspectiveTransform(start[None], homography)[0] - end).T)
    assert len(start) >= 20
    assert np.median(np.hypot(*(end - start).T)) > 10
    assert np.median(errors_px) < 1
