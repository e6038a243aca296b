import numpy as np
import pytest
from gostop.msg import FeatureTracks
from rclpy.serialization import deserialize_message

from gostop_ros.nodes.common import serialised
from gostop_ros.simulation.tabletop import CALIBRATION
from gostop_ros.tracking.tracks import TRACK, message_fields, positions


@pytest.mark.parametrize("frame_id", ["", "a", "caméra", "davis_optical_frame"])
@pytest.mark.parametrize("count", [0, 1, 3])
def test_ros_reads_every_field_of_the_tracks(frame_id, count):
    rng = np.random.default_rng(count)
    tracks = np.zeros(count, TRACK)
    for name in TRACK.names:
        tracks[name] = rng.integers(1, 200, count)
    data = serialised.feature_tracks(tracks, 2**40, 1_500_000, frame_id, CALIBRATION, 7)
    message = deserialize_message(data, FeatureTracks)

    x_normalized, y_normalized = CALIBRATION.normalised(positions(tracks)).T
    expected = message_fields(tracks, 1_500_000) | {
        "x_normalized": x_normalized,
        "y_normalized": y_normalized,
        "loss_reason": tracks["loss"],
        **{name: tracks[name] for name in ("id", "state", "chosen")},
    }
    assert {*expected, "header", "epoch"} == set(message.get_fields_and_field_types())
    for name, values in expected.items():
        assert list(getattr(message, name)) == pytest.approx(values.tolist()), name
    header = message.header
    assert (header.stamp.sec, header.stamp.nanosec, header.frame_id) == (1, 500_007_000, frame_id)
    assert message.epoch == 2**40
