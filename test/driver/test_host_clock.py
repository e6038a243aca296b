import numpy as np
import pytest
from support.clips import events_of

from gostop_ros.core.records import EVENT, EventBatch, batch_of
from gostop_ros.driver.host_clock import HostClock, Stamper, TopicClock
from gostop_ros.streams.packets import Packet


@pytest.mark.parametrize("drift_ppm", [-150, 0, 150])
def test_follows_a_drifting_sensor_through_jitter_and_never_goes_back(drift_ppm):
    sensor_us = np.arange(0, 60_000_000, 2000)
    true_host_us = 10**15 + np.rint(sensor_us * (1 + drift_ppm / 1e6)).astype(int)
    delay_us = np.random.default_rng(0).exponential(1500, len(sensor_us)).astype(int)
    delay_us[0] = 30_000
    clock, mapped_us = HostClock(0, true_host_us[0] + delay_us[0]), []
    for sensor, host in zip(sensor_us.tolist(), (true_host_us + delay_us).tolist(), strict=True):
        assert clock.observe(sensor, host)
        mapped_us.append(sensor + clock.offset_us)
    assert (np.diff(mapped_us) > 0).all()
    assert np.abs(mapped_us - true_host_us)[200:].max() < 600


@pytest.mark.parametrize(
    ("sensor_step_us", "host_step_us"), [(-(10**7), 0), (10**7, 0), (0, -(10**7)), (0, 10**7)]
)
def test_a_jump_of_either_clock_starts_a_new_stream(sensor_step_us, host_step_us):
    stamper, packets = Stamper(), []
    for t_us in range(10**8, 10**8 + 3_000_000, 1000):
        jumped = t_us > 10**8 + 500_000
        sensor_us, host_us = t_us + jumped * sensor_step_us, 10**15 + t_us + jumped * host_step_us
        packets += stamper.stamp([EventBatch(events_of((sensor_us, 1, 1, 1)), sensor_us)], host_us)
    assert [packet.seq for packet in packets].count(0) == 2
    assert packets[-1].batch.t_us == host_us


def test_a_late_event_is_kept_in_order():
    stamper = Stamper()
    stamper.stamp([EventBatch(events_of(), 5000)], 5000)
    (packet,) = stamper.stamp([EventBatch(events_of((4000, 1, 1, 1), (6000, 2, 2, 0)), 6000)], 6000)
    assert packet.batch.events["t_us"].tolist() == [5000, 6000]


def test_a_burst_is_split_into_packets_that_join_up():
    events = np.zeros(100_000, EVENT)
    events["t_us"] = np.arange(100_000) // 100
    packets = Stamper().stamp([EventBatch(events, 1000)], 1000)
    assert [len(packet.batch.events) for packet in packets] == [40_000, 40_000, 20_000]
    assert [packet.start_us for packet in packets[1:]] == [p.batch.t_us for p in packets[:-1]]


def test_another_drivers_drifting_clock_is_followed_and_its_drift_reported():
    topic_clock = TopicClock()
    for t_us in range(0, 60_000_000, 10_000):
        batch = batch_of(events_of(*((t_us + step_us, 1, 1, 1) for step_us in (0, 5000, 9999))))
        host_us = 10**15 + round(batch.t_us * 1.0001)
        topic_clock.observe(Packet(0, t_us, batch), host_us + t_us % 70_000 // 20)
    assert topic_clock.host_us(batch.t_us) == pytest.approx(host_us, abs=500)
    assert topic_clock.clock.drift_us == pytest.approx(6000, abs=500)
    assert topic_clock.host_us(10**12) < host_us + 10**8  # never far in the future
