import pytest
from gostop.msg import FeatureTracks
from std_srvs.srv import Trigger
from support.rig import Rig

pytestmark = pytest.mark.slow


def test_two_cameras_in_two_namespaces_do_not_touch_each_other(graph, lap, tmp_path):
    left, right = rigs = [Rig(graph, lap, tmp_path / name, name) for name in ("left", "right")]
    for rig, name in zip(rigs, ("left", "right"), strict=True):
        rig.port.plug()
        rig.start_driver(frame_id=name, packet_ms=5)
        rig.start_tracker()
    epoch = right.steerable().epoch
    left.steerable()
    assert graph.call(Trigger, "left/tracker/reset").success
    left.assert_recovers_with_true_positions()
    left.port.unplug()
    graph.status("left/davis: camera", lambda status: "absent" in status.message)
    assert graph.status("right/davis: camera").message == "streaming"
    right.assert_recovers_with_true_positions()
    assert {(m.epoch, m.header.frame_id) for m in right.received} == {(epoch, "right")}
    assert {message.header.frame_id for message in left.received} == {"left"}
    assert FeatureTracks.RESET in left.losses()
