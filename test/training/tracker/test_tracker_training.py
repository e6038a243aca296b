import multiprocessing

import pytest
from support.clips import Run

from gostop_ros.core.errors import GostopError
from gostop_ros.training.tracker.config import TrackerConfig
from gostop_ros.training.tracker.train import train_tracker


@pytest.mark.slow
def test_a_stopped_run_resumes_lowers_its_loss_and_gives_usable_weights(tmp_path, clip):
    output = tmp_path / "compact.safetensors"
    reports = []
    config = TrackerConfig(
        updates=160,
        scenes=8,
        tracks=12,
        workers=2,
        windows=2,
        scene_s=0.2,
        updates_per_checkpoint=40,
    )

    def interrupt(progress):
        reports.append(progress)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_tracker(output, config, interrupt, compiled=False)
    assert not multiprocessing.active_children()
    with pytest.raises(GostopError, match="other settings"):
        train_tracker(output, TrackerConfig(), print, compiled=False)
    train_tracker(output, config, reports.append, compiled=False)
    assert [progress.update for progress in reports] == [40, 80, 120, 160]
    assert reports[-1].loss < 0.95 * reports[0].loss
    run = Run.seeded(clip, tracker="blinktrack-compact", weights=str(output)).finished()
    assert run.engine.counters.stops > 0


@pytest.mark.slow
def test_a_worker_that_dies_ends_the_run_with_one_error_and_a_checkpoint(tmp_path):
    def kill_the_worker(progress):
        (worker,) = multiprocessing.active_children()
        worker.kill()

    config = TrackerConfig(updates=1000, scenes=1, tracks=2, scene_s=0.2, updates_per_checkpoint=2)
    with pytest.raises(GostopError, match="worker died"):
        train_tracker(tmp_path / "compact.safetensors", config, kill_the_worker, compiled=False)
    assert (tmp_path / "compact.checkpoint").exists()


def test_the_shards_cover_every_scene_and_track_once():
    shards = TrackerConfig(scenes=10, tracks=7, workers=3).shards(0)
    assert [row for shard in shards for row in shard.rows] == list(range(7))
    assert sum(shard.scenes for shard in shards) == 10
    assert len({shard.first_scene_seed // 1000 for shard in shards}) == 3
    with pytest.raises(GostopError, match="8 workers need"):
        TrackerConfig(tracks=7, workers=8)
