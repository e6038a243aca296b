"""dv-processing's event LK tracker, which the benchmarks compare gostop with."""

from typing import Any

import dv_processing as dv

from gostop_ros.core.records import EventBatch
from gostop_ros.streams.recording import Recording

_RATE_HZ = 200
_TRACKS = 30


def new_tracker(size: tuple[int, int]) -> Any:
    """Return an `EventFeatureLKTracker` for a sensor of a size."""
    tracker = dv.features.EventFeatureLKTracker.RegularTracker(size)
    tracker.setFramerate(_RATE_HZ)
    tracker.setMaxTracks(_TRACKS)
    return tracker


def event_stores(recording: Recording) -> list[Any]:
    """Return a recording's batches of events in the form that the tracker takes."""
    stores = []
    for item in recording.items():
        if isinstance(item, EventBatch) and len(item.events):
            store = dv.EventStore()
            for event in item.events.tolist():
                store.push_back(*event)
            stores.append(store)
    return stores
