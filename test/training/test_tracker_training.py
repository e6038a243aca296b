import pytest
from support.clips import Run

from gostop_ros.errors import GostopError
from gostop_ros.training.tracker import TrackerPlan, train_tracker


def test_a_stopped_run_resumes_lowers_its_loss_and_gives_usable_weights(tmp_path, clip):
    output, heard = tmp_path / "compact.safetensors", []
    plan = TrackerPlan(
        updates=160, scenes=8, tracks=12, windows=2, scene_s=0.2, updates_per_checkpoint=40
    )

    def interrupt(progress):
        heard.append(progress)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_tracker(output, plan, interrupt, compiled=False)
    with pytest.raises(GostopError, match="other settings"):
        train_tracker(output, TrackerPlan(), print, compiled=False)
    train_tracker(output, plan, heard.append, compiled=False)
    assert [progress.update for progress in heard] == [40, 80, 120, 160]
    assert heard[-1].loss < 0.95 * heard[0].loss
    assert (
        Run.seeded(clip, tracker="blinktrack-compact", weights=str(output))
        .finished()
        .engine.stepper.stops
        > 0
    )
