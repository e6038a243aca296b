"""The settings of a training run of the compact network. Reading them does not import torch."""

from dataclasses import dataclass
from typing import NamedTuple

from gostop_ros.core.errors import GostopError

_FIRST_SCENE_SEED = 50_000  # halfway between the first scene seeds of the policy's runs
_SCENE_SEEDS_PER_RUN = 100_000


class Shard(NamedTuple):
    """One worker's share of a run: its scenes, and its rows of the batch."""

    first_scene_seed: int
    scenes: int
    scene_s: float
    rows: range
    rng_seed: tuple[int, ...]


@dataclass(frozen=True)
class TrackerConfig:
    """The size of a training run. Checkpoints store these fields by name.

    Attributes:
        updates: The number of optimiser steps.
        scenes: The number of simulated scenes.
        seed: Selects the scenes and the initial weights.
        tracks: The batch size.
        workers: The number of processes that render scenes and cut windows.
        windows: The consecutive windows of each track that one update backpropagates through.
        scene_s: The length of a scene.
        updates_per_checkpoint: How often the weights are saved and the progress is reported.
    """

    updates: int = 32_000
    scenes: int = 640
    seed: int = 0
    tracks: int = 48
    workers: int = 1
    windows: int = 3
    scene_s: float = 0.5
    updates_per_checkpoint: int = 250

    def __post_init__(self) -> None:
        if self.workers > min(self.scenes, self.tracks):
            raise GostopError(f"{self.workers} workers need as many scenes and tracks, or more")

    def shards(self, first_update: int) -> list[Shard]:
        """Divide the scenes and tracks among the workers, for a run from `first_update` on."""

        def share(total: int, worker: int) -> range:
            return range(total * worker // self.workers, total * (worker + 1) // self.workers)

        first_seed = _FIRST_SCENE_SEED + self.seed * _SCENE_SEEDS_PER_RUN
        return [
            Shard(
                first_scene_seed=first_seed + share(_SCENE_SEEDS_PER_RUN, worker).start,
                scenes=len(share(self.scenes, worker)),
                scene_s=self.scene_s,
                rows=share(self.tracks, worker),
                rng_seed=(self.seed, first_update, worker),
            )
            for worker in range(self.workers)
        ]
