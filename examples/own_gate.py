"""A gate of your own. Run it from this folder, with `--gate own_gate:MotionGate`."""

from gostop_ros.tracking.windows import AskRule

MOVE_PX = 1.5
MOST_EVENTS = 400


class MotionGate:
    """Stops a window once its feature should have moved 1.5 px, or has fired many events."""

    # It is first asked at 30 events or 20 ms, and no window lasts over 250 ms.
    rule = AskRule(supported_events=30, length_us=20_000, longest_us=250_000)

    def decide(self, slots, windows, ring, now_us):
        """Return one bool for each slot: true for stop, and false for go."""
        length_s = (now_us - windows["start_us"][slots]) / 1e6
        has_moved = windows["speed_px_s"][slots] * length_s >= MOVE_PX
        return has_moved | (windows["supported"][slots] >= MOST_EVENTS)
