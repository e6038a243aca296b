import dataclasses
import json
import shutil

import cv2
import numpy as np
import pytest
import torch
from support.clips import Run
from support.commands import PROJECT, gostop, refusal

from gostop_ros.core.errors import GostopError
from gostop_ros.inference.onnx_runtime import Session
from gostop_ros.settings import TrackingSettings
from gostop_ros.tracking.gates.policy import PolicyFile, shipped_policy
from gostop_ros.training.policy.ablations import VARIANTS
from gostop_ros.training.policy.config import PolicyConfig, read_config
from gostop_ros.training.policy.environment import ASKED, GoStopEnv
from gostop_ros.training.policy.episodes import episodes_for, make_episode
from gostop_ros.training.policy.ppo import make_ppo
from gostop_ros.training.policy.train import Checkpoint, export_policy, train_policy

SMALL = PolicyConfig(
    stop_cost=1.5,
    rollouts=12,
    scenes=8,
    validation_scenes=6,
    scenes_per_rollout=8,
    tracks_per_scene=8,
    ticks=200,
    batch_size=256,
    rollouts_per_validation=6,
)
ALIGN = TrackingSettings(tracker="align")  # the quickest to train for
PAPER = dataclasses.replace(read_config("paper", {}), ticks=38, tracks_per_scene=2)


@pytest.fixture(scope="module")
def episodes():
    return list(episodes_for(SMALL, None, None))


def make_env(episodes, config, **settings):
    return GoStopEnv(episodes, 3, config, TrackingSettings(**settings))


def run_episode(env, action):
    observations, _ = env.reset(seed=0)
    steps = []
    for tick in range(env.config.ticks):
        assert observations in env.observation_space
        asked = observations[:, ASKED] == 1
        observations, rewards, ended, _, info = env.step(np.full(env.num_envs, action(tick)))
        steps.append(info | {"asked": asked, "reward": rewards})
    assert ended.all()
    return {key: np.array([step[key] for step in steps]) for key in steps[0]}


@pytest.mark.slow
def test_always_stopping_is_more_accurate_than_never_stopping(episodes):
    config = dataclasses.replace(SMALL, referee=False)  # which would stop tracks by itself
    go = run_episode(make_env(episodes, config, tracker="align"), lambda _: 0)
    stop = run_episode(make_env(episodes, config, tracker="align"), lambda _: 1)
    assert (stop["stopped"] & stop["scored"] == stop["asked"])[:-1].all()
    assert (stop["reward"] <= 0).all()
    assert stop["error_px"].clip(max=4).mean() < 0.75 * go["error_px"].clip(max=4).mean()


@pytest.mark.slow
def test_the_paper_preset_has_the_papers_settings_and_reward(episodes):
    config = read_config("paper", {})
    environments = config.scenes_per_rollout * config.tracks_per_scene
    assert (config.stop_cost, config.tick_ms, config.ticks, config.discount) == (0.2, 5, 95, 0.9)
    assert (environments, config.first_learning_rate, config.last_learning_rate) == (16, 1e-4, 1e-5)
    assert 0 <= config.rollouts * config.ticks * environments - 5e6 < config.ticks * environments
    assert (config.state_name("blinktrack"), config.state_name("deep-ev")) == (
        "time_surface_62",
        "time_surface_31",
    )

    steps = run_episode(make_env(episodes, PAPER), lambda tick: tick % 3 == 2)
    kept = steps["scored"].all(axis=0) & np.isfinite(steps["error_px"]).all(axis=0)
    rewards = steps["reward"][:, kept]
    errors_px = steps["error_px"][:, kept]
    assert steps["asked"][:, kept].all()
    assert kept.any()
    assert rewards[5::3] == pytest.approx(2 * 3 * np.maximum(-1, 0.6 - errors_px[5::3] / 31) - 0.2)
    assert (rewards[0::3] == 0).all()
    assert rewards[-1] == pytest.approx(2 * 2 * (0.6 - errors_px[-1] / 31) - 0.2)  # a forced stop


@pytest.mark.parametrize("config", [SMALL, PAPER], ids=["pooled", "whole"])
@pytest.mark.slow
def test_the_policy_cannot_depend_on_the_privileged_inputs(episodes, config):
    env = make_env(episodes, config)
    policy = make_ppo(env, "cpu").policy
    observations = torch.randn(8, *env.single_observation_space.shape)
    changed = observations.clone()
    changed[:, env.state.size :] += 1
    odds = [policy.get_distribution(o).distribution.logits for o in (observations, changed)]
    assert torch.equal(*odds)
    assert not torch.equal(policy.predict_values(observations), policy.predict_values(changed))


@pytest.mark.parametrize(
    "config",
    [SMALL, PAPER, dataclasses.replace(SMALL, sees="length")],
    ids=["pooled", "whole", "part"],
)
@pytest.mark.slow
def test_the_exported_policy_is_the_trained_one_and_tracks(episodes, config, tmp_path, clip):
    env = make_env(episodes, config)
    learner = make_ppo(env, "cpu")
    observations = torch.randn(8, *env.single_observation_space.shape)
    path = tmp_path / "policy.onnx"
    path.write_bytes(export_policy(learner, env, "deep-ev"))
    parts = np.split(
        observations.numpy().copy(), np.cumsum([np.prod(s) for s in env.state.inputs.values()]), 1
    )
    feeds = {
        name: part.reshape(8, *shape)
        for (name, shape), part in zip(env.state.inputs.items(), parts, strict=False)
    }
    observations[:, env.masked_inputs] = 0
    go, stop = learner.policy.get_distribution(observations).distribution.logits.detach().numpy().T
    (exported,) = Session("policy", path.read_bytes()).run(feeds).values()
    imported = PolicyFile(path).network.torch_module()(*map(torch.tensor, feeds.values()))
    assert exported[:, 0] == pytest.approx(stop - go, abs=1e-6)
    assert exported == pytest.approx(imported.detach().numpy(), abs=1e-6)
    engine = Run.seeded(clip, policy=str(path)).to(200_000).engine
    assert engine.counters.decisions > 100
    assert "trained for deep-ev and not patchnet" in engine.gate_description


