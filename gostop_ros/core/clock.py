"""The host's monotonic clock."""

import time


def steady_us() -> int:
    """A clock that never steps."""
    return time.monotonic_ns() // 1000
