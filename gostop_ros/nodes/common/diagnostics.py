"""Publish REP 107 diagnostics: metrics, their thresholds, and remedies."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue

OK, WARN, ERROR = range(3)
PERIOD_US = 1_000_000


@dataclass(frozen=True)
class Status:
    """One line of the robot monitor. `name` is the part of the node that it describes."""

    name: str
    level: int
    message: str
    values: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class Thresholds:
    """When a metric is a warning or an error. If `error` is below `warn`, low values are bad."""

    name: str
    metric: str
    warn: float
    error: float
    remedy: str

    def status(self, value: float, others: Mapping[str, object] | None = None) -> Status:
        """Return the status for a value of the metric. `others` are shown beside it."""
        level = self._level(value)
        message = f"{self.metric}: {_text(value)}"
        if level != OK:
            message += f". {self.remedy}"
        values = {
            self.metric: value,
            **(others or {}),
            "WARN at": self.warn,
            "ERROR at": self.error,
            "remedy": self.remedy,
        }
        return Status(self.name, level, message, values)

    def _level(self, value: float) -> int:
        sign = 1 if self.error > self.warn else -1
        if sign * value >= sign * self.error:
            return ERROR
        if sign * value >= sign * self.warn:
            return WARN
        return OK


def _text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return str(value)


class DiagnosticsPublisher:
    """Publishes a node's statuses, each named `namespace/node: name`."""

    def __init__(self, node: Any) -> None:
        self._node = node
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)

    def publish(self, hardware_id: str, statuses: Iterable[Status]) -> None:
        """Send one DiagnosticArray."""
        node_name = self._node.get_fully_qualified_name().lstrip("/")
        message = DiagnosticArray()
        message.header.stamp = self._node.get_clock().now().to_msg()
        for status in statuses:
            values = [KeyValue(key=key, value=_text(value)) for key, value in status.values.items()]
            message.status.append(
                DiagnosticStatus(
                    level=bytes([status.level]),
                    name=f"{node_name}: {status.name}",
                    message=status.message,
                    hardware_id=hardware_id,
                    values=values,
                )
            )
        self._publisher.publish(message)
