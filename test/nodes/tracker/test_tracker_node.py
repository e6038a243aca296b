import signal
import sys

import numpy as np
import pytest
from event_camera_msgs.msg import EventPacket
from geometry_msgs.msg import Point
from gostop.msg import FeatureTracks
from gostop.srv import AddFeatures, RemoveFeatures
from sensor_msgs.msg import CameraInfo, Image, PointCloud
from sensor_msgs.srv import SetCameraInfo
from std_srvs.srv import Trigger
from support.clips import detected_truth
from support.commands import PROJECT, gostop
from support.endless import tracking
from support.graph import values

from gostop_ros.core.records import Frame
from gostop_ros.nodes.common.messages import read_pixels, stamp_us
from gostop_ros.simulation.motion import STEP_US
from gostop_ros.simulation.scenes import Scene
from gostop_ros.simulation.tabletop import CALIBRATION
from gostop_ros.streams.calibration.intrinsics import saved_path, write_calibration
from gostop_ros.streams.inputs import open_recording
from gostop_ros.streams.track_files import read_seeds
from gostop_ros.tracking.tracks import Loss, State, positions

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def still(tmp_path_factory):
    """Long enough that it does not loop during a test."""
    path = tmp_path_factory.mktemp("still") / "still.aedat4"
    gostop("simulate", "still", path, "--seconds", 15)
    return path


def start(graph, source, **tracker_parameters):
    tracks = graph.hear(FeatureTracks, "tracker/tracks")
    driver = graph.start("driver", source=str(source), loop=True, wait_for="tracker")
    tracker = graph.start("tracker", **tracker_parameters)
    graph.next(tracks)
    return tracks, driver, tracker


def test_the_messages_constants_are_the_engines():
    assert all(getattr(FeatureTracks, member.name) == member for member in (*State, *Loss))


