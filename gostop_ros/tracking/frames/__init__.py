"""Use frames: keep the recent ones, and match tracks against them."""
