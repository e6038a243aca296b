"""The tracker's input from a recording. It is read in the node's own process, so none is lost."""

import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from gostop_ros.core.clock import steady_us
from gostop_ros.core.errors import GostopError
from gostop_ros.core.outputs import replacing
from gostop_ros.core.records import Frame, ImuBatch
from gostop_ros.live.replay import ReplayPlan
from gostop_ros.live.supervisor import LiveSupervisor
from gostop_ros.nodes.common.camera_publishers import CameraPublishers
from gostop_ros.settings import DriverSettings
from gostop_ros.streams.ordering import shifted
from gostop_ros.streams.packets import Packet, in_packets
from gostop_ros.streams.track_files import write_rows
from gostop_ros.tracking.tracks import Loss

_PACKET_US = 1000  # of wall time, so that a high rate does not flood the topics
_DISCOVERY_US = 500_000  # for subscribers to match before the start, and to hear the end
_LONGEST_WAIT_US = 10_000
_LONGEST_TURN_US = 20_000  # then services get a turn
_LONGEST_GAP_US = 1_000_000  # a longer one is not waited out


class ReplayFeed:
    """A `Feed`. It also publishes the camera's topics, with the tracks' own offset to the host."""

    def __init__(self, node: Any, live: LiveSupervisor, plan: ReplayPlan) -> None:
        self._live, self._plan, self._logger = live, plan, node.get_logger()
        self._topics = CameraPublishers(node, "davis", DriverSettings())
        self.events_topic: str = self._topics.events.topic_name
        self.image_topic: str = self._topics.images.topic_name
        self.frame_id, self.calibration = DriverSettings.frame_id, plan.recording.calibration
        self.faults: dict[str, str] = {}
        self.stream_offset_us, self.ended = 0, False
        self._paced_from_us = (plan.recording.start_us, 0)  # a sensor time, and when it is due
        self._steps, self._due_us = self._play(), 0

    def poll(self) -> float:
        """Track all that is due. If that takes too long, the rest comes late."""
        deadline_us = steady_us() + _LONGEST_TURN_US
        while not self.ended and self._due_us <= steady_us() < deadline_us:
            self._due_us = next(self._steps, 0)
            self.ended = not self._due_us
        return min(max(self._due_us - steady_us(), 0), _LONGEST_WAIT_US) / 1e6

    def stamp_us(self, t_us: int) -> int:
        """Sensor time, counted from the host time at which this pass began."""
        return t_us + self.stream_offset_us

    def lag_us(self, t_us: int) -> int:
        """How far the replay has fallen behind its pace."""
        return max(steady_us() - self._due_at_us(t_us), 0)

    def drift_us(self) -> int:
        """The offset is fixed."""
        return 0

    def waiting_hint(self) -> str:
        """There is nothing for the user to do."""
        return "from the recording."

    def close(self) -> None:
        """An output that is not finished is dropped."""
        self._steps.close()

    def _due_at_us(self, t_us: int) -> int:
        sensor_us, due_us = self._paced_from_us
        return due_us + round((t_us - sensor_us) / self._plan.settings.rate)

    def _play(self) -> Generator[int, None, None]:
        """Each value is the steady time at which to go on."""
        yield steady_us() + _DISCOVERY_US
        output = self._plan.settings.output
        end_us = yield from self._pass(Path(output).expanduser() if output else None, 0)
        for line in self._plan.recording.warnings():
            self._logger.warning(line)
        while self._plan.settings.loop:
            end_us = yield from self._pass(None, end_us)
        self._logger.info("the recording has ended")
        yield steady_us() + _DISCOVERY_US

    def _pass(self, output: Path | None, last_stamp_us: int) -> Generator[int, None, int]:
        """Play the recording once, as one epoch. Return the last stamp."""
        live, recording, end_us = self._live, self._plan.recording, 0
        with ExitStack() as files:
            file = output and files.enter_context(files.enter_context(replacing(output)).open("w"))
            engine = self._plan.start(live, (lambda rows: write_rows(file, rows)) if file else None)
            start_us = max(time.time_ns() // 1000, last_stamp_us + 1)
            self.stream_offset_us = start_us - recording.start_us
            self._paced_from_us = (recording.start_us, steady_us())
            for packet in self._packets():
                yield self._due_at_us(end_us := packet.batch.t_us)
                if output and live.engine is not engine:
                    raise GostopError(f"the tracker was reset, so {output} is not written")
                live.replay_packet(recording.size, packet)
                self._publish(packet)
            if live.engine:
                live.engine.finish(end_us)
            self._plan.check_seeds_started()
        if output:
            self._logger.info(f"wrote {output}")
        live.end_epoch(Loss.RESET)
        return self.stamp_us(end_us)

    def _packets(self) -> Iterator[Packet]:
        recording, reached_us = self._plan.recording, self._plan.recording.start_us
        period_us = round(_PACKET_US * max(self._plan.settings.rate, 1))
        for item in in_packets(recording, period_us):
            if not isinstance(item, Packet):
                if isinstance(item, Frame):
                    self._live.replay_frame(item)
                self._publish(item)
                continue
            if item.start_us - reached_us > _LONGEST_GAP_US:
                self._paced_from_us = (item.start_us, steady_us())
                self.stream_offset_us -= item.start_us - reached_us
            if not recording.has_frames and item.seq % 1000 == 0:
                stamp_us = self.stamp_us(item.start_us)
                self._topics.publish_info(stamp_us, recording.size, self.calibration)
            reached_us = item.batch.t_us
            yield item

    def _publish(self, item: Frame | ImuBatch | Packet) -> None:
        offset_us = self.stream_offset_us
        if not isinstance(item, Packet):
            item = shifted(item, offset_us)
        elif self._topics.events.get_subscription_count():
            item = Packet(item.seq, item.start_us + offset_us, shifted(item.batch, offset_us))
        else:
            return
        self._topics.publish(item, self._plan.recording.size, self.calibration)