def test_published_tracks_are_true_at_their_stamps_and_each_loop_is_an_epoch(graph, recording):
    # A slow machine holds this many quick tracks only with the cheap tracker.
    tracks, _, _ = start(graph, recording, tracker="align")
    images = graph.hear(Image, "davis/image_raw")
    for _ in range(10):  # a busy machine may shed tracks for a while
        first_epoch = graph.next(tracks).epoch
        graph.until(lambda e=first_epoch: len({message.epoch for message in tracks} - {e}) == 2)
        epoch = sorted({message.epoch for message in tracks})[-2]
        loop = [message for message in tracks if message.epoch == epoch]
        if min(len(message.id) for message in loop[20:]) >= 25:
            break
    assert set(loop[-1].loss_reason) >= {FeatureTracks.RESET}
    periods_us = np.diff([stamp_us(message.header.stamp) for message in loop])
    assert np.median(periods_us) in (5000, 4000)  # if a busy machine stretches the tick
    assert np.median([len(tracking(message)) for message in loop]) >= 25

    # Truth and tracker both take corners of the first frame, which is stamped at 2.5 ms.
    start_us = stamp_us(loop[0].header.stamp)
    frame_us = min(
        (stamp_us(image.header.stamp) for image in images), key=lambda t: abs(t - start_us)
    )
    first_frame = next(
        item for item in open_recording(recording).items() if isinstance(item, Frame)
    )
    seeds = positions(read_seeds(recording.with_suffix(".seeds.txt")))
    truth = detected_truth(Scene("handheld", 1, 2), first_frame, seeds)
    errors_px = []
    for message in loop[20:-5:10]:
        true_xy = truth.xy[:, (stamp_us(message.header.stamp) - frame_us) // STEP_US]
        distances_px = np.linalg.norm(
            np.column_stack([message.x, message.y])[:, None] - true_xy, axis=2
        )
        errors_px.append(np.sort(distances_px.min(axis=0))[4])
    assert max(errors_px) < 1.5


def test_points_are_added_clicked_removed_and_reset(graph, still):
    tracks, _, _ = start(graph, still, detect=False)
    overlays, seeds = (
        graph.hear(Image, "tracker/overlay"),
        read_seeds(still.with_suffix(".seeds.txt")),
    )
    image = graph.next(graph.hear(Image, "davis/image_raw"))
    graph.status("tracker: frames", lambda status: status.level == b"\0")
    (_, _, x, y), (_, _, click_x, click_y) = seeds[:2].tolist()
    added = graph.call(
        AddFeatures, "tracker/add_features", stamp=image.header.stamp, x=[x, 999.0], y=[y, 5.0]
    )
    assert (list(added.id), added.reason) == (
        [0, -1],
        ["", "(999, 5) is outside the 346 x 260 image"],
    )
    message = graph.next(tracks, lambda message: tracking(message) == [0])
    assert (message.epoch, message.chosen) == (added.epoch, [True])
    assert (message.x[0], message.y[0]) == pytest.approx((x, y), abs=0.3)

    clicks = graph.node.create_publisher(Point, "tracker/overlay_mouse_left", 1)
    graph.until(clicks.get_subscription_count)
    graph.next(overlays)
    clicks.publish(Point(x=click_x, y=click_y))
    graph.next(tracks, lambda message: tracking(message) == [0, 1])
    blue, green, _ = read_pixels(graph.next(overlays))[int(y) - 3, int(x)].tolist()
    assert green > blue + 100

    assert graph.call(RemoveFeatures, "tracker/remove_features", epoch=1, id=[0]).removed == [False]
    assert graph.call(RemoveFeatures, "tracker/remove_features", id=[0, 9]).removed == [True, False]
    assert graph.call(Trigger, "tracker/reset").success
    graph.until(lambda: tracks and tracks[-1].epoch != added.epoch)
    losses = [(i, why) for m in tracks for i, why in zip(m.id, m.loss_reason, strict=True) if why]
    assert losses == [(0, FeatureTracks.REMOVED), (1, FeatureTracks.RESET)]


def test_live_parameters_change_and_the_rest_refuse(graph, still):
    tracks, _, _ = start(graph, still)
    graph.next(tracks, lambda message: len(tracking(message)) == 32)
    assert graph.set_parameter("tracker", "max_tracks", 5).successful
    assert graph.set_parameter("tracker", "gate", "time:20").successful
    graph.next(tracks, lambda message: list(message.window_s) == pytest.approx([0.02] * 5))
    assert values(graph.status("tracker: back end"))["gate"] == "time:20"
    assert "gate must be" in graph.set_parameter("tracker", "gate", "often").reason
    assert (
        "max_tracks must be a whole number"
        in graph.set_parameter("tracker", "max_tracks", "9").reason
    )
    assert "read-only" in graph.set_parameter("tracker", "tick_ms", 2.0).reason
    del graph.statuses["tracker: publishers"]  # it has no metric
    ours = [
        values(status) for name, status in graph.statuses.items() if name.startswith("tracker: ")
    ]
    assert len(ours) == 10
    assert all({"WARN at", "ERROR at", "remedy"} <= set(status) for status in ours)


def test_a_calibration_is_saved_adopted_live_and_loaded_next_time(graph, still):
    tracks, driver, _ = start(graph, still)
    assert len(graph.next(tracks, tracking).x_normalized) == 0
    info = CameraInfo(
        width=346,
        height=260,
        distortion_model="plumb_bob",
        d=[0.0] * 5,
        k=np.array([200.0, 0, 173, 0, 200, 130, 0, 0, 1]),
    )
    assert graph.call(SetCameraInfo, "davis/set_camera_info", camera_info=info).success
    message = graph.next(tracks, lambda message: len(message.x_normalized))
    assert list(message.x_normalized) == pytest.approx(
        [(x - 173) / 200 for x in message.x], abs=1e-5
    )
    info.width = 640
    assert (
        "640 x 260"
        in graph.call(SetCameraInfo, "davis/set_camera_info", camera_info=info).status_message
    )
    assert saved_path("DAVIS346_sim").exists()

    assert driver.interrupt() == 0
    graph.start("driver", source=str(still))
    assert graph.next(graph.hear(CameraInfo, "davis/camera_info")).k[0] == 200


def test_tracks_stop_claiming_to_be_fresh_when_the_driver_goes(graph, still):
    tracks, driver, tracker = start(graph, still)
    graph.next(tracks, tracking)
    driver.interrupt()
    graph.until(lambda: tracks and set(tracks[-1].loss_reason) == {FeatureTracks.EVENTS_MISSED})
    assert set(tracks[-2].state) == {FeatureTracks.COASTING}
    assert tracks[-2].header.stamp == tracks[-1].header.stamp
    assert tracker.interrupt() == 0


def test_it_names_the_topics_that_it_waits_for_and_survives_bad_packets(graph):
    tracker = graph.start("tracker", "-r", "__ns:=/left", image_topic="/cam/image")
    assert (
        "waiting for events on /left/davis/events"
        in graph.status("left/tracker: event rate").message
    )
    frames = graph.status("left/tracker: frames")
    assert "no frames on /cam/image: tracking runs on events alone" in frames.message
    assert frames.level == b"\0"
    assert "waiting for events on /left/davis/events" in tracker.output
    publisher = graph.node.create_publisher(EventPacket, "/left/davis/events", 1)
    bad = EventPacket(width=346, height=260, encoding="evt2")
    graph.node.create_timer(0.1, lambda: publisher.publish(bad))
    graph.status("left/tracker: event rate", lambda status: "encoded as 'evt2'" in status.message)


def test_the_example_prints_tracks(graph, still):
    start(graph, still)
    example = graph.spawn(sys.executable, "-u", PROJECT / "examples/print_tracks.py")
    graph.until(lambda: "feature 31 at (" in example.output)
    example.send_signal(signal.SIGHUP)
    example.wait(20)


def test_vins_gets_the_tracks_at_each_frames_stamp_with_new_ids_in_each_epoch(
    graph, recording, tmp_path
):
    write_calibration(lens := tmp_path / "lens.yaml", "sim", CALIBRATION)
    mono, fusion = (graph.hear(PointCloud, f"tracker/vins_{name}") for name in ("mono", "fusion"))
    tracks, images = (
        graph.hear(FeatureTracks, "tracker/tracks"),
        graph.hear(Image, "davis/image_raw"),
    )
    graph.start("tracker", input=str(recording), calibration=str(lens), loop=True, rate=0.5)
    graph.until(lambda: len({message.epoch for message in tracks}) == 2)
    second_epoch_us = stamp_us(tracks[-1].header.stamp)
    graph.until(lambda: mono and stamp_us(mono[-1].header.stamp) > second_epoch_us + 200_000)
    ids_by_epoch = [set(), set()]
    for cloud in mono:
        ids_by_epoch[stamp_us(cloud.header.stamp) >= second_epoch_us] |= set(
            cloud.channels[0].values
        )
    assert max(ids_by_epoch[0]) < min(ids_by_epoch[1])

    cloud = mono[15]
    t_us = stamp_us(cloud.header.stamp)
    assert t_us in [stamp_us(image.header.stamp) for image in images]
    ids, u, v, *velocity = (np.array(channel.values) for channel in cloud.channels)
    assert len(ids) > 20
    points = np.array([(point.x, point.y, point.z) for point in cloud.points])
    assert points[:, :2] == pytest.approx(CALIBRATION.normalised(np.column_stack([u, v])), abs=1e-5)
    assert (points[:, 2] == 1).all()
    message = min(tracks, key=lambda message: abs(stamp_us(message.header.stamp) - t_us))
    rows = [list(message.id).index(i) for i in ids]
    assert np.median(np.abs(np.array(message.x)[rows] - u)) < 0.5
    true_velocity = np.median([message.vx_px_s, message.vy_px_s], axis=1) / CALIBRATION.k[0]
    assert np.median(velocity, axis=1) == pytest.approx(true_velocity, abs=0.1)
    (twin,) = (each for each in fusion if each.header == cloud.header)
    assert [twin.channels[i] for i in (0, 2, 3, 4, 5)] == cloud.channels
    assert not np.any([twin.channels[i].values for i in (1, 6, 7, 8)])


def test_the_gpu_preset_runs_live_with_onnx_runtime_standing_in(graph, recording):
    tracks, _, tracker = start(graph, recording, preset="gpu", device="cpu", max_tracks=8)
    graph.next(tracks, lambda message: len(tracking(message)) == 8)
    back_end = values(graph.status("tracker: back end"))
    assert back_end["tracker"] == "blinktrack-compact in ONNX Runtime on the CPU"
    assert back_end["gate"] == "policy policy_compact.onnx in ONNX Runtime on the CPU"
    assert "preset gpu: a 0.4 ms tick and 8 tracks" in tracker.output


def test_a_tracker_that_is_too_slow_refuses_to_run_live(graph, synthetic_checkpoints):
    tracker = graph.start(
        "tracker",
        tracker="blinktrack",
        weights=str(synthetic_checkpoints["blinktrack"]),
        device="cpu",
    )
    assert tracker.wait(240) == 1
    assert "but live tracking allows 10" in tracker.output
