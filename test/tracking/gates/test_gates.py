import numpy as np
import pytest
from support.clips import Clip, Run, events_of

from gostop_ros.core.errors import GostopError
from gostop_ros.tracking.event_ring import EventRing
from gostop_ros.tracking.gates.policy import PolicyFile, shipped_policy


def test_a_time_gate_stops_on_time(clip):
    rows = Run.seeded(clip, gate="time:7").to(400_000).rows
    assert set(np.diff(rows["t_us"][rows["id"] == 0][2:]).tolist()) == {7000}


def test_a_count_gate_stops_at_the_first_tick_with_enough_events(clip):
    run = Run.seeded(clip, gate="count:50", frames="first", referee=False).to(100_000)
    stepper, counts = run.engine.stepper, []
    step = stepper.tracker.step
    stepper.tracker.step = lambda slots, windows, *rest: (
        counts.extend(windows["supported"][slots]),
        step(slots, windows, *rest),
    )[1]
    for t_us in range(101_000, 400_000, 1000):
        assert (stepper.windows["supported"][run.to(t_us).engine.slots] < 50).all()
    assert len(counts) > 50
    assert min(counts) >= 50


def test_the_policys_windows_follow_the_motion():
    def stops_per_track_s(scene):
        run = Run.seeded(Clip.of(scene, 7, 1.0)).finished()
        return run.engine.counters.stops / len(run.clip.truth.xy)

    assert stops_per_track_s("handheld") > 5 * stops_per_track_s("still")


def test_the_policy_is_called_at_most_once_a_tick(clip):
    run = Run.seeded(clip).to(100_000)
    gate, calls = run.engine.stepper.gate, []
    decide = gate.decide
    gate.decide = lambda slots, windows, history, now_us: (
        calls.append((now_us, len(slots))),
        decide(slots, windows, history, now_us),
    )[1]
    run.to(400_000)
    assert len(dict(calls)) == len(calls) <= 300
    assert max(dict(calls).values()) > 1


def test_a_model_with_another_input_is_refused(tmp_path):
    (path := tmp_path / "other.onnx").write_bytes(
        shipped_policy("align").read_bytes().replace(b"4x4", b"8x8")
    )
    with pytest.raises(GostopError, match="not a policy"):
        PolicyFile(path)


def test_lone_events_are_unsupported_and_hot_pixels_are_dropped():
    history = EventRing((40, 40))
    hot = [(t_us, 30, 30, 1) for t_us in range(30_000, 60_000, 1000)]
    history.append(events_of((0, 5, 5, 1), (1000, 6, 5, 0), (20_000, 5, 6, 1), *hot))
    kept = history.between(0, 10**6, read=history.head)
    assert kept["supported"][:3].tolist() == [0, 1, 0]
    assert len(kept) == 3 + 4
