import re
import signal

import pytest
from event_camera_msgs.msg import EventPacket
from rosbags.highlevel import AnyReader
from support.commands import GOSTOP

pytestmark = pytest.mark.slow


def test_a_stalled_recorder_says_what_it_lost(graph, recording, tmp_path):
    bag = tmp_path / "bag"
    packets = graph.hear(EventPacket, "davis/events")
    flags = ("--source", recording, "--loop", "--device", "cpu", "--max-tracks", "4")
    live = graph.spawn(GOSTOP, "live", *flags, "--record", bag)
    graph.until(lambda: sum(file.stat().st_size for file in bag.glob("*.mcap")) > 500_000)
    live.signal_descendant("recorder", signal.SIGSTOP)
    try:
        count = len(packets)
        graph.until(lambda: len(packets) > count + 4000)  # twice the recorder's queue
    finally:
        live.signal_descendant("recorder", signal.SIGCONT)
    graph.until(lambda: re.search(r"has lost .*messages of /davis/events", live.output))
    live.interrupt()
    assert re.search(r"which lacks .*\d+ messages of /davis/events", live.output)
    with AnyReader([bag]) as reader:
        assert reader.message_count
