"""The report of what had to be skipped while a recording was read."""

from dataclasses import dataclass

_COUNTER_DESCRIPTIONS = {
    "bad_packets": "packets or rows that could not be read were skipped",
    "lost_packets": "packets are missing from the sequence",
    "stray_events": "events outside the sensor or out of time order were skipped",
    "stray_frames": "frames that were unreadable, or had the wrong size or time, were skipped",
    "clock_jumps": "jumps of the clock ended all tracks; times after a jump back were shifted",
    "skipped_silences": "silences were skipped as gaps, because there are hardly any events",
}


@dataclass
class ReadReport:
    """The problems met in one pass over a recording. `gostop info --json` uses these names."""

    cut_short: bool = False
    bad_packets: int = 0
    lost_packets: int = 0
    stray_events: int = 0
    stray_frames: int = 0
    clock_jumps: int = 0
    skipped_silences: int = 0
    first_fault: str = ""

    def skip_packet(self, cause: object, count: int = 1) -> None:
        """Count packets, chunks or rows that could not be read."""
        self.bad_packets += count
        self.note_cause(cause)

    def skip_frame(self, cause: object) -> None:
        """Count a frame that cannot be used."""
        self.stray_frames += 1
        self.note_cause(cause)

    def note_cause(self, cause: object) -> None:
        """Keep the cause of a problem, if it is the first."""
        if not self.first_fault:
            self.first_fault = str(cause)

    def warnings(self) -> list[str]:
        """Return one line for each kind of problem, and one for the first cause."""
        lines = []
        if self.cut_short:
            lines.append("it is cut short; all before the cut was read")
        for name, description in _COUNTER_DESCRIPTIONS.items():
            count = getattr(self, name)
            if count:
                lines.append(f"{count} {description}")
        if self.first_fault:
            lines.append(f"the first fault: {self.first_fault}")
        return lines
