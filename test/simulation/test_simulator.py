import cv2
import numpy as np
import pytest
from support.clips import Clip

from gostop_ros.simulation.scenes import Scene
from gostop_ros.simulation.sensor import Sensor, SensorModel


def test_a_pixel_fires_once_for_each_threshold_of_log_brightness():
    model = SensorModel(
        on_contrast=0.2,
        off_contrast=0.4,
        mismatch=0,
        dark_level=0,
        noise_hz=0,
        hot_pixel_share=0,
        refractory_us=1,
    )
    log_light = np.concatenate([np.linspace(-2, 0, 200), np.linspace(0, -2, 200)])
    lights = [np.full((20, 20), np.exp(value), np.float32) for value in log_light]
    sensor = Sensor(model, lights[0], np.random.default_rng(0))
    events = np.concatenate(
        [sensor.events(light, 1000 * i) for i, light in enumerate(lights[1:], 1)]
    )
    assert (np.diff(events["t_us"]) >= 0).all()
    assert np.bincount(events["on"]) / 400 == pytest.approx([2 / 0.4, 2 / 0.2], abs=1)


def test_true_tracks_agree_with_optical_flow_on_the_rendering():
    clip = Clip.of("workcell", 2, 0.3)
    first = clip.truth.start_us // 500
    images = [(255 * clip.scene.light(step)).astype(np.uint8) for step in range(first, 600, 20)]
    xy = clip.truth.xy[:, 0].copy()
    for before, after in zip(images, images[1:], strict=False):  # noqa: RUF007
        xy, _, _ = cv2.calcOpticalFlowPyrLK(before, after, xy, None, winSize=(9, 9), maxLevel=1)
    true_xy = clip.truth.xy[:, 20 * (len(images) - 1)]
    assert np.median(np.hypot(*(true_xy - clip.truth.xy[:, 0]).T)) > 3
    assert np.median(np.hypot(*(xy - true_xy).T)) < 0.4


def test_a_seed_fixes_the_scene():
    first, again, other = (Scene("random", seed, 0.1).light(100) for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()
