"""Send the package's `logging` records to a node's ROS logger."""

from rclpy.node import Node

from gostop_ros.core.logs import send_logs_to


def forward_logs(node: Node) -> None:
    """Log the package's messages under a node's name."""
    logger = node.get_logger()
    # rclpy ties a severity to each call site, so the two levels need a line each.
    send_logs_to(
        lambda text: logger.info(text),  # noqa: PLW0108
        lambda text: logger.warning(text),  # noqa: PLW0108
    )
