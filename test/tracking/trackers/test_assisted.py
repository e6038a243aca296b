"""`patchnet` beside a network: for tracks with no frame, and as a cross-check."""

import numpy as np
import pytest
from support.clips import Run

from gostop_ros.inference.onnx_runtime import OnnxRuntime
from gostop_ros.networks.weights import COMPACT, PATCHNET, Weights
from gostop_ros.tracking.components import Components
from gostop_ros.tracking.gates.fixed import FixedGate
from gostop_ros.tracking.trackers import at_rest
from gostop_ros.tracking.trackers.assisted import AssistedTracker
from gostop_ros.tracking.trackers.patchnet import PatchNetTracker
from gostop_ros.tracking.tracks import State, positions
from gostop_ros.tracking.validation.judge import new_judge


class Drifter:
    """A network that is sure of itself, and goes right at each step whatever the events say."""

    description = "drifter"
    capacity = 32

    def __init__(self):
        self._xy = np.zeros((self.capacity, 2))

    def seed(self, slots, xy, frame, t_us):
        self._xy[slots] = xy

    def step(self, slots, windows, ring, now_us):
        self._xy[slots] += (1, 0)
        estimates = at_rest(self._xy[slots])
        estimates["sigma_px"] = 1
        estimates["covariance"] = np.eye(2)
        return estimates

    def place(self, slots, estimates, t_us):
        self._xy[slots] = positions(estimates)


@pytest.mark.parametrize("is_checked", [False, True])
def test_tracking_does_not_rest_on_a_checked_networks_word(clip, is_checked):
    patchnet = PatchNetTracker(Weights.find(PATCHNET, ""), OnnxRuntime(), new_judge())
    tracker = AssistedTracker(Drifter(), patchnet, is_checked)
    components = Components(FixedGate.by_time(12), tracker, OnnxRuntime())
    reports = Run.seeded(clip, components=components).reports_with_truth()
    errors_px = reports["error_px"][reports["state"] == State.TRACKING]
    assert len(errors_px) > 0.5 * len(reports)
    assert (np.mean(errors_px > 5) < 0.005) == is_checked


@pytest.mark.parametrize("referee", [False, True])
def test_without_frames_a_learned_tracker_is_patchnet(clip, referee):
    settings = {"frames": "none", "gate": "time:8", "device": "cpu", "referee": referee}
    compact, patchnet = (
        Run.seeded(clip, tracker=tracker, judge="none", **settings).to(400_000).rows.tolist()
        for tracker in (COMPACT, PATCHNET)
    )
    assert compact == patchnet
    assert len(compact) > 200


@pytest.mark.slow
def test_a_published_network_with_untrained_weights_misleads_nobody(clip, synthetic_checkpoints):
    weights = str(synthetic_checkpoints["deep-ev"])
    run = Run(clip, tracker="deep-ev", weights=weights, gate="time:10", device="cpu", detect=False)
    run.engine.add_point(*clip.truth.xy[0, 0].tolist(), clip.truth.start_us)
    reports = run.reports_with_truth()
    assert reports["error_px"][reports["state"] == State.TRACKING].max() < 5
