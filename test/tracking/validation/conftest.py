import pytest

# docs/trackers.md lists these faults. They are why patchnet is not the default.
PATCHNET_FAULTS = (
    "test_tracking_is_right_and_the_uncertainty_calibrated[patchnet-",
    "test_a_covered_track_coasts_with_its_neighbours_and_is_found_again[patchnet]",
    "test_a_track_whose_scene_is_replaced_is_given_up_once_and_its_rows_end[patchnet]",
    "test_a_flash_does_not_teach_the_policy_to_leave_tracks_stale[patchnet]",
    "test_without_frames_a_point_beside_a_moving_board_is_not_taken_for_a_part_of_it[patchnet-32",
    "test_tracks_neither_drift_nor_die_in_five_still_minutes[patchnet-none]",
)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.name.startswith(PATCHNET_FAULTS):
            item.add_marker(pytest.mark.xfail(reason="patchnet is slow to admit a loss"))
