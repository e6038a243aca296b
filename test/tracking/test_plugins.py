"""A user's tracker or gate works wherever a built-in one does."""

import json
import shutil
import sys

import numpy as np
import pytest
from support.clips import Run
from support.commands import PROJECT, gostop, gostop_json

from gostop_ros.core.errors import GostopError
from gostop_ros.settings import TrackingSettings
from gostop_ros.tracking.gates.policy import PolicyFile

TRACKER = "own_tracker:GradientTracker"
GATE = "own_gate:MotionGate"
FAULTY = """
import numpy as np
from own_gate import MotionGate
from own_tracker import GradientTracker

class Short(GradientTracker):
    def step(self, *arguments):
        return super().step(*arguments)[1:]

class NotANumber(GradientTracker):
    def step(self, *arguments):
        estimates = super().step(*arguments)
        estimates["y"] = np.nan
        return estimates

class Needy(GradientTracker):
    def __init__(self, size): ...

class Weighted(GradientTracker):
    def __init__(self, settings):
        super().__init__()
        self.description = settings.weights

class Indices(MotionGate):
    def decide(self, slots, *_):
        return slots

class NoRule(MotionGate):
    rule = None
"""


@pytest.fixture(autouse=True)
def users_folder(tmp_path, monkeypatch):
    for name in ("own_tracker.py", "own_gate.py"):
        shutil.copy(PROJECT / "examples" / name, tmp_path)
    (tmp_path / "faulty.py").write_text(FAULTY)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.parametrize("chosen", [{"tracker": TRACKER}, {"gate": GATE}], ids=str)
def test_each_example_tracks_beside_a_built_in_part(clip, chosen):
    assert Run.seeded(clip, frames="first", **chosen).finished().scores().efa > 0.85


def test_an_entry_point_gives_a_short_name_which_a_running_engine_can_change_to(clip, tmp_path):
    metadata = tmp_path / "mine-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(
        f"[gostop.trackers]\nMine = {TRACKER}\n[gostop.gates]\nmy-gate = {GATE}\n"
    )
    sys.path.append(str(tmp_path))
    engine = Run(clip, tracker="Mine").engine
    engine.configure(TrackingSettings(gate="my-gate"))
    assert engine.gate_description == "my-gate"
    with pytest.raises(GostopError, match="only at the start"):
        engine.configure(TrackingSettings(gate=GATE))


def test_a_constructor_may_take_the_settings(clip, caplog):
    Run(clip, tracker="faulty:Weighted", weights="mine.pt")
    assert "tracker mine.pt" in caplog.text


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"tracker": "absent:Tracker"}, "No module named 'absent'"),
        ({"tracker": "own_tracker:Absent"}, "no attribute 'Absent'"),
        ({"tracker": "own_tracker.py:GradientTracker"}, "without .py"),
        ({"tracker": "own_tracker:best_match"}, "not a class"),
        ({"tracker": GATE}, "no method seed or step or place"),
        ({"tracker": TRACKER, "weights": "mine.pt"}, "cannot be given weights"),
        ({"tracker": "faulty:Needy"}, "argument: 'size'"),
        ({"tracker": "faulty:Short"}, "one ESTIMATE for each slot"),
        ({"tracker": "faulty:NotANumber"}, "a y that is not finite"),
        ({"gate": "faulty:Indices"}, "one bool for each slot"),
        ({"gate": "faulty:NoRule"}, "AskRule"),
        ({"gate": "time:often"}, "gate must be"),
    ],
)
def test_a_mistake_is_named(clip, settings, cause):
    with pytest.raises(GostopError, match=cause):
        Run(clip, **settings)


@pytest.mark.slow
def test_they_work_in_training_in_eval_and_in_the_node(recording, tmp_path):
    data = tmp_path / "data"
    data.mkdir()
    for path in (recording, recording.with_suffix(".gt.txt")):
        shutil.copy(path, data)
    (tmp_path / "tiny.yaml").write_text("ticks: 50\nscenes_per_rollout: 1\ntracks_per_scene: 4\n")
    training = ("--preset", "tiny.yaml", "--data", data, "--rollouts", 1)
    gostop("train", "policy", "--tracker", TRACKER, *training)
    assert PolicyFile(tmp_path / "policy.onnx").tracker == TRACKER

    own = ("--tracker", TRACKER, "--gate", GATE)
    assert gostop_json("eval", data, *own)["efa"] > 0.7
    (method,) = json.loads((tmp_path / "results/results.json").read_text()).values()
    assert method["settings"]["gate"] == GATE

    few = ("--max-tracks", 4, "--device", "cpu")
    gostop("track", recording, *own, *few, "--output", "direct.txt")
    gostop("replay", recording, *own, *few, "--rate", 100, "--output", "node.txt")
    assert np.array_equal(np.loadtxt("node.txt"), np.loadtxt("direct.txt"))
