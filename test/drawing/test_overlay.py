import dataclasses

import cv2
import numpy as np
import pytest
from support.clips import Run

from gostop_ros.drawing.overlay import draw_overlay
from gostop_ros.drawing.video import Video
from gostop_ros.objects.tracker import ObjectTracker
from gostop_ros.streams.calibration.intrinsics import read_calibration
from gostop_ros.tracking.tracks import State, positions


def is_green(image):
    blue, green, red = cv2.split(image.astype(int))
    return (green - blue > 100) & (green - red > 100)


def darkened(clip, gain):
    frames = [
        dataclasses.replace(frame, image=(gain * frame.image).astype(np.uint8))
        for frame in clip.frames
    ]
    return dataclasses.replace(clip, frames=frames)


def test_every_one_of_many_tracks_is_marked_and_the_scene_still_shows(clip):
    run = Run(clip, detect=False, max_tracks=100)
    for x, y in np.random.default_rng(0).uniform((20, 20), (180, 110), (100, 2)):
        run.engine.add_point(x, y, clip.truth.start_us)
    tracks = run.to(200_000).engine.living_tracks()
    x, y = np.rint(2 * positions(tracks[tracks["state"] == State.TRACKING])).astype(int).T
    green = is_green(draw_overlay(run.engine, zoom=2))
    assert len(x) > 50
    assert green[y, x].mean() > 0.9
    assert green.mean() < 0.06


@pytest.mark.parametrize("gain", [0.08, 0])
def test_a_dark_frame_is_brightened_and_a_black_one_gives_way_to_events(clip, gain):
    engine = Run(darkened(clip, gain), detect=False).to(300_000).engine
    scene = draw_overlay(engine)[:-20]
    assert np.percentile(scene, 98) > 140
    assert (np.median(scene) < 30) == (gain == 0)


def test_an_object_has_an_outline_and_axes(clip, tmp_path):
    (tmp_path / "calib.txt").write_text("230 230 100 75\n")
    objects = ObjectTracker(read_calibration(tmp_path / "calib.txt", clip.scene.size))
    run = Run(clip, detect=False).to(100_000)
    objects.add(run.engine, "lid", (50, 35, 100, 70), (0.2, 0.14))
    for t_us in range(105_000, 300_000, 5000):
        (report,) = objects.update(run.to(t_us).engine)
    image = draw_overlay(run.engine, 2, objects)

    def colour_at(xy):
        x, y = np.rint(2 * xy + 0.5).astype(int)
        return image[y, x].tolist()

    top_left, top_right, _, bottom_left = report.corners
    on_x_axis = report.corners.mean(axis=0) + 0.2 * (top_right - top_left)
    assert report.state == State.TRACKING
    assert min(colour_at((top_left + bottom_left) / 2)) > 230
    assert colour_at(on_x_axis) == pytest.approx([60, 60, 255], abs=40)


@pytest.mark.parametrize(("name", "codec"), [("a.MP4", b"avc1"), ("a.gif", b"GIF89a")])
def test_a_video_of_an_odd_size_keeps_its_colours(tmp_path, name, codec):
    picture = np.full((65, 97, 3), (200, 90, 20), np.uint8)
    with Video(tmp_path / name) as video:
        for column in range(5):
            picture[:10, 10 * column] = 255
            video.write(picture)
    assert codec in (tmp_path / name).read_bytes()
    _, first = cv2.VideoCapture(str(tmp_path / name)).read()
    assert first[40, 40].tolist() == pytest.approx([200, 90, 20], abs=15)
