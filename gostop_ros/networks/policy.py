"""The policy's actor, its privileged critic, and the actor's export."""

import io
import warnings

import onnx
import torch
from torch import Tensor, nn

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
    exported = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # its successor needs onnxscript
        torch.onnx.export(
            nn.Sequential(*actor, odds),
            (torch.zeros(1, STATE_SIZE),),
            exported,  # type: ignore[arg-type]
            input_names=["state"],
            output_names=["stop_log_odds"],
            dynamic_axes={"state": {0: "batch"}, "stop_log_odds": {0: "batch"}},
            opset_version=17,
            dynamo=False,
        )
    model = onnx.load_from_string(exported.getvalue())
    onnx.helper.set_model_props(model, {"state": STATE_NAME})
    return bytes(model.SerializeToString())
