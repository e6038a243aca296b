from types import SimpleNamespace

import pytest
import yaml
from support.commands import PROJECT

from gostop_ros.core.records import Frame
from gostop_ros.live.replay import Replay
from gostop_ros.live.supervisor import LiveSupervisor
from gostop_ros.nodes.common.diagnostics import ERROR
from gostop_ros.nodes.tracker.diagnostics import TrackerDiagnostics
from gostop_ros.settings import ReplaySettings
from gostop_ros.streams.packets import Packet, in_packets
from gostop_ros.tracking.tracks import Loss


@pytest.mark.slow
def test_a_replay_that_has_just_ended_shows_no_error(recording):
    replay = Replay(ReplaySettings(input=str(recording)), {"device": "cpu"})
    supervisor = LiveSupervisor(
        replay.setup, lambda _, __, tracks: diagnostics.note_tracks(tracks, 0)
    )
    feed = SimpleNamespace(errors={}, image_topic="image_raw", drift_us=lambda: 0)
    diagnostics = TrackerDiagnostics(supervisor, feed)
    replay.start(supervisor, None)
    for item in in_packets(replay.recording, 5000):
        if isinstance(item, Packet):
            supervisor.replay_packet(replay.recording.size, item)
        elif isinstance(item, Frame):
            supervisor.replay_frame(item)
    supervisor.end_epoch(Loss.RESET)
    assert [s.message for s in diagnostics.end_period(2, 0.1) if s.level == ERROR] == []


def test_the_robot_monitor_misses_no_node_but_the_tracker():
    config = yaml.safe_load((PROJECT / "config/diagnostics.yaml").read_text())
    groups = config["/**/analyzers"]["ros__parameters"]
    del groups["path"]
    assert [name for name, group in groups.items() if group.get("num_items") != 0] == ["tracker"]
