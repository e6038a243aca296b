import numpy as np
import pytest
from support.clips import Clip, Run

from gostop_ros.core.errors import GostopError
from gostop_ros.settings import TrackingSettings
from gostop_ros.tracking.components import make_components
from gostop_ros.tracking.gates.policy import PolicyFile, shipped_policy


def test_a_time_gate_stops_on_time(clip):
    rows = Run.seeded(clip, gate="time:7").to(400_000).rows
    assert set(np.diff(rows["t_us"][rows["id"] == 0][2:]).tolist()) == {7000}


def test_a_count_gate_stops_at_the_first_tick_with_enough_events(clip, monkeypatch):
    settings = {"gate": "count:50", "frames": "first", "referee": False}
    components = make_components(TrackingSettings(**settings))
    run = Run.seeded(clip, components=components, **settings).to(100_000)
    step = components.tracker.step
    stopped_counts = []
    all_windows = None

    def recording_step(slots, windows, ring, now_us):
        nonlocal all_windows
        all_windows = windows
        stopped_counts.extend(windows["supported"][slots])
        return step(slots, windows, ring, now_us)

    monkeypatch.setattr(components.tracker, "step", recording_step)
    for t_us in range(101_000, 400_000, 1000):
        run.to(t_us)
        assert all_windows is None or (all_windows["supported"] < 50).all()
    assert len(stopped_counts) > 50
    assert min(stopped_counts) >= 50


def test_the_policys_windows_follow_the_motion():
    def stops_per_track_s(scene):
        run = Run.seeded(Clip.of(scene, 7, 1.0)).finished()
        return run.engine.counters.stops / len(run.clip.truth.xy)

    assert stops_per_track_s("handheld") > 5 * stops_per_track_s("still")


def test_the_policy_is_called_at_most_once_a_tick(clip, monkeypatch):
    components = make_components(TrackingSettings())
    run = Run.seeded(clip, components=components).to(100_000)
    decide = components.gate.decide
    calls = []

    def recording_decide(slots, windows, ring, now_us):
        calls.append((now_us, len(slots)))
        return decide(slots, windows, ring, now_us)

    monkeypatch.setattr(components.gate, "decide", recording_decide)
    run.to(400_000)
    assert len(dict(calls)) == len(calls) <= 300
    assert max(dict(calls).values()) > 1


def test_a_model_with_another_input_is_refused(tmp_path):
    path = tmp_path / "other.onnx"
    path.write_bytes(shipped_policy("align").read_bytes().replace(b"4x4", b"8x8"))
    with pytest.raises(GostopError, match="not a policy"):
        PolicyFile(path)
