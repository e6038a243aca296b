"""REP 107 diagnostics: figures, their thresholds, and what to do about them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue

OK, WARN, ERROR = range(3)
PERIOD_US = 1_000_000


@dataclass(frozen=True)
class Status:
    """One line of the robot monitor."""

    part: str
    level: int
    message: str
    values: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class Limit:
    """A figure's thresholds. If `error` is below `warn`, it is low values that are bad."""

    part: str
    figure: str
    warn: float
    error: float
    remedy: str

    def status(self, value: float, others: Mapping[str, object] | None = None) -> Status:
        """Judge a value; `others` are shown beside it."""
        sign = 1 if self.error > self.warn else -1
        level = sum(sign * value >= sign * threshold for threshold in (self.warn, self.error))
        summary = f"{self.figure}: {_text(value)}"
        thresholds = {"WARN at": self.warn, "ERROR at": self.error, "remedy": self.remedy}
        values = {self.figure: value, **(others or {}), **thresholds}
        return Status(self.part, level, f"{summary}. {self.remedy}" if level else summary, values)


def _text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return str(value)


class DiagnosticsPublisher:
    """Publishes a node's statuses, as `namespace/node: part`."""

    def __init__(self, node: Any) -> None:
        self._node = node
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)

    def publish(self, hardware_id: str, statuses: Iterable[Status]) -> None:
        """Send one DiagnosticArray."""
        message, node_name = DiagnosticArray(), self._node.get_fully_qualified_name().lstrip("/")
        message.header.stamp = self._node.get_clock().now().to_msg()
        message.status = [
            DiagnosticStatus(
                level=bytes([status.level]),
                name=f"{node_name}: {status.part}",
                message=status.message,
                hardware_id=hardware_id,
                values=[
                    KeyValue(key=key, value=_text(value)) for key, value in status.values.items()
                ],
            )
            for status in statuses
        ]
        self._publisher.publish(message)
