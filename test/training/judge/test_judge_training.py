import numpy as np
import pytest
import torch
from support.clips import Run
from support.commands import gostop, refusal

from gostop_ros.core.errors import GostopError
from gostop_ros.tracking.validation import evidence, judge
from gostop_ros.training.judge.collect import HEARING
from gostop_ros.training.judge.config import JudgeConfig
from gostop_ros.training.judge.train import JudgeNet, fit, score, write_judge


def test_the_kernel_gives_the_torch_networks_outputs(tmp_path):
    torch.manual_seed(0)
    network = JudgeNet()
    write_judge(network, tmp_path / "own.safetensors", "patchnet")
    (weights,) = judge.read_judge(tmp_path / "own.safetensors", "patchnet").weights
    entries = torch.randn(50, 1, evidence.ENTRIES)
    heard = np.zeros(evidence.ENTRIES + judge.STATE, np.float32)
    outputs = []
    for hearing in entries[:, 0].numpy():
        heard[: evidence.ENTRIES] = hearing
        outputs.append(judge.run_judge(weights, heard))
    assert np.array(outputs) == pytest.approx(network(entries)[:, 0].detach().numpy(), abs=1e-4)


def test_a_file_that_is_not_this_trackers_judge_is_refused(tmp_path):
    write_judge(JudgeNet(), tmp_path / "other.safetensors", "another")
    with pytest.raises(GostopError, match="not a judge for patchnet"):
        judge.read_judge(tmp_path / "other.safetensors", "patchnet")
    (tmp_path / "cut.safetensors").write_bytes((tmp_path / "other.safetensors").read_bytes()[:900])
    with pytest.raises(GostopError, match="is not a judge: make one"):
        judge.read_judge(tmp_path / "cut.safetensors", "patchnet")


@pytest.mark.slow
def test_it_learns_to_remember_a_slip_that_no_later_stop_shows():
    rng = np.random.default_rng(0)
    tracks = np.zeros((120, 30), HEARING)
    tracks["seconds"] = 0.015
    tracks["visible"] = 1
    tracks["error_px"] = 0.3
    for track in tracks[::2]:
        slip = rng.integers(len(track))
        track["evidence"][slip, 0] = 3
        track["error_px"][slip:] = 8
    network = fit(list(tracks[:100]), JudgeConfig(updates=120))
    scores = score(network, list(tracks[100:]))
    assert scores.wrong < 0.01
    assert scores.usable > 0.95 * np.mean(tracks[100:]["error_px"] < 1)


@pytest.mark.slow
def test_the_command_gives_a_usable_judge(tmp_path, clip):
    output = tmp_path / "own.safetensors"
    result = gostop("train", "judge", "--output", output, "--scenes", 1, "--updates", 3)
    assert "validation" in result.stdout
    run = Run.seeded(clip, tracker="patchnet", judge=str(output)).to(200_000)
    assert run.engine.counters.stops > 0


@pytest.mark.slow
def test_no_output_replaces_the_judge_in_use(tmp_path, recording):
    path = tmp_path / "own.safetensors"
    write_judge(JudgeNet(), path, "patchnet")
    before = path.read_bytes()
    for command in (("track", recording), ("train", "judge")):
        assert path.name in refusal(*command, "--judge", path, "--output", path)
    assert path.read_bytes() == before
