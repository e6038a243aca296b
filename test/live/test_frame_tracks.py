import numpy as np
from support.clips import Run

from gostop_ros.live.frame_tracks import FrameSampler
from gostop_ros.simulation.motion import STEP_US


def samples(clip, frame_times_us):
    run = Run.seeded(clip).to(100_000)
    sampler = FrameSampler(run.engine)
    found = []
    for t_us in range(105_000, 790_000, 5000):
        arrived_us = [frame_us for frame_us in frame_times_us if frame_us < t_us - 30_000]
        found += sampler.sample(run.to(t_us).engine.report(), arrived_us[-8:])
    return found


def test_each_late_frame_gets_the_true_positions_of_its_own_time(clip):
    times_us = list(range(122_500, 750_000, 40_000))
    found = samples(clip, times_us)
    assert [sample.t_us for sample in found] == times_us
    for sample in found:
        step = (sample.t_us - clip.truth.start_us) // STEP_US
        assert len(sample.ids) >= 5
        assert np.median(np.linalg.norm(sample.xy - clip.truth.xy[sample.ids, step], axis=1)) < 1


def test_without_frames_the_times_are_even(clip):
    assert set(np.diff([sample.t_us for sample in samples(clip, [])])) == {40_000}
