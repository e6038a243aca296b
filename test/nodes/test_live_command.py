import cv2
import pytest
from gostop.msg import FeatureTracks
from support.commands import GOSTOP

pytestmark = pytest.mark.slow


def other_nodes(graph):
    return set(graph.node.get_node_names()) - {"test"}


def test_a_short_recording_loops_and_the_command_ends_by_itself(graph, recording, tmp_path):
    tracks, video = graph.hear(FeatureTracks, "tracker/tracks"), tmp_path / "live.mp4"
    live = graph.spawn(
        GOSTOP, "live", "--source", recording, "--seconds", 4, "--max-tracks", 20, "--video", video
    )
    graph.until(lambda: live.poll() is not None)
    assert live.returncode == 0
    assert len({message.epoch for message in tracks}) >= 2
    assert max(message.state.count(FeatureTracks.TRACKING) for message in tracks) == 20
    assert "tracking" in live.output
    assert cv2.VideoCapture(str(video)).read()[1].shape == (260, 346, 3)
    graph.until(lambda: not other_nodes(graph))


def test_without_seconds_it_ends_with_the_recording(graph, recording):
    live = graph.spawn(GOSTOP, "live", "--source", recording)
    assert live.wait(120) == 0
    assert "the recording has ended" in live.output


def test_ctrl_c_while_waiting_for_a_camera_leaves_nothing_behind(graph):
    live = graph.spawn(GOSTOP, "live", "--serial", "00000089")
    graph.until(lambda: "waiting for events on /davis/events" in live.output)
    assert "no DAVIS with serial 00000089" in live.output
    assert live.interrupt() == 0
    graph.until(lambda: not other_nodes(graph))


def test_a_node_that_cannot_start_fails_the_command(graph, recording):
    live = graph.spawn(GOSTOP, "live", "--source", recording, "--calibration", "missing.yaml")
    assert live.wait(120) == 1
    assert "error: missing.yaml: No such file" in live.output
