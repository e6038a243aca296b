"""Track a camera's arrays, all at once and then as a stream: `track_arrays.py CLIP.aedat4`."""

import sys

import dv_processing as dv

import gostop_ros

camera = dv.io.MonoCameraRecording(sys.argv[1])
batches = list(iter(camera.getNextEventBatch, None))
events = dv.EventStore()
for batch in batches:
    events.add(batch)

rows = gostop_ros.track(events.numpy(), size=camera.getEventResolution())
sure = rows[rows.state == gostop_ros.State.TRACKING]
print(f"{len(sure)} positions of {len(set(sure.id))} tracks")

tracker = gostop_ros.Tracker(camera.getEventResolution())
for batch in batches:
    tracker.update(batch)
for track in tracker.tracks:
    print(f"track {track.id} is at ({track.x:.1f}, {track.y:.1f})")
