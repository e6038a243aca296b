"""Finding a reference patch in a frame whose warp is known."""

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose

from gostop_ros.tracking.frames import matching
from gostop_ros.tracking.trackers import at_rest
from gostop_ros.tracking.tracks import positions

POINT = np.array([60.0, 60.0])
IDENTITY = np.eye(2)


def texture(seed):
    noise = cv2.GaussianBlur(np.random.default_rng(seed).normal(size=(120, 120)), (0, 0), 2)
    return np.clip(110 + 30 * noise / noise.std(), 0, 255)


def log_image(image):
    return matching.log_image(np.clip(np.rint(image), 0, 255).astype(np.uint8))


def moved(image, shift, warp=IDENTITY):
    """Return the image warped around `POINT`, and shifted."""
    matrix = np.column_stack([warp, POINT + shift - warp @ POINT])
    return cv2.warpAffine(image, matrix, (120, 120), flags=cv2.INTER_CUBIC)


def locate(first, later, expected_warp=IDENTITY):
    """Return the NCC, the shift and the estimate of a search around `POINT`."""
    reference = matching.cut_reference(log_image(first), POINT)
    estimates = at_rest(POINT[None])
    estimates["warp"] = expected_warp
    ncc = matching.locate(log_image(later), reference, estimates[0], reach_px=12, least_margin=0.04)
    return ncc, positions(estimates)[0] - POINT, estimates[0]


@pytest.mark.parametrize("exposure", [0.4, 1.0, 1.3])
@pytest.mark.parametrize("shift", [(0, 0), (0.5, -0.25), (-9.375, 7.625)])
def test_a_shift_is_found_to_a_twentieth_of_a_pixel_at_any_exposure(shift, exposure):
    ncc, found_shift, estimate = locate(texture(0), exposure * moved(texture(0), shift))
    assert ncc > 0.99
    assert_allclose(found_shift, shift, atol=0.05)
    assert 0 < estimate["sigma_px"] < 0.1


def test_a_roughly_known_warp_is_refined():
    warp = cv2.getRotationMatrix2D((0, 0), 30, 1.2)[:, :2]
    rough_warp = warp + np.array([[0.03, -0.04], [0.04, 0.02]])
    ncc, shift, estimate = locate(texture(0), moved(texture(0), (3, -2), warp), rough_warp)
    assert ncc > 0.99
    assert_allclose(shift, (3, -2), atol=0.05)
    assert_allclose(estimate["warp"], warp, atol=0.015)


def test_the_search_gives_the_ncc_by_its_definition():
    patch = matching.warped(matching.cut_reference(log_image(texture(0)), POINT), IDENTITY)
    image = log_image(moved(texture(0) + 0.3 * texture(1), (4, -3)))
    xy, best_ncc, second_ncc = matching.search(image, patch, POINT, 8)
    correlation = np.corrcoef(patch[1:-1, 1:-1].ravel(), image[47:68, 54:75].ravel())[0, 1]
    assert xy.tolist() == [64, 57]
    assert best_ncc == pytest.approx(correlation, abs=1e-3)
    assert second_ncc < best_ncc - 0.1


@pytest.mark.parametrize(
    "later",
    [texture(1), np.zeros((120, 120)), np.full((120, 120), 255)],
    ids=["another scene", "black", "saturated"],
)
def test_a_frame_without_the_feature_does_not_match(later):
    ncc, _, _ = locate(texture(0), later)
    assert ncc < 0.8


def test_a_repeating_pattern_is_ambiguous():
    pattern = np.tile(texture(0)[:10, :10], (12, 12))
    ncc, _, _ = locate(pattern, pattern)
    assert ncc == 0
    for image, distance_px in ((pattern, 10), (texture(0), np.inf)):
        reference = matching.cut_reference(log_image(image), POINT)
        assert matching.nearest_look_alike_px(reference, 0.86) == distance_px
