"""The engine is a pure, causal function of its stream."""

import dataclasses
import gc
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.clips import Run

from gostop_ros.core.records import EventBatch, Frame
from gostop_ros.settings import TrackingSettings
from gostop_ros.tracking.components import make_components

END_US = 500_000
choices = st.fixed_dictionaries(
    {
        "gate": st.sampled_from(["policy", "count:50", "time:7"]),
        "tick_ms": st.sampled_from([0.4, 1.0, 3.0]),
        "max_tracks": st.sampled_from([6, 70]),
    }
)
cut_times_us = st.one_of(
    st.integers(1, END_US), st.integers(1, END_US // 1000).map(lambda ms: 1000 * ms)
)


def started(clip, choice):
    """Detection, and points chosen in a frame and between frames."""
    run = Run(clip, **choice)
    for index, t_us in enumerate((clip.truth.start_us, 140_000)):
        run.engine.add_point(*clip.true_xy(t_us)[index].tolist(), t_us)
    return run


def outcome(run):
    return run.rows.tolist(), run.engine.report().tolist(), run.engine.counters.decisions


@settings(max_examples=30)
@given(choices, st.sets(cut_times_us, max_size=60), st.integers(0, 60_000))
@pytest.mark.slow
def test_tracks_do_not_depend_on_packet_times_or_frame_latency(clip, choice, cuts_us, latency_us):
    whole = started(clip, choice).to(END_US)
    cut = started(clip, choice)
    for t_us in sorted(cuts_us | {END_US}):
        cut.to(t_us, latency_us)
    assert len(whole.rows) > 100
    assert outcome(cut) == outcome(whole)


@settings(max_examples=15)
@given(choices, st.integers(0, 2**32))
@pytest.mark.slow
def test_tracks_do_not_depend_on_cuts_between_any_two_events(clip, choice, seed):
    whole = started(clip, choice).to(END_US)
    cut = started(clip, choice)
    events = clip.between(0, END_US).events
    for frame in clip.frames:
        cut.engine.add_frame(frame)
    for packet in np.split(
        events, np.sort(np.random.default_rng(seed).integers(len(events), size=500))
    ):
        cut.engine.add_events(EventBatch(packet, 0))
    cut.engine.advance(END_US)
    assert outcome(cut) == outcome(whole)


@settings(max_examples=20)
@given(choices, st.integers(100_000, END_US - 50_000))
@pytest.mark.slow
def test_tracks_do_not_depend_on_anything_later(clip, choice, fork_us):
    events = clip.events.copy()
    later = events["t_us"] >= fork_us
    events["x"][later] = clip.scene.size[0] - 1 - events["x"][later]
    frames = [Frame(255 - f.image, f.t_us) if f.t_us >= fork_us else f for f in clip.frames]
    original = started(clip, choice).to(END_US).rows
    forked = (
        started(dataclasses.replace(clip, events=events, frames=frames), choice).to(END_US).rows
    )

    def until_fork(rows):
        # A track's first row is its seed, which is written once its frame has taken effect.
        is_seed = np.isin(np.arange(len(rows)), np.unique(rows["id"], return_index=True)[1])
        return rows[(rows["t_us"] <= fork_us) & ~is_seed].tolist()

    assert until_fork(forked) == until_fork(original)
    assert forked.tolist() != original.tolist()


@pytest.mark.parametrize("gate", ["policy", "count:1"])
def test_invalid_events_are_counted_and_harm_nothing(clip, gate):
    run = Run(clip, gate=gate).to(200_000)
    rng = np.random.default_rng(0)
    events = np.zeros(600_000, clip.events.dtype)
    events["t_us"] = np.sort(rng.integers(199_000, 300_000, len(events)))
    for field, limits in (("x", (-50, 250)), ("y", (-50, 200)), ("on", (-128, 128))):
        events[field] = rng.integers(*limits, len(events))
    run.engine.add_events(EventBatch(events, 0))
    inside = (events["x"] >= 0) & (events["x"] < 200) & (events["y"] >= 0) & (events["y"] < 150)
    assert run.engine.counters.refused_events == np.sum(~inside | (events["t_us"] < 200_000))
    assert np.isfinite(run.rows["x"] + run.rows["y"]).all()


@pytest.mark.parametrize("until_us", [64_000, 300_000])
def test_an_engine_is_freed_without_the_cycle_collector(clip, until_us):
    components = make_components(TrackingSettings())
    memory = weakref.ref(components.ring_memory)
    gc.disable()
    try:
        Run(clip, components=components).to(until_us)
        del components
        assert memory() is None
    finally:
        gc.enable()
