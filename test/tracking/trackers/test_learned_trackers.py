import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.clips import Clip, Run, events_of
from support.commands import gostop

from gostop_ros.streams.track_files import read_table
from gostop_ros.tracking.event_ring import EventRing
from gostop_ros.tracking.time_surfaces import plain_crop, published_crop, time_surfaces
from gostop_ros.tracking.trackers.published import KalmanFilters, measurement_variance
from gostop_ros.tracking.tracks import State, positions

COMPACT = "blinktrack-compact"


@pytest.mark.parametrize(
    ("side", "x", "first", "middle", "last", "twice"),
    [
        (31, 100.0, 85, 100, 115, []),
        (31, 100.4, 86, 100, 115, [96]),
        (62, 100.0, 70, 101, 130, [120]),
        (62, 200.0, 169, 200, 230, []),
    ],
)
def test_the_published_patch_rule(side, x, first, middle, last, twice):
    (columns,) = published_crop(np.array([x]), side, 240)
    assert (columns[0], columns[side // 2], columns[-1]) == (first, middle, last)
    assert columns[1:][np.diff(columns) == 0].tolist() == twice


def test_the_patch_rule_is_torchs_nearest_sampling():
    xs = np.random.default_rng(0).uniform(40, 300, 3000).astype(np.float32).round(1)
    width = 346
    grid_x = (torch.tensor(xs)[:, None] + 0.5 + (torch.arange(62) - 30.5) - width / 2) / (width / 2)
    grid = torch.stack([grid_x, torch.zeros_like(grid_x)], 2)[None]
    sampled = torch.nn.functional.grid_sample(
        torch.arange(346.0)[None, None, None], grid, "nearest", align_corners=True
    )
    assert (published_crop(xs, 62, width) == sampled[0, 0].numpy()).all()


@given(
    st.lists(
        st.tuples(st.integers(0, 1100), st.integers(0, 39), st.integers(0, 39), st.integers(0, 1)),
        max_size=200,
    ),
    st.floats(-5, 45),
    st.sampled_from([plain_crop, lambda centres, side: published_crop(centres, side, 40)]),
)
def test_time_surfaces_follow_their_definition(rows, centre, crop):
    ring = EventRing((40, 40))
    ring.append(events_of(*sorted(rows)))
    starts_us = np.array([0, 300])
    columns = crop(np.array([centre, 20]), 31)
    lines = crop(np.array([20, centre]), 31)
    expected = np.zeros((2, 10, 31, 31), np.float32)
    for t_us, x, y, on, _ in ring.ring[: ring.head].tolist():
        for index, start_us in enumerate(starts_us):
            if start_us <= t_us < 1000:
                channel = 2 * (5 * (t_us - start_us) // (1000 - start_us)) + on
                expected[index, channel][np.ix_(lines[index] == y, columns[index] == x)] = (
                    t_us - start_us
                ) / (1000 - start_us)
    assert (
        time_surfaces(ring.ring, ring.head, starts_us, 1000, columns, lines).dense() == expected
    ).all()


def test_blinktracks_kalman_filter():
    filters = KalmanFilters(3)
    slot = np.array([2])
    filters.start(slot, np.zeros((1, 2)))
    for xy, logits, variance, state in [
        ((1, -2), (-3, 3), 1e-8, (1, -2, 0.0585, -0.1171)),
        ((2.5, -3), (0, 0), 2.6375e-6, (2.5, -3, 3.6990, -2.5421)),
        ((9, 9), (3, -3), 9.4733, (2.7038, -2.7150, 4.1010, -1.7942)),
    ]:
        measured = measurement_variance(np.array([logits]))
        filters.update(slot, np.array([xy]), measured, np.array([0.01]))
        assert measured[0] == pytest.approx(variance, rel=1e-4)
        assert filters.means[2].ravel() == pytest.approx(state, abs=2e-4)


@pytest.mark.parametrize("tracker", ["blinktrack-kf", "deep-ev"])
@pytest.mark.slow
def test_an_authors_checkpoint_tracks_a_recording_to_its_end(
    recording, synthetic_checkpoints, tmp_path, tracker
):
    seeds = tmp_path / "seeds.txt"
    seeds.write_text(recording.with_suffix(".seeds.txt").read_text().splitlines()[0])
    weights = synthetic_checkpoints[tracker.removesuffix("-kf")]
    flags = (
        "--tracker",
        tracker,
        "--weights",
        weights,
        "--gate",
        "time:500",
        "--device",
        "cpu",
        "--no-referee",
    )
    result = gostop("track", recording, "--seeds", seeds, "--output", tmp_path / "t.txt", *flags)
    rows = read_table(tmp_path / "t.txt")
    assert f"tracker {tracker} in ONNX Runtime" in result.stderr
    assert rows[-4:, 1] == pytest.approx([0.503, 1.003, 1.503, 2], abs=0.002)
    assert (np.diff(rows[-4:, 2]) != 0).all()


@pytest.mark.slow
def test_the_compact_networks_still_tracks_neither_drift_nor_die():
    clip = Clip.of("still", 7, 10, (120, 90))
    tracks = Run.seeded(clip, tracker=COMPACT).finished().engine.report()
    assert (tracks["state"] == State.TRACKING).all()
    assert np.abs(positions(tracks) - clip.truth.xy[:, 0]).max() < 0.5


def test_the_compact_networks_tracks_do_not_depend_on_packets(clip):
    whole, cut = (Run(clip, tracker=COMPACT, max_tracks=6, device="cpu") for _ in range(2))
    for t_us in range(0, 400_001, 625):
        cut.to(t_us)
    assert whole.to(400_000).rows.tolist() == cut.rows.tolist() != []
