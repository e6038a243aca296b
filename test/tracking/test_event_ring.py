from support.clips import events_of

from gostop_ros.tracking.event_ring import EventRing


def test_lone_events_are_unsupported_and_hot_pixels_are_dropped():
    ring = EventRing((40, 40))
    hot = [(t_us, 30, 30, 1) for t_us in range(30_000, 60_000, 1000)]
    ring.append(events_of((0, 5, 5, 1), (1000, 6, 5, 0), (20_000, 5, 6, 1), *hot))
    kept = ring.between(0, 10**6, read=ring.head)
    assert kept["supported"][:3].tolist() == [0, 1, 0]
    assert len(kept) == 3 + 4
