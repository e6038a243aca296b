"""The policy's actor, its privileged critic, and the actor's export."""

import onnx
import torch
from torch import Tensor, nn

from gostop_ros.networks.export import to_onnx
from gostop_ros.tracking.gates.policy import STATE_NAME, STATE_SIZE


def _layers(inputs: int, width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU())


class ActorAndCritic(nn.Module):
    """Two separate networks, in the shape of Stable-Baselines3's `MlpExtractor`.

    The actor reads only the state, at the front of an observation. The critic reads all of it.
    """

    latent_dim_pi, latent_dim_vf = 32, 64

    def __init__(self, observation_size: int) -> None:
        super().__init__()
        self.actor = _layers(STATE_SIZE, self.latent_dim_pi)
        self.critic = _layers(observation_size, self.latent_dim_vf)

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        """Both networks' last hidden layers."""
        return self.forward_actor(observations), self.forward_critic(observations)

    def forward_actor(self, observations: Tensor) -> Tensor:
        """The actor's last hidden layer."""
        hidden: Tensor = self.actor(observations[:, :STATE_SIZE])
        return hidden

    def forward_critic(self, observations: Tensor) -> Tensor:
        """The critic's last hidden layer."""
        hidden: Tensor = self.critic(observations)
        return hidden


def export_actor(actor: nn.Sequential, action_logits: nn.Linear) -> bytes:
    """An ONNX graph from a batch of states to the log odds of stop, as one column."""
    odds = nn.Linear(action_logits.in_features, 1)
    odds.load_state_dict(
        {name: logits[1:] - logits[:1] for name, logits in action_logits.state_dict().items()}
    )
    actor_and_odds = nn.Sequential(*actor, odds)
    return to_onnx(
        actor_and_odds, {"state": (STATE_SIZE,)}, ["stop_log_odds"], {"state": STATE_NAME}
    )


def import_actor(graph: bytes) -> nn.Sequential:
    """The module that `export_actor` made a graph of."""
    width = ActorAndCritic.latent_dim_pi
    module = nn.Sequential(*_layers(STATE_SIZE, width), nn.Linear(width, 1))
    tensors = onnx.load_from_string(graph).graph.initializer
    module.load_state_dict({t.name: torch.tensor(onnx.numpy_helper.to_array(t)) for t in tensors})
    return module
