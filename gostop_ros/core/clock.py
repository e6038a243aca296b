"""The host's monotonic clock."""

import time


def steady_us() -> int:
    """Return the time in microseconds on a clock that is never set, and so never jumps."""
    return time.monotonic_ns() // 1000
