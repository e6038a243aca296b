"""Worker processes that run the training tracks, and write their windows into shared memory."""

import multiprocessing
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any

import cv2
import numpy as np

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array
from gostop_ros.networks.compact_layout import PATCH_PX, REFERENCE_PX
from gostop_ros.networks.inputs import CHANNELS
from gostop_ros.training.policy.episodes import make_episodes
from gostop_ros.training.tracker.config import Shard
from gostop_ros.training.tracker.rollout import TrackRollout, with_filtered_events

# The fields of a `Window`, then the network's other inputs. All are float32, so that a batch is
# one array, which is uploaded in one copy.
SAMPLE = np.dtype(
    [
        ("surface", "f4", (CHANNELS, PATCH_PX, PATCH_PX)),
        ("pose", "f4", 4),
        ("target_move", "f4", 4),
        ("true_move", "f4", 4),
        ("visible", "f4"),
        ("reference", "f4", (1, REFERENCE_PX, REFERENCE_PX)),
        ("continues", "f4", (1,)),  # 0 for a new track's first window, which resets the memory
    ]
)
_SAMPLE_SIZE = SAMPLE.itemsize // np.dtype(np.float32).itemsize
_MOVE_SIZE = 4
_MIN_CORNERS = 8
_JOIN_TIMEOUT_S = 1.0


def _as_rows(shared: Any, row_size: int) -> Array:
    """Return a view of shared memory as float32 rows."""
    return np.frombuffer(shared, np.float32).reshape(-1, row_size)


def _run_worker(shard: Shard, shared_samples: Any, shared_moves: Any, trainer: Connection) -> None:
    """Render a shard's scenes, then fill its rows of each batch until the trainer ends."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the trainer handles Ctrl-C
    cv2.setNumThreads(1)
    rendered = make_episodes(shard.first_scene_seed, shard.scenes, shard.scene_s, _MIN_CORNERS)
    episodes = [with_filtered_events(episode) for episode in rendered]
    rng = np.random.default_rng(shard.rng_seed)
    samples = np.frombuffer(shared_samples, SAMPLE)
    moves = _as_rows(shared_moves, _MOVE_SIZE)
    tracks: dict[int, TrackRollout] = {}
    fine_tune = False
    with suppress(EOFError, ConnectionError):  # the trainer has ended
        while True:
            for row in shard.rows:
                continues = False
                if row in tracks:
                    tracks[row].apply_move(moves[row])
                    continues = not tracks[row].is_over
                if not continues:
                    tracks[row] = TrackRollout(episodes, rng, fine_tune)
                samples[row] = (*tracks[row].next_window(), tracks[row].reference, continues)
            trainer.send(None)
            fine_tune = trainer.recv()


@contextmanager
def _reporting_dead_workers() -> Iterator[None]:
    try:
        yield
    except (EOFError, ConnectionError):
        raise GostopError("a training worker died. If memory ran out, use fewer scenes") from None


class RolloutWorkers:
    """One process for each shard. Call `next_samples` and `apply_moves` in turn.

    Attributes:
        samples: The shared batch: one flattened `SAMPLE` for each track.
    """

    def __init__(self, shards: Sequence[Shard]) -> None:
        context = multiprocessing.get_context("spawn")
        tracks = shards[-1].rows.stop
        shared_samples = context.RawArray("f", tracks * _SAMPLE_SIZE)
        shared_moves = context.RawArray("f", tracks * _MOVE_SIZE)
        self.samples = _as_rows(shared_samples, _SAMPLE_SIZE)
        self._moves = _as_rows(shared_moves, _MOVE_SIZE)
        self._pipes = []
        self._processes = []
        for shard in shards:
            trainer_end, worker_end = context.Pipe()
            arguments = (shard, shared_samples, shared_moves, worker_end)
            process = context.Process(target=_run_worker, args=arguments, daemon=True)
            process.start()
            worker_end.close()  # so that the pipe breaks if the worker dies
            self._pipes.append(trainer_end)
            self._processes.append(process)

    def next_samples(self) -> Array:
        """Wait for every track's next window, and return `samples`, valid until `apply_moves`."""
        with _reporting_dead_workers():
            for pipe in self._pipes:
                pipe.recv()
        return self.samples

    def apply_moves(self, moves: Array, fine_tune: bool) -> None:
        """Give each track the network's move. `fine_tune` applies to tracks that start next."""
        self._moves[:] = moves
        with _reporting_dead_workers():
            for pipe in self._pipes:
                pipe.send(fine_tune)

    def close(self) -> None:
        """End the worker processes."""
        for process in self._processes:
            process.terminate()
            process.join(_JOIN_TIMEOUT_S)
