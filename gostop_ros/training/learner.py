"""A tracker network with its optimisers, its learning rate's schedule and its checkpoint."""

import pickle
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from gostop_ros.core.errors import GostopError
from gostop_ros.core.outputs import replacing

_WARM_UP_UPDATES = 50
_DECAY_FRACTION = 0.6  # the learning rate falls linearly over this last part of the run
_MAX_GRADIENT_NORM = 2.0


class Learner:
    """Trains the hidden layers' matrices with Muon, and all other parameters with AdamW.

    Args:
        network: The network, on its device.
        heads: The layers whose weights are not hidden.
        config: The run's settings, which a checkpoint must match. `updates` is its length.
        rate: A factor on the learning rates.
    """

    def __init__(
        self,
        network: nn.Module,
        heads: Collection[nn.Module],
        config: Mapping[str, Any],
        rate: float = 1.0,
    ) -> None:
        self.network = network
        self.update = 0
        self._config = dict(config)
        head_parameters = {parameter for head in heads for parameter in head.parameters()}
        self._hidden_weights = []
        other_parameters = []
        for parameter in network.parameters():
            if parameter.ndim > 1 and parameter not in head_parameters:
                self._hidden_weights.append(parameter)
            else:
                other_parameters.append(parameter)
        # Muon takes only matrices, so it is given two-dimensional views of the weights.
        self._hidden_matrices = [weight.detach().flatten(1) for weight in self._hidden_weights]
        self._optimizers = (
            torch.optim.Muon(self._hidden_matrices, lr=0.01 * rate, weight_decay=0.02),
            torch.optim.AdamW(other_parameters, lr=0.003 * rate, weight_decay=0),
        )

    def learn(self, loss: Tensor) -> None:
        """Take one optimiser step."""
        self.network.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), _MAX_GRADIENT_NORM)
        for matrix, weight in zip(self._hidden_matrices, self._hidden_weights, strict=True):
            matrix.grad = None if weight.grad is None else weight.grad.flatten(1)
        self.update += 1
        warm_up = self.update / _WARM_UP_UPDATES
        decay = (1.01 - self.update / self._config["updates"]) / _DECAY_FRACTION
        for optimizer in self._optimizers:
            optimizer.param_groups[0]["lr"] = min(warm_up, 1, decay) * optimizer.defaults["lr"]
            optimizer.step()  # type: ignore[no-untyped-call]

    def write_weights(self, path: Path) -> None:
        """Write the network's weights as a safetensors file."""
        tensors = {key: value.contiguous() for key, value in self.network.state_dict().items()}
        with replacing(path) as scratch:
            safetensors.torch.save_file(tensors, scratch)

    def save(self, path: Path) -> None:
        """Write a checkpoint that `resume` can read."""
        states = [component.state_dict() for component in (self.network, *self._optimizers)]
        with replacing(path) as scratch:
            torch.save({"plan": self._config, "update": self.update, "parts": states}, scratch)

    def resume(self, path: Path) -> None:
        """Load a checkpoint, unless it is damaged or from a run with other settings."""
        try:
            checkpoint = torch.load(path, "cpu", weights_only=True)
        except (RuntimeError, EOFError, pickle.UnpicklingError):
            raise GostopError(f"the checkpoint {path} is damaged: delete it") from None
        if checkpoint["plan"] != self._config:
            raise GostopError(
                f"{path} is from a run with other settings: repeat them, or delete it"
            )
        network_state, *optimizer_states = checkpoint["parts"]
        self.network.load_state_dict(network_state)
        for optimizer, state in zip(self._optimizers, optimizer_states, strict=True):
            optimizer.load_state_dict(state)
        self.update = checkpoint["update"]
