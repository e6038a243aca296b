import numpy as np
import pytest
from support.commands import gostop, gostop_json, outside_data

from gostop_ros.core.errors import GostopError
from gostop_ros.evaluation.metrics import score, score_each, score_trust


def drifting(*speeds_px_s, until_s=10):
    return np.array(
        [(i, t, 50 + v * t, 50) for i, v in enumerate(speeds_px_s) for t in range(until_s + 1)],
        float,
    )


@pytest.mark.parametrize(("failure", "age"), [(1, 0), (2, 0), (3, 0.1), (4, 0.2), (10, 0.8)])
def test_age_ends_two_samples_before_the_first_failure(failure, age):
    tracks = drifting(0)
    tracks[failure, 2] += 100
    assert score(drifting(0), tracks).efa == pytest.approx(age)


def test_feature_age_counts_inliers_and_expected_age_counts_all():
    scores = score(drifting(0, 0, 0, 0), drifting(0, 0.75, 2.5, 20))
    assert (scores.fa, scores.efa) == pytest.approx((0.833333, 0.593548), abs=1e-6)


def test_only_the_official_protocol_forgives_short_and_missing_tracks():
    truth = drifting(40, 40)
    tracks = drifting(40, until_s=5)
    assert score(truth, tracks, official=True).efa == 1
    assert score(truth, tracks).efa == pytest.approx(0.4 / 2)


def test_live3_uses_no_later_row():
    truth = drifting(1)
    scores = score(truth, truth[[0, -1]])
    assert (scores.efa, scores.live3) == (1, 0.4)


def test_each_track_has_its_own_errors_and_the_time_at_which_it_failed():
    truth = drifting(0, 0, 0)
    tracks = drifting(0, 2)
    right, drifted, missing = score_each(truth, tracks)
    assert (right.age, right.max_error_px, right.failed_at_s) == (1, 0, None)
    assert (drifted.median_error_px, drifted.last_error_px, drifted.failed_at_s) == (11, 20, 3)
    assert (missing.id, missing.age, missing.median_error_px) == (2, 0, None)
    assert (right.age + drifted.age) / 3 == pytest.approx(score(truth, tracks).efa)


def test_only_samples_that_are_tracking_can_be_wrong_or_usable():
    reports = drifting(0, 1, 1, until_s=8)  # the last two are over 5 px off from 6 s on
    is_tracking = (reports[:, 0] < 2) | (reports[:, 1] <= 4)
    sigmas_px = np.ones(len(reports))
    trust = score_trust(drifting(0, 0, 0, 0), np.column_stack([reports, is_tracking, sigmas_px]))
    assert (trust.wrong, trust.usable, trust.in_radius) == (3 / 20, 17 / 40, 12 / 20)
    assert score_trust(drifting(0), np.empty((0, 6))).usable == 0


@pytest.mark.slow
def test_eval_lists_the_tracks_worst_first(tmp_path):
    files = (tmp_path / "truth.txt", tmp_path / "tracks.txt")
    np.savetxt(files[0], drifting(0, 0, 0))
    np.savetxt(files[1], drifting(0, 2))
    lines = gostop("eval", *files, "--by-track").stdout.splitlines()
    assert [line.split()[0] for line in lines[:4]] == ["id", "2", "1", "0"]
    by_track = gostop_json("eval", *files, "--by-track")["by_track"]
    assert [track["last_error_px"] for track in by_track] == [0, 20, None]


def test_files_on_different_clocks_are_refused():
    with pytest.raises(GostopError, match="different clocks"):
        score(drifting(0), drifting(0) + np.array([0, 1e9, 0, 0]))


@pytest.mark.parametrize(
    ("name", "fa", "efa"),
    [
        ("shapes_translation_8_88", 0.864551, 0.859919),
        ("boxes_rotation_198_278", 0.659304, 0.656167),
    ],
)
@pytest.mark.slow
def test_official_scores_match_the_published_scripts(name, fa, efa):
    files = (outside_data(f"ec_scoring/{name}{suffix}") for suffix in (".gt.txt", ".txt"))
    scores = gostop_json("eval", *files, "--official")
    assert (scores["fa"], scores["efa"]) == pytest.approx((fa, efa), abs=1e-5)
