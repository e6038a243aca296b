import numpy as np
from support.clips import Run
from support.tables import ScriptedTable

from gostop_ros.tracking.tracks import State


def test_two_bodies_are_one_group_until_they_part():
    points = np.random.default_rng(0).uniform(450, 550, (10, 2))
    on_second = np.arange(10) % 2

    def path(t_s):
        return points + 50 * t_s + np.outer(on_second, (80, -30)) * max(t_s - 0.5, 0)

    script = ScriptedTable(path).to(0.5)
    assert script.table.groups(script.slots, script.now_us).tolist() == [0] * 10
    script.to(1.5)
    assert script.table.groups(script.slots, script.now_us).tolist() == on_second.tolist()


def test_the_engine_groups_the_tracks_of_one_surface_and_asking_changes_nothing(clip):
    asked = Run.seeded(clip, tracker="align")
    assert len(asked.engine.groups()) == 0
    for t_us in range(100_000, 700_001, 100_000):
        groups = asked.to(t_us).engine.groups()
    tracks = asked.engine.living_tracks()
    assert (tracks["state"] == State.TRACKING).all()
    assert groups.tolist() == [tracks["id"].min()] * len(tracks)
    assert asked.rows.tolist() == Run.seeded(clip, tracker="align").to(700_000).rows.tolist()
