"""Send the package's `logging` records to a terminal, or to a ROS node's logger."""

import logging
import sys
from collections.abc import Callable

Writer = Callable[[str], object]


class _Handler(logging.Handler):
    def __init__(self, info: Writer, warning: Writer) -> None:
        super().__init__()
        self._info = info
        self._warning = warning

    def emit(self, record: logging.LogRecord) -> None:
        write = self._warning if record.levelno >= logging.WARNING else self._info
        write(record.getMessage())


def send_logs_to(info: Writer, warning: Writer) -> None:
    """Pass each log message of the package to `info` or `warning`, by its level."""
    logger = logging.getLogger("gostop_ros")
    logger.setLevel(logging.INFO)
    logger.handlers = [_Handler(info, warning)]


def send_logs_to_stderr() -> None:
    """Print the package's messages on standard error, with a prefix on warnings."""
    send_logs_to(
        lambda text: print(text, file=sys.stderr, flush=True),
        lambda text: print(f"warning: {text}", file=sys.stderr, flush=True),
    )
