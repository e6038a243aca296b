"""Compile a live tracker's kernels, or load them, before a real stream has to wait for that."""

import dataclasses

from gostop_ros.core.records import EventBatch, Frame
from gostop_ros.live.presets import LiveSetup
from gostop_ros.live.supervisor import LiveSupervisor
from gostop_ros.simulation.render import render
from gostop_ros.simulation.scenes import Scene
from gostop_ros.simulation.tabletop import CALIBRATION
from gostop_ros.streams.codecs.event_messages import compile_decoders
from gostop_ros.streams.packets import Packetizer

_SIZE = (128, 96)
_SECONDS = 0.25
_MAX_TRACKS = 12  # enough for an object


def warm_up(setup: LiveSetup) -> None:
    """Track a short simulated clip, with an object, by a node's gate and tracker."""
    compile_decoders()
    max_tracks = min(setup.components.tracker.capacity, _MAX_TRACKS)
    settings = dataclasses.replace(
        setup.settings,
        detect=True,
        detect_region="",
        detect_mask="",
        frame_delay_ms=20.0,
        max_tracks=max_tracks,
        object="30,20,60,50" if max_tracks == _MAX_TRACKS else "",
        object_size="0.06,0.05" if max_tracks == _MAX_TRACKS else "",
    )
    supervisor = LiveSupervisor(dataclasses.replace(setup, settings=settings), lambda *_: None)
    supervisor.objects.calibration = dataclasses.replace(CALIBRATION, size=_SIZE)
    packetizer = Packetizer(0)
    for item in render(Scene("handheld", 1, _SECONDS, _SIZE)):
        if isinstance(item, Frame):
            supervisor.add_frame(item)
        elif isinstance(item, EventBatch):
            for packet in packetizer.cut(item):
                supervisor.add_packet(_SIZE, packet)
