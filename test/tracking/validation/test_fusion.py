import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gostop_ros.tracking.trackers import at_rest
from gostop_ros.tracking.validation.fusion import Outcome, weigh


def source(x, y, covariance, doubt=0.01, visibility=1):
    (estimate,) = at_rest(np.array([[x, y]]))
    estimate["covariance"] = covariance * np.eye(2) if np.isscalar(covariance) else covariance
    estimate["sigma_px"] = np.sqrt(np.linalg.eigvalsh(estimate["covariance"]).max())
    estimate["doubt"] = doubt
    estimate["visibility"] = visibility
    return estimate


def test_sources_that_agree_are_fused_as_by_a_kalman_filter():
    covariance = np.array([[2.0, 0.8], [0.8, 0.5]])
    measurement = source(10, 20, covariance, doubt=0.2)
    assert weigh(measurement, source(11, 20.3, 0.6)) == Outcome.FUSED
    fused = np.linalg.inv(np.linalg.inv(covariance) + np.eye(2) / 0.6)
    expected_xy = fused @ (np.linalg.solve(covariance, (10, 20)) + np.array([11, 20.3]) / 0.6)
    assert (measurement["x"], measurement["y"]) == pytest.approx(expected_xy)
    assert measurement["covariance"] == pytest.approx(fused)
    assert measurement["sigma_px"] ** 2 == pytest.approx(np.linalg.eigvalsh(fused).max())
    assert measurement["doubt"] < 0.1


def test_a_track_on_an_edge_is_corrected_along_it_and_not_across():
    measurement = source(0, 0, np.diag([25, 0.01]))
    assert weigh(measurement, source(4, 0.5, 0.5)) == Outcome.FUSED
    assert (measurement["x"], measurement["y"]) == pytest.approx((4, 0), abs=0.1)


@pytest.mark.parametrize(
    ("doubt", "visibility", "prediction_doubt", "outcome"),
    [
        (0.001, 1, 0.3, Outcome.ALONE),
        (0.3, 1, 0.01, Outcome.REJECTED),
        (0.001, 0, 0.1, Outcome.REJECTED),
    ],
)
def test_of_two_that_disagree_the_likelier_stands(doubt, visibility, prediction_doubt, outcome):
    measurement = source(0, 0, 0.1, doubt, visibility)
    assert weigh(measurement, source(8, 0, 0.3, prediction_doubt)) == outcome
    is_rejected = outcome == Outcome.REJECTED
    assert (measurement["x"], measurement["is_predicted"]) == (8 * is_rejected, is_rejected)
    assert is_rejected or measurement["doubt"] > doubt


@pytest.mark.parametrize("sigma_px", [50, np.inf, np.nan])
def test_a_prediction_that_says_nothing_changes_nothing(sigma_px):
    measurement = source(0, 0, 1, doubt=0.9)
    prediction = source(3, 0, 1)
    prediction["sigma_px"] = sigma_px
    assert weigh(measurement, prediction) == Outcome.ALONE
    assert measurement == source(0, 0, 1, doubt=0.9)


def test_a_measurement_that_is_not_a_number_is_rejected():
    measurement = source(np.nan, 0, 1)
    assert weigh(measurement, source(3, 0, 1)) == Outcome.REJECTED
    assert measurement["x"] == 3


variances = st.floats(0.01, 50)
probabilities = st.floats(0, 1)


@given(st.floats(0, 300), variances, variances, probabilities, probabilities, st.floats(0.01, 0.9))
def test_the_result_lies_between_the_sources(x, own, other, doubt, visibility, other_doubt):
    measurement = source(0, 0, own, doubt, visibility)
    weigh(measurement, source(x, 0, other, other_doubt))
    assert 0 <= measurement["x"] <= x
    assert 0 <= measurement["doubt"] <= 1
    assert 0 < measurement["sigma_px"] ** 2 <= 1.0001 * max(own, other)
