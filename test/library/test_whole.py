import pydoc
import runpy
import subprocess
import sys

import dv_processing as dv
import numpy as np
import pytest
from support.commands import PROJECT, gostop
from support.object_clips import CALIBRATION

import gostop_ros
from gostop_ros import GostopError, State
from gostop_ros.core.records import Frame
from gostop_ros.streams.calibration.intrinsics import write_calibration
from gostop_ros.streams.inputs import open_recording
from gostop_ros.streams.track_files import as_table, read_table

QUICK = {"tracker": "align", "max_tracks": 10, "size": (200, 150), "end": 0.4}


def dv_events(path):
    store = dv.EventStore()
    for batch in iter(dv.io.MonoCameraRecording(str(path)).getNextEventBatch, None):
        store.add(batch)
    return store.numpy()


@pytest.mark.slow
def test_a_path_records_and_a_table_give_the_commands_tracks(recording, tmp_path):
    flags = {"end": 0.5, "max_tracks": 8}
    gostop("track", recording, "--output", tmp_path / "t.txt", "--end", 0.5, "--max-tracks", 8)
    expected = pytest.approx(read_table(tmp_path / "t.txt"), abs=6e-4, rel=0)
    assert as_table(gostop_ros.track(recording, **flags)) == expected

    events = dv_events(recording)
    frames = [item for item in open_recording(recording).items() if isinstance(item, Frame)]
    images = np.array([frame.image for frame in frames])
    times, exposures = np.array([(frame.t_us, frame.exposure_us) for frame in frames]).T
    rows = gostop_ros.track(events, images=images, image_times=times, exposures=exposures, **flags)
    assert as_table(rows) == expected

    seconds = events["timestamp"] / 1e6
    table = np.column_stack([events["x"], events["y"], seconds, 2 * events["polarity"] - 1])
    rows = gostop_ros.track(
        table, images=images / 255, image_times=times / 1e6, exposures=exposures / 1e6, **flags
    )
    assert as_table(rows) == expected


def test_every_form_of_events_gives_the_same_rows_and_is_left_as_it_was(clip, table):
    expected = gostop_ros.track(clip.events, **QUICK)
    assert len(set(expected.id)) >= 5
    t, x, y, p = (clip.events[name] for name in ("t_us", "x", "y", "on"))
    table.flags.writeable = False
    for events in (
        table,
        table.T,
        {"ts": t * 1000, "xs": x, "ys": y, "ps": p + 1, "time_unit": "ns"},
        np.rec.fromarrays([x, y, t, p > 0], names="x,y,t,p"),
    ):
        assert np.array_equal(gostop_ros.track(events, **QUICK), expected)


def test_points_keep_their_order_and_rows_have_states(clip, table, frames):
    images = frames["images"].copy()
    images[0, :40, :40] = 0.5
    points = np.vstack([clip.truth.xy[:9, 0], [15, 15]])
    rows = gostop_ros.track(table, **frames | {"images": images}, points=points, **QUICK)
    assert rows[rows.id == 9].state.tolist() == [State.LOST]
    sure = rows[rows.state == State.TRACKING]
    truth = np.array([clip.true_xy(row.t_us)[row.id] for row in sure])
    assert len(sure) > 50
    assert np.median(np.hypot(sure.x - truth[:, 0], sure.y - truth[:, 1])) < 1


def test_a_track_that_starts_from_events_coasts_at_first(clip):
    rows = gostop_ros.track(clip.events, points=clip.truth.xy[:, 0], **QUICK)
    assert set(rows.state) == {State.TRACKING, State.COASTING}


def test_a_calibration_gives_normalised_coordinates_and_poses(table, frames, tmp_path):
    path = tmp_path / "camera.yaml"
    write_calibration(path, "camera", CALIBRATION)
    rows = gostop_ros.track(table, **frames, calibration=path, **QUICK)
    assert rows.x_normalized == pytest.approx((rows.x - 99.5) / 250)

    boxes = {"card": (20, 40, 70, 70), "sign": (10, 10, 80, 50)}
    keywords = QUICK | frames | {"max_tracks": 32, "calibration": path}
    rows = gostop_ros.track_objects(table, boxes, sizes_m={"card": (0.14, 0.14)}, **keywords)
    card, sign = rows[-2:]
    assert (card.name, card.state, sign.state) == ("card", State.TRACKING, State.TRACKING)
    assert card.pose[2, 3] == pytest.approx(0.5, rel=0.15)
    assert np.isnan(sign.pose).all()


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("events", lambda table: table[:, :3], r"shape \(\d+, 3\)"),
        ("events", lambda table: table[:0], "has no events"),
        ("events", lambda table: None, "must be records"),
        ("events", lambda table: {"t": table[:, 0], "x": table[:, 1]}, "they have t, x"),
        ("events", lambda table: dict(zip("txyp", [*table.T[:3], [1]], strict=True)), "length"),
        ("events", lambda table: table * [1, 1, 1, 7], "polarity"),
        ("events", lambda table: "clip.aedat4", "its own frames"),
        ("image_times", lambda times: times + 1.7e9, "events' clock"),
        ("image_times", lambda times: times * 1e6, "their unit, s"),
        ("image_times", lambda times: times / 1e6, "their unit, s"),
        ("image_times", lambda times: times[1:], "images, but"),
        ("image_times", lambda times: times[::-1], "each later"),
        ("image_times", lambda times: None, "together"),
        ("exposures", lambda exposures: 5000, "exposures must be in"),
        ("images", lambda images: images[:, :100], "200 x 100 px"),
        ("images", lambda images: 2 * images - 1, "brightness"),
        ("images", lambda images: images[:, 0], "shape"),
        ("points", lambda _: [[1, 2, 3]], "N x 2"),
        ("points", lambda _: [[50, 50], [300, 20]], "row 1: .* outside the 200 x 150"),
        ("points", lambda _: [[50, np.nan]], "finite"),
        ("points", lambda _: [[0, 20_000, 50, 50]], "no seed has a row"),
        ("start", lambda _: 0.5, "start before end"),
        ("max_track", lambda _: 5, "did you mean max_tracks"),
        ("frames", lambda _: "some", "all or first or none"),
    ],
)
def test_bad_arguments_are_named(table, frames, name, change, message):
    arguments = {"events": table, **frames, **QUICK}
    arguments[name] = change(arguments.get(name))
    with pytest.raises(GostopError, match=message):
        gostop_ros.track(**arguments)


def test_an_error_asks_for_the_keyword_and_not_the_flag(table):
    with pytest.raises(GostopError, match="Give the keyword size"):
        gostop_ros.track(table)


def test_help_shows_the_functions_and_every_parameter():
    text = pydoc.plain(pydoc.render_doc(gostop_ros))
    for words in ("track(events:", "class Tracker", "max_tracks=32", gostop_ros.__version__):
        assert words in text


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, gostop_ros; gostop_ros.__version__; sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)


@pytest.mark.slow
def test_the_example_runs_and_is_in_the_manual(recording, monkeypatch, capsys):
    example = PROJECT / "examples/track_arrays.py"
    monkeypatch.setattr(sys, "argv", [str(example), str(recording)])
    runpy.run_path(str(example))
    assert capsys.readouterr().out.count(" is at ") >= 20
    assert example.read_text().partition('"""\n\n')[2] in (PROJECT / "docs/library.md").read_text()