@pytest.mark.slow
def test_the_return_rises_and_a_killed_run_resumes_to_the_same_policy(episodes, tmp_path, clip):
    results = []
    train_policy(tmp_path / "whole.onnx", ALIGN, SMALL, episodes, results.append)
    assert max(r.episode_return for r in results[1:]) > 0.9 * results[0].episode_return
    run = Run.seeded(clip, tracker="align", policy=str(tmp_path / "whole.onnx"))
    assert run.finished().scores().efa > 0.9

    def kill(result):
        if result.rollout == SMALL.rollouts:
            raise KeyboardInterrupt

    output = tmp_path / "interrupted.onnx"
    resumed = []
    with pytest.raises(KeyboardInterrupt):
        train_policy(output, ALIGN, SMALL, episodes, kill, Checkpoint(output, {"seed": 0}))
    assert PolicyFile(output).tracker == "align"
    with pytest.raises(GostopError, match="another seed"):
        Checkpoint(output, {"seed": 1})
    train_policy(output, ALIGN, SMALL, episodes, resumed.append, Checkpoint(output, {"seed": 0}))
    assert resumed == results[1:]
    assert output.read_bytes() == (tmp_path / "whole.onnx").read_bytes()


@pytest.mark.slow
def test_the_command_trains_on_recordings_and_logs_to_tensorboard(recording, tmp_path):
    data = tmp_path / "data"
    data.mkdir()
    for path in (recording, recording.with_suffix(".gt.txt")):
        shutil.copy(path, data)
    preset = tmp_path / "mine.yaml"
    preset.write_text("Ticks: 300\nscenes_per_rollout: 2\nfirst_learning_rate: 1e-3\n")
    output = tmp_path / "policy.onnx"
    result = gostop(
        "train", "policy", "--preset", preset, "--data", data, "--rollouts", 2, "--output", output
    )
    error_px = float(result.stdout.split("error ")[-1].split()[0])
    assert "rollout 2/2" in result.stdout
    assert error_px < 3.5  # the truth is where the events are
    assert json.loads(Session("policy", output.read_bytes()).metadata["plan"])["ticks"] == 300
    assert any(path.stat().st_size > 200 for path in tmp_path.glob("policy.onnx.logs/events.out*"))


@pytest.mark.slow
def test_the_simulator_shows_a_users_photographs(tmp_path):
    stripes = np.tile(np.repeat([40, 220], 12), (240, 10)).astype(np.uint8)
    photo = tmp_path / "Stripes.JPG"
    cv2.imwrite(str(photo), stripes)
    images = [make_episode(seed, 0.01, [photo]).frame.image.astype(float) for seed in range(24)]
    striped = [image.mean(axis=0).std() > 0.7 * image.std() for image in images]
    assert 0 < sum(striped) < len(striped)
    photo.write_text("not a picture")
    with pytest.raises(GostopError, match=r"Stripes\.JPG"):
        list(episodes_for(SMALL, None, tmp_path))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("tiks: 3", "'tiks'"),
        ("ticks: many", "ticks must be"),
        ("[" * 5000, "not YAML"),
        ("state: whole", "events, length"),
    ],
    ids=["key", "value", "nesting", "state"],
)
@pytest.mark.slow
def test_a_bad_preset_is_refused(tmp_path, text, cause):
    preset = tmp_path / "mine.yaml"
    preset.write_text(text)
    assert cause in refusal("train", "policy", "--preset", preset, "--output", tmp_path / "p.onnx")


@pytest.mark.parametrize(
    ("preset", "tracker"), [("align", "align"), ("compact", "blinktrack-compact")]
)
def test_each_shipped_policy_was_trained_by_its_preset(preset, tracker):
    metadata = Session("policy", shipped_policy(tracker).read_bytes()).metadata
    config = read_config(str(PROJECT / f"config/training/{preset}.yaml"), {})
    assert (metadata["tracker"], json.loads(metadata["plan"])) == (tracker, vars(config))


@pytest.mark.slow
def test_the_ablations_run_every_variant_and_resume(tmp_path):
    preset = tmp_path / "tiny.yaml"
    preset.write_text(
        "reward: paper\ntick_ms: 5\nticks: 20\nrollouts: 1\nscenes: 2\nvalidation_scenes: 1\n"
        "scenes_per_rollout: 1\ntracks_per_scene: 4\n"
    )
    command = (
        "train",
        "ablations",
        "--tracker",
        "align",
        "--preset",
        preset,
        "--seeds",
        2,
        "--jobs",
        1,
    )
    first, again = (gostop(*command, "--output", tmp_path / "out") for _ in range(2))
    assert first.stdout == again.stdout
    assert all(variant in first.stdout for variant in VARIANTS)
    assert len((tmp_path / "out/ablations.csv").read_text().splitlines()) == 1 + 2 * len(VARIANTS)
