"""The tracker's input from a recording. The node reads it itself, so no packet is lost."""

import functools
import logging
import time
from collections.abc import Generator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from gostop_ros.core.clock import steady_us
from gostop_ros.core.errors import GostopError
from gostop_ros.core.outputs import replacing
from gostop_ros.core.records import Frame, ImuBatch
from gostop_ros.live.replay import Replay
from gostop_ros.live.supervisor import LiveSupervisor
from gostop_ros.nodes.common.camera_publishers import CameraPublishers
from gostop_ros.nodes.tracker.feed import MAX_POLL_US, MAX_WAIT_US
from gostop_ros.settings import DriverSettings
from gostop_ros.streams.ordering import shifted
from gostop_ros.streams.packets import Packet, in_packets
from gostop_ros.streams.playback import LONGEST_WAITED_GAP_US, Pace
from gostop_ros.streams.track_files import write_rows
from gostop_ros.tracking.tracks import Loss

logger = logging.getLogger(__name__)

_PACKET_US = 1000  # of wall time at least, so that a high rate does not flood the topics
_DISCOVERY_US = 500_000  # for subscribers to match before the start, and to receive the end
_PACKETS_PER_INFO = 1000  # camera info goes with the frames, or this often if there are none

# A generator that plays for a while, and yields the steady time at which to resume it.
_Steps = Generator[int, None, None]


class ReplayFeed:
    """A `Feed` from a recording. It also publishes the camera's topics, on the tracks' clock."""

    def __init__(self, node: Any, supervisor: LiveSupervisor, replay: Replay) -> None:
        self._supervisor = supervisor
        self._replay = replay
        self._recording = replay.recording
        self._publishers = CameraPublishers(node, "davis", DriverSettings())
        self.events_topic: str = self._publishers.events.topic_name
        self.image_topic: str = self._publishers.images.topic_name
        self.frame_id = DriverSettings.frame_id
        self.calibration = replay.recording.calibration
        self.errors: dict[str, str] = {}
        self.image_offset_us = 0
        self.ended = False
        self._pace = self._pace_from(replay.recording.start_us)
        self._played_to_us = 0  # on the recording's clock
        self._steps = self._play()
        self._resume_at_us = 0

    def poll(self) -> None:
        """Track all that is due. If that takes too long, the rest comes late."""
        time.sleep(min(max(self._resume_at_us - steady_us(), 0), MAX_WAIT_US) / 1e6)
        deadline_us = steady_us() + MAX_POLL_US
        while not self.ended and self._resume_at_us <= steady_us() < deadline_us:
            try:
                self._resume_at_us = next(self._steps)
            except StopIteration:
                self.ended = True

    def stamp_us(self, t_us: int) -> int:
        """Return sensor time, counted from the host time at which this pass began."""
        return t_us + self.image_offset_us

    def lag_us(self, t_us: int) -> int:
        """Return how far the replay has fallen behind its pace."""
        return max(steady_us() - self._pace.due_at_us(t_us), 0)

    def drift_us(self) -> int:
        """Return 0: the offset is fixed."""
        return 0

    def waiting_hint(self) -> str:
        """Return no remedy, since there is nothing for the user to do."""
        return "from the recording."

    def close(self) -> None:
        """Stop playing. An unfinished output file is discarded."""
        self._steps.close()

    def _pace_from(self, t_us: int) -> Pace:
        return Pace(t_us, steady_us(), self._replay.settings.rate)

    def _play(self) -> _Steps:
        yield steady_us() + _DISCOVERY_US
        yield from self._play_one_pass(self._replay.output)
        for line in self._recording.warnings():
            logger.warning(line)
        while self._replay.settings.loop:
            yield from self._play_one_pass(None)
        logger.info("the recording has ended")
        yield steady_us() + _DISCOVERY_US

    def _play_one_pass(self, output: Path | None) -> _Steps:
        """Play the recording from start to end, as one epoch, and write its tracks to `output`."""
        supervisor = self._supervisor
        period_us = round(_PACKET_US * max(self._replay.settings.rate, 1))
        with ExitStack() as stack:
            on_rows = None
            if output:
                scratch = stack.enter_context(replacing(output))
                on_rows = functools.partial(write_rows, stack.enter_context(scratch.open("w")))
            engine = self._replay.start(supervisor, on_rows)
            self._rewind()

            for item in in_packets(self._recording, period_us):
                if isinstance(item, Frame):
                    supervisor.replay_frame(item)
                elif isinstance(item, Packet):
                    self._move_to(item)
                    yield self._pace.due_at_us(item.batch.t_us)
                    if output and supervisor.engine is not engine:
                        raise GostopError(f"the tracker was reset, so {output} is not written")
                    supervisor.replay_packet(self._recording.size, item)
                self._publish(item)

            if supervisor.engine:
                supervisor.engine.finish(self._played_to_us)
            self._replay.check_seeds_started()
        if output:
            logger.info(f"wrote {output}")
        supervisor.end_epoch(Loss.RESET)

    def _rewind(self) -> None:
        """Make the recording's start due now, and stamp it with the host's time."""
        start_us = self._recording.start_us
        # At a rate above 1, the last pass's stamps have run ahead of the host. Never go back.
        first_stamp_us = max(time.time_ns() // 1000, self.stamp_us(self._played_to_us) + 1)
        self.image_offset_us = first_stamp_us - start_us
        self._played_to_us = start_us
        self._pace = self._pace_from(start_us)

    def _move_to(self, packet: Packet) -> None:
        """Move on to a packet's end. A long gap before it is cut from the pace and the stamps."""
        gap_us = packet.start_us - self._played_to_us
        if gap_us > LONGEST_WAITED_GAP_US:
            self._pace = self._pace_from(packet.start_us)
            self.image_offset_us -= gap_us
        self._played_to_us = packet.batch.t_us

    def _publish(self, item: Frame | ImuBatch | Packet) -> None:
        size = self._recording.size
        offset_us = self.image_offset_us
        if not isinstance(item, Packet):
            self._publishers.publish(shifted(item, offset_us), size, self.calibration)
            return
        start_us = item.start_us + offset_us
        if not self._recording.has_frames and item.seq % _PACKETS_PER_INFO == 0:
            self._publishers.publish_info(start_us, size, self.calibration)
        if self._publishers.events.get_subscription_count():
            packet = Packet(item.seq, start_us, shifted(item.batch, offset_us))
            self._publishers.publish(packet, size, self.calibration)
