import dv_processing as dv
import numpy as np
import pytest
from support.fake_davis import ManualClock

from gostop_ros.core.records import EventBatch, Frame, ImuBatch
from gostop_ros.driver.source import Playback, SourceEndedError
from gostop_ros.simulation.render import render
from gostop_ros.simulation.scenes import Scene
from gostop_ros.streams import dv_data
from gostop_ros.streams.aedat import Recording, write_recording


def contents(items):
    events = [e for item in items if isinstance(item, EventBatch) for e in item.events.tolist()]
    frames = [
        (item.t_us, item.exposure_us, item.image.tobytes())
        for item in items
        if isinstance(item, Frame)
    ]
    imu = np.concatenate([item.samples for item in items if isinstance(item, ImuBatch)])
    return events, frames, imu["t_us"].tolist()


@pytest.fixture
def written(tmp_path):
    items = list(render(Scene("handheld", 0, 0.2, (64, 48))))
    write_recording(tmp_path / "a.aedat4", "DAVIS346_test", (64, 48), items)
    return items, Recording(tmp_path / "a.aedat4")


def test_round_trip(written):
    items, recording = written
    assert (recording.size, recording.camera_name) == ((64, 48), "DAVIS346_test")
    assert contents(list(recording.items())) == contents(items)


def test_playback_gives_everything_once_and_nothing_early(written):
    items, recording = written
    clock = ManualClock()
    playback = Playback(recording, clock)
    played = []
    sensor_us = recording.start_us
    with pytest.raises(SourceEndedError):  # noqa: PT012
        while True:
            due = playback.read()
            played += due
            assert max(item.t_us for item in due) == sensor_us
            assert (due[-1].events["t_us"] >= sensor_us - 1000).all()
            clock.now_us += 1000
            sensor_us += 1000
    assert contents(played) == contents(items)


def test_dv_processing_reads_what_is_written(tmp_path):
    items = list(render(Scene("handheld", 0, 0.2, (64, 48))))
    write_recording(tmp_path / "a.aedat4", "a <b>", (64, 48), items)
    file = dv.io.MonoCameraRecording(str(tmp_path / "a.aedat4"))
    assert (file.getCameraName(), tuple(file.getEventResolution())) == ("a <b>", (64, 48))
    read = [
        *dv_data.drain(file.getNextEventBatch, dv_data.event_batch),
        *dv_data.drain(file.getNextFrame, dv_data.frame),
        *dv_data.drain(file.getNextImuBatch, dv_data.imu_batch),
    ]
    assert contents(read) == contents(items)
    middle = [event for event in contents(items)[0] if 90_000 <= event[0] < 120_000]
    assert file.getEventsTimeRange(90_000, 120_000).numpy().tolist() == middle  # by the index
    gyros = [
        np.concatenate([item.samples["gyro_rad_s"] for item in each if isinstance(item, ImuBatch)])
        for each in (read, items)
    ]
    assert gyros[0] == pytest.approx(gyros[1], abs=1e-5)
