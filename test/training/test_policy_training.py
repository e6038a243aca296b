import numpy as np
import pytest
import torch
from support.clips import Run

from gostop_ros.inference.onnx_runtime import Session
from gostop_ros.networks.policy import export_actor
from gostop_ros.settings import TrackingSettings
from gostop_ros.tracking.gates.policy import STATE_SIZE
from gostop_ros.training.environment import ASKED, OBSERVATION_SIZE, GoStopEnv
from gostop_ros.training.episodes import make_episodes
from gostop_ros.training.policy import Plan, train_policy
from gostop_ros.training.ppo import make_ppo


@pytest.fixture(scope="module")
def env():
    return GoStopEnv(
        list(make_episodes(0, 3, 0.21, least_tracks=4)), scenes=3, tracks_per_scene=4, ticks=200
    )


def play(env, action):
    observations, _ = env.reset(seed=0)
    total, stops = 0, 0
    for _ in range(env.ticks):
        assert observations in env.observation_space
        asked = observations[:, ASKED] == 1
        observations, rewards, ended, _, info = env.step(np.full(env.num_envs, action))
        assert (info["stopped"] == asked * action).all()
        total, stops = total + info["error_px"].sum(), stops + info["stopped"].sum()
        assert (rewards <= 0).all()
    assert ended.all()
    return total, stops


def test_stopping_buys_accuracy(env):
    (go_error_px, _), (stop_error_px, stops) = play(env, 0), play(env, 1)
    assert stops > 0
    assert stop_error_px < go_error_px / 2


def test_only_the_critic_sees_the_privileged_inputs(env):
    policy, observations = make_ppo(env, seed=0).policy, torch.randn(8, OBSERVATION_SIZE)
    changed = observations.clone()
    changed[:, STATE_SIZE:] += 1
    odds = [policy.get_distribution(o).distribution.logits for o in (observations, changed)]
    assert torch.equal(*odds)
    assert not torch.equal(policy.predict_values(observations), policy.predict_values(changed))


def test_the_exported_policy_is_the_trained_one(env, tmp_path):
    policy, observations = make_ppo(env, seed=0).policy, torch.randn(8, OBSERVATION_SIZE)
    (path := tmp_path / "policy.onnx").write_bytes(
        export_actor(policy.mlp_extractor.actor, policy.action_net)
    )
    go, stop = policy.get_distribution(observations).distribution.logits.detach().numpy().T
    (exported,) = (
        Session("policy", path.read_bytes())
        .run({"state": observations[:, :STATE_SIZE].numpy()})
        .values()
    )
    assert exported[:, 0] == pytest.approx(stop - go, abs=1e-6)


def test_a_short_training_lowers_the_cost_and_gives_a_usable_policy(tmp_path, clip):
    plan = Plan(
        rollouts=12,
        scenes=8,
        validation_scenes=6,
        scenes_per_rollout=8,
        tracks_per_scene=8,
        ticks=200,
        rollouts_per_validation=6,
    )
    results = []
    train_policy(tmp_path / "policy.onnx", TrackingSettings(), plan, 0, results.append)
    assert min(result.cost_px for result in results[1:]) < 0.9 * results[0].cost_px
    assert Run.seeded(clip, policy=str(tmp_path / "policy.onnx")).finished().scores().efa > 0.9
