import numpy as np
import pytest

from gostop_ros.core.records import Frame
from gostop_ros.live.silence import StillSceneDetector


def after_frames(*images):
    detector = StillSceneDetector()
    detector.note_events(0)
    for index, image in enumerate(images, 1):
        detector.note_frame(Frame(np.clip(image, 0, 255).astype(np.uint8), index * 40_000, 5000))
    return detector


@pytest.mark.parametrize("exposure", [0.5, 1, 2.5])
def test_noise_and_a_change_of_exposure_are_no_motion(clip, exposure):
    image, rng = clip.frames[0].image, np.random.default_rng(0)
    noisy = (image * gain + rng.normal(0, 3, image.shape) for gain in (1, exposure))
    assert after_frames(*noisy).still_until_us() == 80_000


def test_a_small_move_of_a_part_of_the_scene_stops_the_time_until_events_come(clip):
    moved = (image := clip.frames[0].image).copy()
    moved[100:160, 100:160] = image[100:160, 103:163]
    detector = after_frames(image, moved)
    assert detector.still_until_us() is None
    detector.note_frame(Frame(image, 120_000, 5000))
    assert detector.still_until_us() is None
    detector.note_events(125_000)
    assert detector.still_until_us() == 125_000


def test_frames_from_before_a_bag_looped_are_forgotten(clip):
    detector = after_frames(image := clip.frames[0].image)
    detector.note_events(-1_000_000)
    for t_us in (-940_000, -900_000):
        detector.note_frame(Frame(image[::-1], t_us, 5000))
    assert detector.still_until_us() == -900_000


def test_one_frame_alone_is_no_evidence_of_stillness(clip):
    assert after_frames(clip.frames[0].image).still_until_us() == 0
