"""The policy's actor, its privileged critic, and the actor's export."""

import math
from collections.abc import Mapping

import onnx
import torch
from torch import Tensor, nn

from gostop_ros.networks.export import to_onnx
from gostop_ros.networks.inputs import PolicyInputs


def _layers(inputs: int, width: int) -> list[nn.Module]:
    return [nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()]


class _SurfaceNetwork(nn.Module):
    """The paper's: two convolutions, then linear layers that also get the other numbers."""

    def __init__(self, shape: tuple[int, ...], others: int, width: int, head: bool) -> None:
        super().__init__()
        stride = 2 * (shape[1] // 31)
        self.encoder = nn.Sequential(
            nn.Conv2d(shape[0], 16, stride + 1, stride), nn.ReLU(),
            nn.Conv2d(16, 32, 3, 2), nn.ReLU(), nn.Flatten(),
        )  # fmt: skip
        features = self.encoder(torch.zeros(1, *shape)).shape[1]
        self.layers = nn.Sequential(
            *_layers(features + others, width), *[nn.Linear(width, 1)] * head
        )

    def forward(self, surface: Tensor, others: Tensor) -> Tensor:
        hidden: Tensor = self.layers(torch.cat([self.encoder(surface), others], dim=1))
        return hidden


def _network(state: PolicyInputs, extra_inputs: int, width: int, head: bool = False) -> nn.Module:
    if shape := state.inputs.get("surface"):
        return _SurfaceNetwork(shape, 1 + extra_inputs, width, head)
    return nn.Sequential(*_layers(state.size + extra_inputs, width), *[nn.Linear(width, 1)] * head)


class ActorAndCritic(nn.Module):
    """Two separate networks, in the shape of Stable-Baselines3's `MlpExtractor`.

    The actor reads only the state, at the front of an observation. The critic reads all of it.
    """

    latent_dim_pi, latent_dim_vf = 32, 64

    def __init__(self, state: PolicyInputs, observation_size: int) -> None:
        super().__init__()
        self._state = state
        self.actor = _network(state, 0, self.latent_dim_pi)
        self.critic = _network(state, observation_size - state.size, self.latent_dim_vf)

    def _run(self, network: nn.Module, inputs: Tensor) -> Tensor:
        if shape := self._state.inputs.get("surface"):
            cells = math.prod(shape)
            hidden: Tensor = network(inputs[:, :cells].unflatten(1, shape), inputs[:, cells:])
        else:
            hidden = network(inputs)
        return hidden

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        """Both networks' last hidden layers."""
        return self.forward_actor(observations), self.forward_critic(observations)

    def forward_actor(self, observations: Tensor) -> Tensor:
        """The actor's last hidden layer."""
        return self._run(self.actor, observations[:, : self._state.size])

    def forward_critic(self, observations: Tensor) -> Tensor:
        """The critic's last hidden layer."""
        return self._run(self.critic, observations)


def export_actor(
    actor: nn.Module, action_logits: nn.Linear, state: PolicyInputs, unseen: Tensor,
    metadata: Mapping[str, str],
) -> bytes:  # fmt: skip
    """An ONNX graph from a batch of states to the log odds of stop, as one column.

    `unseen` are the places of a pooled state that were zero throughout training.
    """
    module = _network(state, 0, ActorAndCritic.latent_dim_pi, head=True)
    module.load_state_dict(actor.state_dict(), strict=False)
    first, *_, odds = (layer for layer in module.modules() if isinstance(layer, nn.Linear))
    odds.load_state_dict(
        {name: logits[1:] - logits[:1] for name, logits in action_logits.state_dict().items()}
    )
    first.weight.data[:, unseen] = 0
    return to_onnx(module, state.inputs, ["stop_log_odds"], metadata)


def import_actor(graph: bytes, state: PolicyInputs) -> nn.Module:
    """The module that `export_actor` made a graph of."""
    module = _network(state, 0, ActorAndCritic.latent_dim_pi, head=True)
    parsed = onnx.load_from_string(graph).graph
    tensors = {t.name: torch.tensor(onnx.numpy_helper.to_array(t)) for t in parsed.initializer}
    copies = [node for node in parsed.node if node.op_type == "Identity"]  # of equal tensors
    module.load_state_dict(tensors | {node.output[0]: tensors[node.input[0]] for node in copies})
    return module
