import numpy as np
import pytest

from gostop_ros.core.errors import GostopError
from gostop_ros.servoing.hand_eye import StaticTransforms

QUARTER_TURN = (0, 0, 0.5**0.5, 0.5**0.5)
NO_TURN = (0, 0, 0, 1)


def arm():
    tree = StaticTransforms()
    tree.add("world", "base", (5, 0, 0, *NO_TURN))
    tree.add("flange", "tool0", (0, 0, 0.1, *QUARTER_TURN))
    tree.add("flange", "bracket", (0.05, 0, 0, *QUARTER_TURN))
    tree.add("/bracket", "optical", (0.02, 0, 0, *QUARTER_TURN))
    return tree


def test_the_camera_is_found_through_a_frame_that_it_shares_with_the_tool():
    expected = [[0, -1, 0, 0.02], [1, 0, 0, -0.05], [0, 0, 1, -0.1], [0, 0, 0, 1]]
    np.testing.assert_allclose(arm().camera_in_tool("optical", "/tool0"), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("link", "tool", "cause"),
    [
        (("a", "b", (0, 0, 0, *NO_TURN)), "base", "does not join 'optical' to 'base'"),
        (("optical", "bracket", (0, 0, 0, *NO_TURN)), "tool0", "does not join"),
        (("bracket", "optical", (20, 0, 0, *NO_TURN)), "tool0", "'optical' must be.*metres"),
        (("bracket", "optical", (0,) * 7), "tool0", "unit quaternion"),
    ],
)
def test_a_missing_link_a_loop_and_a_bad_pose_are_refused(link, tool, cause):
    tree = arm()
    tree.add(*link)
    with pytest.raises(GostopError, match=cause):
        tree.camera_in_tool("optical", tool)
