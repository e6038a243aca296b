import cv2
import numpy as np
import pytest

from gostop_ros.simulation.render import render_all
from gostop_ros.simulation.solid.layouts import LAYOUTS
from gostop_ros.simulation.solid.scene import SolidScene

SIZE = (160, 120)
GREY_SEED = 2
COLOUR_SEED = 3


def grey_at(scene, step):
    return np.clip(255 * np.sqrt(scene.light(step)), 0, 255).astype(np.uint8)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.slow
def test_the_true_tracks_are_the_optical_flow_of_the_rendering(layout):
    scene = SolidScene(layout, GREY_SEED, 1.0, SIZE)
    errors_px = []
    for start in range(0, scene.steps - 200, 100):
        before = grey_at(scene, start)
        corners = cv2.goodFeaturesToTrack(before, 60, 0.02, 5).reshape(-1, 2)
        truth = scene.truth(corners.astype(float), start)
        moves_px = np.linalg.norm(truth.xy - truth.xy[:, :1], axis=2)
        step = int(np.argmax(moves_px.max(axis=0) > 3))
        moved = truth.in_view[:, step] & truth.visible[:, step] & (moves_px[:, step] > 1)
        if moved.any():
            after = grey_at(scene, start + step)
            found, _, _ = cv2.calcOpticalFlowPyrLK(
                before, after, truth.xy[moved, 0], None, winSize=(7, 7), maxLevel=1
            )
            errors_px.extend(np.linalg.norm(found - truth.xy[moved, step], axis=1))
    assert len(errors_px) > 15
    assert np.quantile(errors_px, 0.25) < 0.3  # on an outline, the flow mixes two surfaces


@pytest.mark.slow
def test_a_colour_sensor_has_a_bayer_filter_with_red_at_the_origin():
    scene = SolidScene(next(iter(LAYOUTS)), COLOUR_SEED, 0.06, SIZE)
    light = scene.light(0)
    red, green, other_green, blue = (light[y::2, x::2] for y, x in np.ndindex(2, 2))
    assert green.mean() == pytest.approx(other_green.mean(), rel=0.02)
    _, (frame, *_) = render_all(scene)
    frame_blue, _, frame_red = cv2.split(frame.image[::2, ::2].astype(np.float32))
    redness = [cv2.blur(image, (5, 5)).ravel() for image in (red - blue, frame_red - frame_blue)]
    assert redness[0].std() > 0.01
    assert np.corrcoef(redness)[0, 1] > 0.8


@pytest.mark.slow
def test_a_seed_fixes_the_whole_stream():
    def stream(seed):
        events, frames = render_all(SolidScene("solid", seed, 0.2, SIZE))
        return events.tolist(), [frame.image.tobytes() for frame in frames]

    first = stream(5)
    assert all(first)
    assert stream(5) == first != stream(6)
