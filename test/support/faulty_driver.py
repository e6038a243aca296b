"""The real driver node, on a fake camera that shows the endless scene and fails on command.

`python faulty_driver.py LAP USB_FOLDER [ROS arguments]` reads lines of `fault number` from stdin.
"""

import sys
import threading
import time
from pathlib import Path

import dv_processing as dv
import fake_davis
import numpy as np
from endless import LAP_US, SIZE
from event_camera_msgs.msg import EventPacket
from rclpy.serialization import deserialize_message, serialize_message

from gostop_ros.core.clock import steady_us
from gostop_ros.core.records import EVENT
from gostop_ros.nodes.driver.node import DriverNode
from gostop_ros.nodes.process import run

orders = {}


def read_orders():
    for line in sys.stdin:
        fault, number = line.split()
        orders[fault] = int(number)


def spend(fault):
    """Whether a fault that was ordered for some number of times is due once more."""
    if due := orders.get(fault, 0) > 0:
        orders[fault] -= 1
    return due


class Store:
    """Stands for a dv.EventStore, which can only be filled an event at a time."""

    def __init__(self, events):
        self._events = events

    def __len__(self):
        return len(self._events)

    def numpy(self):
        return self._events

    def getHighestTime(self):
        return int(self._events["t_us"][-1])


class EndlessDavis(fake_davis.FakeDavis):
    def __init__(self, deviceToOpen):
        super().__init__(deviceToOpen)
        self._read_to_us = self._frames_to_us = steady_us()
        self._zero_us = self._read_to_us - 60_000_000

    def getEventResolution(self):
        return SIZE

    def getNextImuBatch(self):
        return None

    def getNextEventBatch(self):
        if (now_us := steady_us()) - self._read_to_us < 300:
            return None
        if spend("reset_sensor_clock"):
            self._zero_us = self._read_to_us
        laps, start_us = divmod(self._read_to_us, LAP_US)
        end_us = min(now_us - laps * LAP_US, LAP_US)
        events = EVENTS[slice(*EVENTS_US.searchsorted([start_us, end_us]))].copy()
        if spend("flash_on") or spend("flash_off"):
            flash = np.zeros(SIZE[0] * SIZE[1], EVENT)
            flash["y"], flash["x"] = np.divmod(np.arange(len(flash)), SIZE[0])
            flash["t_us"] = np.linspace(start_us, end_us - 1, len(flash))
            flash["on"] = "flash_off" not in orders
            events = np.concatenate([events, flash], dtype=EVENT)
            events = events[np.argsort(events["t_us"], kind="stable")]
        events["t_us"] += laps * LAP_US + fake_davis.SENSOR_CLOCK_OFFSET_US - self._zero_us
        self._read_to_us = laps * LAP_US + end_us
        return Store(events)

    def getNextFrame(self):
        waits_us = (FRAMES_US - self._frames_to_us - 1) % LAP_US + 1
        if (t_us := self._frames_to_us + int(waits_us.min())) > self._read_to_us - 5000:
            return None
        self._frames_to_us = t_us
        sensor_us = t_us + fake_davis.SENSOR_CLOCK_OFFSET_US - self._zero_us
        return dv.Frame(sensor_us, IMAGES[waits_us.argmin()])


class BadWire:
    """Each fault but `lose` strikes one packet in twenty, so that tracking goes on between them."""

    def __init__(self, publisher):
        self._publisher, self._count, self._held = publisher, 0, []

    def __getattr__(self, name):
        return getattr(self._publisher, name)

    def publish(self, message):
        self._count += 1
        sent, self._held = [message, *self._held], []
        if spend("lose"):
            sent = []
        elif self._count % 20 == 0:
            if spend("repeat"):
                sent = [message, message]
            elif spend("reorder"):
                sent, self._held = [], [message]
            elif spend("malform"):
                sent = [malformed(message, orders["malform"])]
        for each in sent:
            self._publisher.publish(each)


def malformed(message, kind):
    data = message if isinstance(message, bytes) else serialize_message(message)
    if kind % 5 == 0:
        return data[:40]
    packet = deserialize_message(data, EventPacket)
    field, value = [
        ("events", b"\xff\xff" * 50),
        ("encoding", "\n"),
        ("width", 0),
        ("time_base", 2**64 - 1),
    ][kind % 5 - 1]
    setattr(packet, field, value)
    return packet


class FaultyDriver(DriverNode):
    def create_publisher(self, kind, *arguments, **options):
        publisher = super().create_publisher(kind, *arguments, **options)
        return BadWire(publisher) if kind is EventPacket else publisher


if __name__ == "__main__":
    lap = np.load(sys.argv[1])
    EVENTS, IMAGES, FRAMES_US = lap["events"].astype(EVENT), lap["images"], lap["frames_us"]
    EVENTS_US = EVENTS["t_us"].copy()
    true_time_ns = time.time_ns
    time.time_ns = lambda: true_time_ns() + 1000 * orders.get("host_step_us", 0)
    threading.Thread(target=read_orders, daemon=True).start()
    run(lambda: FaultyDriver(fake_davis.Port(Path(sys.argv[2]), device=EndlessDavis).bus))
