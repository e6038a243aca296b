import numpy as np
import pytest

from gostop_ros.live.presets import set_up_live
from gostop_ros.live.supervisor import LiveSupervisor
from gostop_ros.streams.packets import Packet
from gostop_ros.tracking.tracks import State


@pytest.mark.slow
def test_it_is_placed_in_the_first_frame_even_if_later_ones_overtake_the_events(clip):
    corners = []
    for lead_us in (0, 120_000):
        given = {"preset": "cpu", "max_tracks": 12, "object": "60,40,80,70"}
        supervisor = LiveSupervisor(set_up_live(given), lambda *_: None)
        frames = list(clip.frames)
        for seq, t_us in enumerate(range(0, 300_000, 5000)):
            while frames[0].t_us <= t_us + lead_us:
                supervisor.add_frame(frames.pop(0))
            packet = Packet(seq, t_us, clip.between(t_us, t_us + 5000))
            supervisor.add_packet(clip.scene.size, packet)
        (report,) = supervisor.objects.reports
        assert report.state == State.TRACKING
        corners.append(report.corners)
    assert np.abs(corners[0] - corners[1]).max() < 1.5
