"""What was wrong with a recording, and was passed over."""

from dataclasses import dataclass

_COUNTED = {
    "bad_packets": "packets or rows that could not be read were skipped",
    "lost_packets": "packets are missing from the sequence",
    "stray_events": "events outside the sensor or out of time order were skipped",
    "stray_frames": "frames that were unreadable, or off the events' size or clock, were skipped",
    "clock_jumps": "jumps of the clock ended all tracks; after one back, times are counted on",
}


@dataclass
class ReadReport:
    """Counts over one reading of a recording."""

    cut_short: bool = False
    bad_packets: int = 0
    lost_packets: int = 0
    stray_events: int = 0
    stray_frames: int = 0
    clock_jumps: int = 0
    first_fault: str = ""

    def skip_packet(self, fault: object, count: int = 1) -> None:
        """Count something that could not be read."""
        self.bad_packets += count
        self.first_fault = self.first_fault or str(fault)

    def skip_frame(self, fault: object) -> None:
        """Count a frame that cannot be used."""
        self.stray_frames += 1
        self.first_fault = self.first_fault or str(fault)

    def warnings(self) -> list[str]:
        """A line for each kind of damage."""
        lines = ["it is cut short; all before the cut was read"] * self.cut_short
        lines += [f"{n} {text}" for name, text in _COUNTED.items() if (n := getattr(self, name))]
        return lines + [f"the first fault: {self.first_fault}"] * bool(self.first_fault)
