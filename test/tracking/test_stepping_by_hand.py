"""The engine's methods for training, which take the gate's place."""

import numpy as np
from support.clips import Run

from gostop_ros.settings import TrackingSettings
from gostop_ros.tracking.components import make_components
from gostop_ros.tracking.engine import Engine

SETTINGS = {"gate": "count:50", "frames": "first", "frame_delay_ms": 0}


def test_engines_that_share_a_tracker_and_always_stop_track_as_the_fixed_gate_does(clip):
    settings = TrackingSettings(**SETTINGS)
    components = make_components(settings)
    components.ring_memory = None  # each engine needs its own
    xy = clip.truth.xy[:, 0]
    engines = [Engine(clip.scene.size, settings, components=components) for _ in range(2)]
    engines[0].start_tracks(clip.frames[0], xy)
    engines[1].start_tracks(clip.frames[0], xy, first_slot=len(xy))
    start_us = 0
    for end_us in range(3000, 300_001, 1000):
        for engine in engines:
            asked = engine.run_to_decision(clip.between(start_us, end_us).events, end_us)
            assert set(asked) <= set(range(len(xy)))
            engine.apply_stops(np.ones(len(asked), bool))
        start_us = end_us

    expected = Run.seeded(clip, **SETTINGS).to(300_000).engine.report()
    assert expected["stops"].sum() > 100
    for engine in engines:
        tracks = engine.started_tracks()
        assert tracks["id"].tolist() == expected["id"].tolist()
        for axis in "xy":
            np.testing.assert_allclose(tracks[axis], expected[axis], atol=0.2)
    assert engines[0].started_tracks().tolist() == engines[1].started_tracks().tolist()
