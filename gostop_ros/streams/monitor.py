"""Decide whether a stream of event packets is continuous.

`classify` is a pure function. The tracker's topics, the readers of recordings and the camera
driver all call it, and differ only in their `Limits`.
"""

from enum import Enum, auto
from typing import NamedTuple

STALE_US = 50_000  # after a silence this long, events must be presumed missing


class Limits(NamedTuple):
    """How far a stream's time may move before the stream counts as restarted."""

    max_step_back_us: int
    max_silence_us: int


# An arm may be steered by a topic, so a topic gets the least benefit of the doubt.
TOPIC = Limits(max_step_back_us=50_000, max_silence_us=1_000_000)
# A still scene leaves nothing in a file, so a long silence is normal there. A reset must show in
# the frames as well as in the events, so it has to be a step of several frame intervals.
RECORDING = Limits(max_step_back_us=250_000, max_silence_us=60_000_000)
# A restart closes the USB device and opens it again, so the driver waits longer than the tracker.
CAMERA = Limits(max_step_back_us=250_000, max_silence_us=3_000_000)


class Continuity(Enum):
    """How a packet or a silence relates to the stream so far."""

    IN_ORDER = auto()  # nothing is missing
    REPEAT = auto()  # the stream has passed this packet's time already
    GAP = auto()  # the same stream goes on, but events are missing
    RESTART = auto()  # the stream has ended, and what comes now is a new one


class Times(NamedTuple):
    """When a packet starts and ends, and a time within it that one wrong event cannot move."""

    start_us: int
    typical_us: int
    end_us: int


class Arrival(NamedTuple):
    """A packet, as far as the monitor needs to know it.

    Attributes:
        seq: Its sequence number, or None to go by its times alone.
        times: Its times, or None to go by its sequence number alone.
        confirmed: The next packet is known to follow on from this one. Only a reader of a file
            can know that.
    """

    seq: int | None = None
    times: Times | None = None
    confirmed: bool = False


class Silence(NamedTuple):
    """No packet has come for this long."""

    length_us: int


class StreamState(NamedTuple):
    """What the monitor remembers. The default is a stream that has not begun.

    Attributes:
        seq: The sequence number that the stream has reached.
        newest_us: The time that it has reached.
        stepped_back: The last packet was far in the past. A second one means a restart.
    """

    seq: int | None = None
    newest_us: int | None = None
    stepped_back: bool = False


class Classification(NamedTuple):
    """The monitor's answer, and the state to give it next time."""

    continuity: Continuity
    state: StreamState
    lost_packets: int = 0


def classify(state: StreamState, seen: Arrival | Silence, limits: Limits) -> Classification:
    """Return how a packet or a silence continues a stream. A first packet is in order."""
    if isinstance(seen, Arrival):
        return _classify_packet(state, seen, limits)
    if seen.length_us >= limits.max_silence_us:
        return Classification(Continuity.RESTART, StreamState())
    if seen.length_us >= STALE_US:
        return Classification(Continuity.GAP, state)
    return Classification(Continuity.IN_ORDER, state)


def _classify_packet(state: StreamState, packet: Arrival, limits: Limits) -> Classification:
    times = packet.times
    accepted = StreamState(packet.seq, times.typical_us if times else state.newest_us)
    seq_step = 1 if packet.seq is None or state.seq is None else packet.seq - state.seq

    if times and state.newest_us is not None:
        back_us = state.newest_us - times.typical_us
        ahead_us = times.start_us - state.newest_us
        if max(back_us, ahead_us) > limits.max_silence_us:
            return Classification(Continuity.RESTART, accepted)

        is_earlier = back_us > 0 and times.end_us <= state.newest_us
        was_overtaken = back_us == 0 and seq_step < 0
        if is_earlier or was_overtaken:
            if back_us <= limits.max_step_back_us:
                # If this packet had the next number, the one after it must not look like a gap.
                seq = packet.seq if seq_step == 1 else state.seq
                return Classification(Continuity.REPEAT, StreamState(seq, state.newest_us))
            if state.stepped_back or packet.confirmed or seq_step < 0:
                return Classification(Continuity.RESTART, accepted)
            return Classification(Continuity.REPEAT, state._replace(stepped_back=True))

    if seq_step < 0:
        return Classification(Continuity.RESTART, accepted)
    if seq_step > 1:
        return Classification(Continuity.GAP, accepted, lost_packets=seq_step - 1)
    # A step of 0 is in order too: some drivers leave the sequence number at 0.
    return Classification(Continuity.IN_ORDER, accepted)
