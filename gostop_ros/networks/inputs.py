"""The shapes of the inputs that several networks share."""

import math
from dataclasses import dataclass

BINS = 5  # the time bins of a window's time surface
CHANNELS = 2 * BINS  # one for each bin and polarity


@dataclass(frozen=True)
class PolicyInputs:
    """The name and shape of each of a policy network's inputs, without the batch axis."""

    inputs: dict[str, tuple[int, ...]]

    @property
    def size(self) -> int:
        """The total number of values in all inputs."""
        return sum(map(math.prod, self.inputs.values()))
