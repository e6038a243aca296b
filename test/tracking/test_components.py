from gostop_ros.settings import TRACKER_NAMES
from gostop_ros.tracking.components import TRACKERS


def test_the_trackers_that_can_be_chosen_are_those_in_the_table():
    assert set(TRACKER_NAMES) == set(TRACKERS)
