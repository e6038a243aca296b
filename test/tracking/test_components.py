from gostop_ros.settings import TrackingSettings
from gostop_ros.tracking.components import TRACKERS


def test_the_trackers_that_can_be_chosen_are_those_in_the_table():
    assert set(TrackingSettings.declared()["tracker"].choices) == set(TRACKERS)
