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

    def set_up(devices=(), cost=StepCost(100, 100)):  # noqa: B008 - frozen
        def open_back_end(device):
            if device not in ("cpu", *devices):
                raise BackEndError("there is none")
            return OnnxRuntime()

        monkeypatch.setattr(components, "open_back_end", open_back_end)
        monkeypatch.setattr(presets, "measure_step_cost", lambda gate, tracker: cost)

    return set_up


def test_auto_takes_the_gpu_preset_where_it_works_and_says_why_not(machine, caplog):
    machine(["tensorrt"])
    settings = presets.set_up_live({}).settings
    assert (settings.tracker, settings.device, settings.tick_ms) == (
        "blinktrack-compact",
        "tensorrt",
        0.4,
    )
    machine()
    settings = presets.set_up_live({}).settings
    assert (settings.tracker, settings.device, settings.tick_ms) == ("patchnet", "cpu", 1)
    reason = "preset auto takes cpu, because device tensorrt cannot be used: there is none"
    assert reason in caplog.messages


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
    values = presets.preset_values("gpu", {})
    assert values.pop("tracker") == "blinktrack"
    (section,) = yaml.safe_load((PROJECT / "config/gpu.yaml").read_text()).values()
    assert section["ros__parameters"].items() >= values.items()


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
