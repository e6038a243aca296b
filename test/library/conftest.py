import numpy as np
import pytest


@pytest.fixture(scope="session")
def table(clip):
    """The clip's events as rows of seconds, x, y and a polarity of -1 or 1."""
    events = clip.events
    return np.column_stack([events["t_us"] / 1e6, events["x"], events["y"], 2 * events["on"] - 1])


@pytest.fixture(scope="session")
def frames(clip):
    """The clip's frames as keywords, in floats and seconds."""
    return {
        "images": np.array([frame.image / 255 for frame in clip.frames], np.float32),
        "image_times": np.array([frame.t_us / 1e6 for frame in clip.frames]),
        "exposures": np.array([frame.exposure_us / 1e6 for frame in clip.frames]),
    }
