"""`gostop info`."""

import dataclasses
from typing import Any

from gostop_ros.cli.common import InputArgument, JsonFlag, print_results, warn, with_flags
from gostop_ros.settings import InputSettings


@with_flags(InputSettings.declared())
def info(recording_path: InputArgument, as_json: JsonFlag = False, **given: Any) -> None:
    """Show a recording's sensor size, contents and duration."""
    import numpy as np

    from gostop_ros.core.records import EventBatch, Frame
    from gostop_ros.streams.inputs import open_recording

    recording = open_recording(recording_path, InputSettings(**given))
    counts = dict.fromkeys(("events", "on_events", "frames", "imu_samples"), 0)
    end_us = recording.start_us
    for item in recording.items():
        end_us = item.t_us
        if isinstance(item, EventBatch):
            counts["events"] += len(item.events)
            counts["on_events"] += int(np.count_nonzero(item.events["on"]))
        elif isinstance(item, Frame):
            counts["frames"] += 1
        else:
            counts["imu_samples"] += len(item.samples)

    results = {
        "camera": recording.camera_name,
        "width": recording.size[0],
        "height": recording.size[1],
        **counts,
        "start_s": recording.start_us / 1e6,
        "duration_s": (end_us - recording.start_us) / 1e6,
        "calibration": recording.calibration.model if recording.calibration else None,
    }
    read_report = dataclasses.asdict(recording.report)
    del read_report["first_fault"]  # the warnings include it
    if not as_json:  # JSON keeps the zeros, so that every recording gives the same keys
        read_report = {name: count for name, count in read_report.items() if count}
    warn(recording.warnings())
    print_results(results | read_report, as_json)
