"""The settings of a training run of `patchnet`. Reading them does not import torch."""

from dataclasses import dataclass

from gostop_ros.core.parameters import Settings, parameter


@dataclass(frozen=True)
class PatchNetConfig(Settings):
    """The size of a training run."""

    updates: int = parameter(60_000, "The number of optimiser steps.", bounds=(1, 10**8))
    batch: int = parameter(256, "The number of windows in each step.", bounds=(2, 16_384))
    reuse: float = parameter(
        6.0, "How often each collected window is trained on, on average.", bounds=(1, 1000)
    )
    replay_windows: int = parameter(
        400_000, "The number of recent windows to draw from. Each takes 9 kB.", bounds=(1, 10**7)
    )
    rate: float = parameter(1.0, "A factor on the learning rates.", bounds=(0.001, 10))
    seed: int = parameter(0, "Selects the scenes and the initial weights.", bounds=(0, 10_000))
    weights: str = parameter("", "Weights to start from. Empty starts from random ones.")
