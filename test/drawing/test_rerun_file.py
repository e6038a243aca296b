from collections import defaultdict

import numpy as np
import pytest
from support.commands import gostop, refusal

from gostop_ros.streams.track_files import read_table

chunk = pytest.importorskip("rerun.chunk", reason="Rerun is an extra")

pytestmark = pytest.mark.slow


def read_rrd(path):
    """Return each entity's rows, as Rerun reads them back."""
    rows = defaultdict(list)
    for each in chunk.RrdReader(path).stream():
        if not each.is_static:
            batch = each.to_record_batch()
            names = [name for name in batch.schema.names if name != "log_time"]
            rows[each.entity_path] += batch.select(names).to_pylist()
    return {name: sorted(some, key=lambda row: row["since_start"]) for name, some in rows.items()}


def scalars(rows):
    return np.ravel([row["Scalars:scalars"] for row in rows])


def test_a_saved_file_holds_the_scene_the_tracks_and_their_errors(recording, tmp_path):
    truth = read_table(recording.with_suffix(".gt.txt"))
    truth = truth[truth[:, 0] < 4]
    truth[(truth[:, 0] == 2) & (truth[:, 1] > truth[0, 1]), 2] += 7
    np.savetxt(tmp_path / "truth.txt", truth)
    flags = ("--truth", tmp_path / "truth.txt", "--object", "lid=120,80,100,90", "--step-ms", 50)
    gostop("view", recording, *flags, "--save", tmp_path / "a.rrd")
    rows = read_rrd(tmp_path / "a.rrd")

    assert len(rows["/camera/events"]) == len(rows["/camera/tracks"]) == 40
    assert len(rows["/camera/frame"]) > 30
    assert len(rows["/camera/truth"][20]["Points2D:positions"]) == 4
    (outline,) = rows["/camera/objects/lid"][-1]["LineStrips2D:strips"]
    assert len(outline) == 5
    assert np.median(scalars(rows["/states/TRACKING"])) > 10
    assert 1 < np.median(scalars(rows["/window_ms/0"])) < 100
    assert np.median(scalars(rows["/error_px/0"])) < 1
    assert np.median(scalars(rows["/error_px/2"])) == pytest.approx(7, abs=1)


def test_view_says_what_to_do_with_no_display(recording, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    assert "--save" in refusal("view", recording)
