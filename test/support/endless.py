"""A scene that circles for ever by the steady clock, so that any process can tell the truth."""

import time

import numpy as np
from gostop.msg import FeatureTracks

from gostop_ros.core.clock import steady_us
from gostop_ros.nodes.common.messages import stamp_us
from gostop_ros.simulation.motion import STEP_US
from gostop_ros.simulation.render import render_all
from gostop_ros.simulation.scenes import Scene
from gostop_ros.simulation.sensor import SensorModel

SIZE = (200, 150)
LAP_US = 1_000_000
_RUN_UP_US = 200_000
_RADIUS_PX = 12  # so 75 px/s: a stamp that is 60 ms out shows as a wrong position
WRONG_PX = 4.0  # of which the motion since a track's last stop takes up to 2


def shift_px(t_us):
    angle = 2 * np.pi * (np.asarray(t_us) % LAP_US) / LAP_US
    return _RADIUS_PX * np.stack([np.cos(angle), np.sin(angle)], axis=-1)


def write_lap(path):
    scene = Scene("still", 1, (_RUN_UP_US + LAP_US) / 1e6, SIZE)
    sparing = SensorModel(on_contrast=0.4, off_contrast=0.4)  # of the test machine's cores
    scene.sensor = sparing
    scene.layers[0].warps[:, :, 2] += shift_px(np.arange(scene.steps) * STEP_US - _RUN_UP_US)
    events, frames = render_all(scene)
    events["t_us"] -= _RUN_UP_US
    frames = [frame for frame in frames if frame.t_us > _RUN_UP_US]
    np.savez(
        path,
        events=events[(events["t_us"] >= 0) & (events["t_us"] < LAP_US)],
        images=[frame.image for frame in frames],
        frames_us=[frame.t_us - _RUN_UP_US for frame in frames],
    )
    return path


def host_lead_us():
    """The host's clock less the steady one. A delay between the two readings only lowers it."""
    return max(time.time_ns() // 1000 - steady_us() for _ in range(5))


def tracking(message):
    return [
        i for i, s in zip(message.id, message.state, strict=True) if s == FeatureTracks.TRACKING
    ]


def errors_px(messages, step_us=0):
    """How far each TRACKING position is, at its stamp, from the scene point where it began."""
    lead_us, origins, errors = host_lead_us() + step_us, {}, []
    for message in messages:
        points = np.column_stack([message.x, message.y])
        points = points - shift_px(stamp_us(message.header.stamp) - lead_us)
        for track_id, state, point in zip(message.id, message.state, points.tolist(), strict=True):
            if state == FeatureTracks.TRACKING:
                x, y = origins.setdefault((message.epoch, track_id), point)
                errors.append(((point[0] - x) ** 2 + (point[1] - y) ** 2) ** 0.5)
    return np.array(errors)
