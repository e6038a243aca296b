import dataclasses

import numpy as np
import pytest
from matplotlib.backend_bases import KeyEvent, MouseButton, MouseEvent
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from support.commands import refusal

from gostop_ros.benchmarks.speed.clips import Clip
from gostop_ros.core.errors import GostopError
from gostop_ros.drawing.picker import Picker, Still, still_at


class Window:
    """A picker on a bright square, and a mouse that is placed in the image's pixels."""

    def __init__(self):
        grey = np.zeros((120, 160), np.uint8)
        grey[40:80, 50:110] = 200
        self.canvas = FigureCanvasAgg(Figure(dpi=200))
        self.picker = Picker(self.canvas.figure, Still(0, np.dstack([grey] * 3), grey))
        (self.axes,) = self.canvas.figure.axes

    def drag(self, start, end=None, button=MouseButton.LEFT):
        for name, xy in (("button_press_event", start), ("button_release_event", end or start)):
            event = MouseEvent(name, self.canvas, *self.axes.transData.transform(xy), button)
            self.canvas.callbacks.process(name, event)

    def press(self, key):
        self.canvas.callbacks.process("key_press_event", KeyEvent("", self.canvas, key))


def test_a_click_is_a_point_and_a_drag_either_way_is_a_box_within_the_image():
    window = Window()
    window.drag((50, 40))
    window.drag((112, 83), (47, 38))
    window.drag((100, 60), (190, 140))
    window.drag((109, 79))
    window.drag((5, 5), button=MouseButton.RIGHT)
    window.press("enter")
    assert window.picker.is_finished
    assert window.picker.points == pytest.approx(np.array([[50, 40]]), abs=0.2)
    assert window.picker.boxes == [(47, 38, 65, 45), (100, 60, 59, 59)]


@pytest.mark.parametrize(("end", "reason"), [(None, "no corner"), ((60, 14), "16 px across")])
def test_what_cannot_be_tracked_is_refused_with_the_reason(end, reason):
    window = Window()
    window.drag((12, 12), end)
    assert reason in window.axes.get_title()
    assert len(window.picker.points) == len(window.picker.boxes) == 0


def test_escape_keeps_nothing():
    window = Window()
    window.drag((50, 40))
    window.press("escape")
    assert window.picker.is_finished
    assert len(window.picker.points) == 0


def test_a_still_is_the_next_frame_that_shows_something_or_else_the_events(clip):
    first, second, *_ = clip.frames
    black = dataclasses.replace(first, image=0 * first.image)
    recording = Clip(clip.scene.size, clip.events, [black, second])
    assert still_at(recording, recording.start_us).t_us == second.t_us
    from_events = still_at(recording, 300_000)
    assert 300_000 < from_events.t_us < 400_000
    assert (from_events.rgb.max(axis=2) > 60).mean() > 0.02
    with pytest.raises(GostopError, match="shows nothing"):
        still_at(recording, 10**7)


@pytest.mark.slow
def test_pick_says_that_it_needs_a_display(recording, tmp_path, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    assert "needs a display" in refusal("pick", recording, "--output", tmp_path / "seeds.txt")
    assert not (tmp_path / "seeds.txt").exists()
