import multiprocessing

import pytest
from support.clips import Run

from gostop_ros.core.errors import GostopError
from gostop_ros.training.tracker.train import TrackerPlan, train_tracker


def test_a_stopped_run_resumes_lowers_its_loss_and_gives_usable_weights(tmp_path, clip):
    output, heard = tmp_path / "compact.safetensors", []
    plan = TrackerPlan(
        160, 8, tracks=12, workers=2, windows=2, scene_s=0.2, updates_per_checkpoint=40
    )

    def interrupt(progress):
        heard.append(progress)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_tracker(output, plan, interrupt, compiled=False)
    assert not multiprocessing.active_children()
    with pytest.raises(GostopError, match="other settings"):
        train_tracker(output, TrackerPlan(), print, compiled=False)
    train_tracker(output, plan, heard.append, compiled=False)
    assert [progress.update for progress in heard] == [40, 80, 120, 160]
    assert heard[-1].loss < 0.95 * heard[0].loss
    assert (
        Run.seeded(clip, tracker="blinktrack-compact", weights=str(output))
        .finished()
        .engine.counters.stops
        > 0
    )


def test_a_worker_that_dies_ends_the_run_with_one_error_and_a_checkpoint(tmp_path):
    def kill_the_worker(progress):
        (worker,) = multiprocessing.active_children()
        worker.kill()

    plan = TrackerPlan(1000, scenes=1, tracks=2, scene_s=0.2, updates_per_checkpoint=2)
    with pytest.raises(GostopError, match="worker died"):
        train_tracker(tmp_path / "compact.safetensors", plan, kill_the_worker, compiled=False)
    assert (tmp_path / "compact.checkpoint").exists()


def test_workers_share_out_every_scene_and_track_once():
    squads = TrackerPlan(scenes=10, tracks=7, workers=3).squads(0)
    assert [row for squad in squads for row in squad.rows] == list(range(7))
    assert sum(squad.scenes for squad in squads) == 10
    assert len({squad.first_scene_seed // 1000 for squad in squads}) == 3
    with pytest.raises(GostopError, match="8 workers need"):
        TrackerPlan(tracks=7, workers=8)
