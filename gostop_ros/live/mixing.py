"""Tell one stream of packets from two that share a topic."""

from collections import deque

from gostop_ros.streams.monitor import TOPIC, Arrival, Continuity, StreamState, classify

_RECENT_PACKETS = 200
_MIXED_PACKETS = 15  # of those; a bad link repeats or swaps far fewer


class MixingDetector:
    """Notices that packets keep going back in time or in number, as two drivers' packets do."""

    def __init__(self) -> None:
        self._stream = StreamState()
        self._went_back: deque[bool] = deque(maxlen=_RECENT_PACKETS)

    def note(self, arrival: Arrival) -> None:
        """Take the next packet."""
        continuity, self._stream, _ = classify(self._stream, arrival, TOPIC)
        self._went_back.append(continuity in (Continuity.REPEAT, Continuity.RESTART))

    @property
    def looks_mixed(self) -> bool:
        """Whether the recent packets cannot be one stream."""
        return self._went_back.count(True) >= _MIXED_PACKETS
