"""The settings of a training run of the judge. Reading them does not import torch."""

from dataclasses import dataclass

from gostop_ros.core.parameters import Settings, parameter


@dataclass(frozen=True)
class JudgeConfig(Settings):
    """The size of a training run."""

    scenes: int = parameter(
        180, "The number of scenes. One in six is kept for validation.", bounds=(1, 10**5)
    )
    updates: int = parameter(1500, "The number of optimiser steps.", bounds=(1, 10**7))
    seed: int = parameter(0, "Selects the scenes and the initial weights.", bounds=(0, 10_000))
