"""Find the camera's pose on the tool among TF's static transforms."""

from collections.abc import Sequence

import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.pose_text import check_pose
from gostop_ros.core.poses import pose_from_quaternion
from gostop_ros.core.records import Array


class StaticTransforms:
    """The tree of fixed frames. A camera that a moving joint parts from the tool is not on it."""

    def __init__(self) -> None:
        self._links: dict[str, tuple[str, Sequence[float]]] = {}  # by child: its parent and pose

    def add(self, parent: str, child: str, pose: Sequence[float]) -> None:
        """Set a frame's parent, and its pose there as x, y, z, qx, qy, qz and qw."""
        self._links[child.lstrip("/")] = (parent.lstrip("/"), pose)

    def camera_in_tool(self, camera_frame: str, tool_frame: str) -> Array:
        """Return the 4 x 4 pose of one frame in the other.

        Raises:
            GostopError: No chain of transforms joins them, or one in it is not a valid pose.
        """
        above_camera = self._ancestors(camera_frame)
        above_tool = self._ancestors(tool_frame)
        shared = next((frame for frame in above_camera if frame in above_tool), None)
        if shared is None:
            raise GostopError(
                f"/tf_static does not join {camera_frame!r} to {tool_frame!r}."
                " Publish the hand-eye transform there, or set camera_in_tool"
            )
        camera = self._composed(above_camera[: above_camera.index(shared)])
        tool = self._composed(above_tool[: above_tool.index(shared)])
        return np.linalg.solve(tool, camera)

    def _ancestors(self, frame: str) -> list[str]:
        """Return a frame, its parent, and so on up to the root or around a loop."""
        chain = [frame.lstrip("/")]
        while chain[-1] in self._links:
            parent, _ = self._links[chain[-1]]
            if parent in chain:
                break
            chain.append(parent)
        return chain

    def _composed(self, chain: list[str]) -> Array:
        """Return the pose of a chain's first frame in the parent of its last."""
        pose = np.eye(4)
        for frame in chain:
            _, numbers = self._links[frame]
            try:
                check_pose(numbers)
            except ValueError as expected:
                raise GostopError(f"in /tf_static, {frame!r} must be at {expected}") from None
            pose = pose_from_quaternion(numbers) @ pose
        return pose
