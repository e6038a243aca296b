import itertools

import numpy as np
import pytest

import gostop_ros
from gostop_ros import GostopError, State, Tracker

SIZE = (200, 150)
QUICK = {"tracker": "align", "max_tracks": 10}


def feed(tracker, table, frames, *ends_s):
    """Give a tracker all between each pair of times, and return its rows."""
    rows = []
    for start_s, end_s in itertools.pairwise(ends_s):
        first, last = np.searchsorted(table[:, 0], [start_s, end_s])
        due = slice(*np.searchsorted(frames["image_times"], [start_s, end_s]))
        images = {name: values[due] for name, values in frames.items()}
        rows.append(tracker.update(table[first:last], **images))
    return np.concatenate(rows)


@pytest.mark.parametrize("batches", [1, 9, 300])
def test_a_stream_gives_the_rows_of_the_whole_however_it_is_cut(table, frames, batches):
    tracker = Tracker(SIZE, **QUICK)
    rows = feed(tracker, table, frames, *np.linspace(0, 0.9, batches + 1))
    rows = np.concatenate([rows, tracker.finish()])
    assert np.array_equal(rows, gostop_ros.track(table, **frames, **QUICK))
    with pytest.raises(GostopError, match="finished"):
        tracker.update(table)


def test_points_and_objects_are_added_and_removed_on_the_way(clip, table, frames):
    tracker = Tracker(SIZE, tracker="align", detect=False)
    with pytest.raises(GostopError, match="not begun"):
        tracker.add_points([[50, 50]])
    feed(tracker, table, frames, 0, 0.1)
    ids = tracker.add_points(clip.truth.xy[:3, 0], time=frames["image_times"][0])
    tracker.add_object("box", (20, 40, 70, 70))
    tracker.remove(ids[2])
    feed(tracker, table, frames, 0.1, 0.5)
    assert tracker.objects["box"].state == State.TRACKING
    assert tracker.remove_object("box")
    tracks = tracker.tracks
    assert tracks.id.tolist() == ids[:2].tolist()
    assert np.abs(np.column_stack([tracks.x, tracks.y]) - clip.true_xy(tracker.t_us)[:2]).max() < 2


def test_time_passes_without_events_and_a_gap_ends_the_tracks(clip, table, frames):
    tracker = Tracker(SIZE, points=clip.truth.xy[:, 0], tracker="align")
    feed(tracker, table, frames, 0, 0.2)
    tracker.update(until=0.21)
    assert (tracker.t_us, len(tracker.tracks)) == (210_000, 10)
    tracker.update(table[table[:, 0] > 0.7], after_gap=True)
    assert len(tracker.tracks) == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"events": [[0.01, 5, 5, 1]]}, "jumps by -0.3"),
        ({"events": [[0.41, 5, 5, 1], [1.7e9, 5, 5, 1]]}, "jumps by"),
        ({"until": 400_000}, "jumps by"),
        ({"events": [[np.nan, 5, 5, 1]]}, "finite"),
        ({"events": [[0.41, 5, 5, 2]]}, "polarity is 2"),
        ({"events": [[0.41, 5, 190, 1]] * 50}, "200 wide and 150 high"),
        ({"images": np.zeros((150, 200)), "image_times": 1.7e9, "until": 9}, "events' clock"),
    ],
)
def test_a_bad_batch_is_refused_and_changes_nothing(table, frames, arguments, message):
    tracker = Tracker(SIZE, **QUICK)
    feed(tracker, table, frames, 0, 0.4)
    with pytest.raises(GostopError, match=message):
        tracker.update(**arguments)
    assert len(feed(tracker, table, frames, 0.4, 0.45)) > 0


def test_a_late_image_is_dropped_with_one_warning(table, frames, caplog):
    tracker = Tracker(SIZE, **QUICK)
    tracker.update(table[table[:, 0] < 0.3])
    for index in range(2):
        tracker.update(images=frames["images"][index], image_times=frames["image_times"][index])
    assert caplog.text.count("come late") == 1
