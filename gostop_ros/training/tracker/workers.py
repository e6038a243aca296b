"""Practice tracks in worker processes, which write their windows into memory that is shared."""

import multiprocessing
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import cv2
import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array
from gostop_ros.networks.compact_layout import PATCH_PX, REFERENCE_PX
from gostop_ros.networks.inputs import CHANNELS
from gostop_ros.training.policy.episodes import make_episodes
from gostop_ros.training.tracker.rollout import TrackRollout, as_remembered

# A `Window`, and what else the network needs. All is float32, so that one copy uploads a batch.
ROW = np.dtype(
    [
        ("surface", "f4", (CHANNELS, PATCH_PX, PATCH_PX)),
        ("pose", "f4", 4),
        ("needed", "f4", 4),
        ("true_move", "f4", 4),
        ("visible", "f4"),
        ("reference", "f4", (1, REFERENCE_PX, REFERENCE_PX)),
        ("going_on", "f4", (1,)),  # 0 for a new track's first window
    ]
)
_MOVE_SIZE = 4
_LEAST_CORNERS = 8
_LEAVING_S = 1.0


class Squad(NamedTuple):
    """One worker's scenes, and its rows of the batch."""

    first_scene_seed: int
    scenes: int
    scene_s: float
    rows: range
    seed: Sequence[int]


def _practise(squad: Squad, shared_rows: Any, shared_moves: Any, learner: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the learner's to handle
    cv2.setNumThreads(1)
    filmed = make_episodes(squad.first_scene_seed, squad.scenes, squad.scene_s, _LEAST_CORNERS)
    episodes, rng = list(map(as_remembered, filmed)), np.random.default_rng(squad.seed)
    rows = np.frombuffer(shared_rows, ROW)
    moves = np.frombuffer(shared_moves, np.float32).reshape(-1, _MOVE_SIZE)
    tracks: dict[int, TrackRollout] = {}
    lifelike = False
    with suppress(EOFError, ConnectionError):  # the learner has ended
        while True:
            for index in squad.rows:
                if going_on := index in tracks:
                    tracks[index].follow(moves[index])
                    going_on = not tracks[index].over
                if not going_on:
                    tracks[index] = TrackRollout(episodes, rng, lifelike)
                rows[index] = (*tracks[index].next_window(), tracks[index].reference, going_on)
            learner.send(None)
            lifelike = learner.recv()


class RolloutWorkers:
    """Alternate `next_rows` and `follow`. The workers cut windows between the two."""

    def __init__(self, squads: Sequence[Squad]) -> None:
        spawning, tracks = multiprocessing.get_context("spawn"), squads[-1].rows.stop
        shared = [spawning.RawArray("f", tracks * size) for size in (ROW.itemsize // 4, _MOVE_SIZE)]
        self.rows, self._moves = (
            np.frombuffer(memoryview(each), np.float32).reshape(tracks, -1) for each in shared
        )
        self._pipes, self._workers = [], []
        for squad in squads:
            ours, theirs = spawning.Pipe()
            worker = spawning.Process(target=_practise, args=(squad, *shared, theirs), daemon=True)
            worker.start()
            theirs.close()
            self._pipes.append(ours)
            self._workers.append(worker)

    def next_rows(self) -> Array:
        """Wait for each track's next window. They stay as they are until `follow`."""
        with _while_all_work():
            for pipe in self._pipes:
                pipe.recv()
        return self.rows

    def follow(self, moves: Array, lifelike: bool) -> None:
        """Give each track the network's answer. `lifelike` is for those that start next."""
        self._moves[:] = moves
        with _while_all_work():
            for pipe in self._pipes:
                pipe.send(lifelike)

    def close(self) -> None:
        """End the workers."""
        for worker in self._workers:
            worker.terminate()
            worker.join(_LEAVING_S)


@contextmanager
def _while_all_work() -> Iterator[None]:
    try:
        yield
    except (EOFError, ConnectionError):
        raise GostopError("a training worker died. If memory ran out, use fewer scenes") from None
