"""The engine, its gates and its trackers."""
