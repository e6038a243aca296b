import pytest
from support.clips import Run
from support.commands import gostop, refusal

from gostop_ros.training.patchnet import train
from gostop_ros.training.patchnet.config import PatchNetConfig


@pytest.mark.slow
def test_the_command_resumes_a_stopped_run_and_gives_usable_weights(tmp_path, monkeypatch, clip):
    def interrupt(update, terms):
        raise KeyboardInterrupt

    output = tmp_path / "own.safetensors"
    monkeypatch.setattr(train, "_UPDATES_PER_CHECKPOINT", 3)
    with pytest.raises(KeyboardInterrupt):
        train.train_patchnet(
            output, PatchNetConfig(updates=6, batch=16, replay_windows=500), interrupt
        )
    interrupted = output.read_bytes()

    command = ("train", "patchnet", "--output", output, "--batch", 16, "--replay-windows", 500)
    assert "other settings" in refusal(*command, "--updates", 7)
    result = gostop(*command, "--updates", 6)
    assert "resuming at update 3" in result.stderr
    assert "update 6/6" in result.stdout
    assert output.read_bytes() != interrupted
    written = {path.name for path in tmp_path.glob("own.*")}
    assert written == {"own.safetensors", "own.onnx", "own.frame.onnx"}
    assert (
        Run.seeded(clip, tracker="patchnet", weights=str(output)).to(200_000).engine.counters.stops
        > 0
    )
