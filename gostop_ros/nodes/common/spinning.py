"""Run a node's callbacks, and wait for messages without paying for rclpy's executor.

One pass through the executor costs more than tracking a packet does, even if it finds no work.
"""

from collections.abc import Sequence
from typing import Any

from rclpy.executors import SingleThreadedExecutor
from rclpy.impl.implementation_singleton import rclpy_implementation

from gostop_ros.core.clock import steady_us

_FULL_PASS_PERIOD_US = 1_000_000  # for what only the executor sees, such as warnings of wrong QoS


class WaitSet:
    """Waits on up to a fixed number of subscriptions and services, as the executor does."""

    def __init__(self, node: Any, subscriptions: int, services: int = 0) -> None:
        counts = (subscriptions, 0, 0, 0, services, 0)  # no guards, timers, clients or events
        self._handle = rclpy_implementation.WaitSet(*counts, node.context.handle)

    def wait(
        self, timeout_us: int, subscriptions: Sequence[Any], services: Sequence[Any] = ()
    ) -> bool:
        """Wait until one of them has something to take, and return whether one has."""
        handle = self._handle
        handle.clear_entities()
        for subscription in subscriptions:
            handle.add_subscription(subscription.handle)
        for service in services:
            handle.add_service(service.handle)
        handle.wait(1000 * timeout_us)
        return any(map(handle.get_ready_entities, ("subscription", "service")))

    def is_ready(self, subscription_index: int) -> bool:
        """Return whether one of the last wait's subscriptions has a message."""
        return bool(self._handle.is_ready("subscription", subscription_index))


class Spinner:
    """A node's executor. Close it: one that is left to the garbage collector prints a traceback."""

    def __init__(self, node: Any) -> None:
        self._executor = SingleThreadedExecutor(context=node.context)
        self._executor.add_node(node)
        self._node = node
        self._full_pass_at_us = 0

    def spin_once(self, timeout_s: float) -> None:
        """Run one callback, waiting for it if need be."""
        self._executor.spin_once(timeout_sec=timeout_s)

    def serve_waiting(self) -> None:
        """Run the callback of a waiting message or request. With none, this costs little."""
        node = self._node
        subscriptions = list(filter(self._executor.can_execute, node.subscriptions))
        services = list(node.services)
        has_work = WaitSet(node, len(subscriptions), len(services)).wait(0, subscriptions, services)
        now_us = steady_us()
        if has_work or now_us >= self._full_pass_at_us:
            self._full_pass_at_us = now_us + _FULL_PASS_PERIOD_US
            self.spin_once(0)  # this one may only end the executor's previous pass
            self.spin_once(0)

    def close(self) -> None:
        """Shut the executor down."""
        self._executor.shutdown()
