import dataclasses

import numpy as np
import pytest
import torch
import yaml
from support.clips import Run
from support.commands import PROJECT

from gostop_ros.benchmarks.gpu import compare
from gostop_ros.core.errors import GostopError
from gostop_ros.inference.device import DeviceBackEnd
from gostop_ros.inference.onnx_runtime import OnnxRuntime
from gostop_ros.inference.runner import BackEndError
from gostop_ros.live import presets
from gostop_ros.networks.weights import installed_path
from gostop_ros.settings import TrackingSettings
from gostop_ros.tracking import components
from gostop_ros.tracking.budget import Budget, StepCost
from gostop_ros.tracking.tracks import TRACK, State
from gostop_ros.tracking.windows import new_windows


def test_the_most_urgent_tracks_are_served_first():
    windows, tracks = new_windows(), np.zeros(4, TRACK)
    windows["supported"][:4], tracks["chosen"][3] = (10, 300, 150, 100), True
    served, waiting = Budget(StepCost(1000, 4000)).split(np.arange(4), windows, tracks, 1000)
    assert (served.tolist(), waiting.tolist()) == ([1, 3], [2, 0])


def test_a_slow_tracker_keeps_to_its_budget_and_deferred_tracks_coast(clip):
    run = Run.seeded(clip, budget=(budget := Budget(StepCost(0, 2500))))
    coasted = set()
    for t_us in range(100_000, 790_000, 5000):
        tracks = run.to(t_us).engine.report()
        coasted |= set(tracks["id"][tracks["state"] == State.COASTING].tolist())
    assert 250_000 < run.engine.counters.stops * 2500 <= 0.5 * run.now_us + 2 * 20_000
    assert budget.deferred > 0
    assert len(coasted) >= 5
    assert len(set(run.rows["id"][run.rows["t_us"] > 500_000])) >= 5  # and none is starved


@pytest.fixture
def machine(monkeypatch):
    """Which GPU back ends work, with ONNX Runtime standing in, and what a step costs."""

    def set_up(devices=(), cost=StepCost(0, 100), gpu_cost=StepCost(0, 100), failure=BackEndError):  # noqa: B008 - frozen
        opened = []

        def open_back_end(device):
            if device not in ("cpu", *devices):
                raise failure("there is none")
            opened.append(device)
            return OnnxRuntime()

        def step_cost(gate, tracker):
            is_on_gpu = opened[0] != "cpu"
            opened.clear()
            return gpu_cost if is_on_gpu else cost

        monkeypatch.setattr(components, "open_back_end", open_back_end)
        monkeypatch.setattr(presets, "measure_step_cost", step_cost)

    return set_up


def test_auto_is_the_cpu_preset_even_with_a_gpu_and_the_official_weights(machine):
    installed_path("blinktrack").parent.mkdir(parents=True)
    installed_path("blinktrack").touch()
    machine(["tensorrt", "cuda"])
    on_cpu = presets.set_up_live({"preset": "cpu"}).settings
    assert presets.set_up_live({}).settings == dataclasses.replace(on_cpu, preset="auto")


@pytest.mark.parametrize(
    ("state", "device"),
    [
        ({"devices": ["cuda"]}, "cuda"),
        ({"devices": ["tensorrt"], "gpu_cost": StepCost(0, 1000)}, "cpu"),
        ({"devices": ["tensorrt"], "gpu_cost": StepCost(0, 300_000)}, "cpu"),
        ({"failure": TypeError}, "cpu"),
    ],
)
def test_auto_runs_a_named_network_on_a_gpu_only_if_it_works_and_is_quick(
    machine, caplog, state, device
):
    machine(**state)
    settings = presets.set_up_live({"tracker": "blinktrack-compact"}).settings
    assert (settings.device, settings.max_tracks) == (device, 32)
    assert "there is none" in caplog.text


@pytest.mark.parametrize("given", [{"preset": "gpu"}, {"device": "tensorrt"}, {"device": "cuda"}])
def test_a_gpu_that_was_asked_for_is_not_passed_over(machine, given):
    machine()
    with pytest.raises(GostopError, match="cannot be used: there is none"):
        presets.set_up_live(given)


def test_device_auto_tries_each_back_end_in_turn(machine, caplog):
    machine(["cuda"])
    components.make_components(TrackingSettings(tracker="blinktrack-compact"))
    assert [line.partition(":")[0] for line in caplog.messages] == [
        "device cuda",
        "device tensorrt cannot be used",
    ]


def test_the_gpu_preset_takes_the_official_weights_once_they_are_installed():
    installed_path("blinktrack").parent.mkdir(parents=True)
    installed_path("blinktrack").touch()
    settings = presets.with_preset({"preset": "gpu"})
    assert settings.tracker == "blinktrack"
    (section,) = yaml.safe_load((PROJECT / "config/gpu.yaml").read_text()).values()
    assert section["ros__parameters"].items() <= dataclasses.asdict(settings).items()


def test_max_tracks_is_sized_to_the_tracker_unless_given(machine):
    machine(cost=StepCost(0, 1000))
    assert presets.set_up_live({}).settings.max_tracks == 4
    assert presets.set_up_live({"max_tracks": 9}).settings.max_tracks == 9
    machine(cost=StepCost(0, 300_000))
    with pytest.raises(GostopError, match="takes 300 ms a step"):
        presets.set_up_live({})


@pytest.mark.slow
def test_the_bench_checks_a_back_end_against_the_cpu():
    results = list(
        compare([OnnxRuntime(), DeviceBackEnd(torch.device("cpu"))], ["blinktrack-compact"])
    )
    assert [result.network for result in results] == ["policy"] * 2 + ["blinktrack-compact"] * 2
    assert all(result.agrees and result.batch_ms > 0 for result in results)
