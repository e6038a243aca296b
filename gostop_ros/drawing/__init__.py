"""Pictures and videos of tracks."""
