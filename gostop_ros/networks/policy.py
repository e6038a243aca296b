"""The policy's actor, its privileged critic, and the actor's export to ONNX and back."""

import math
from collections.abc import Mapping

import onnx
import torch
from torch import Tensor, nn

from gostop_ros.networks.export import to_onnx
from gostop_ros.networks.inputs import PolicyInputs

_ACTOR_WIDTH = 32
_CRITIC_WIDTH = 64


def _mlp(inputs: int, width: int, with_output: bool) -> nn.Sequential:
    """Return two hidden layers, followed by a scalar output layer if `with_output`."""
    layers = nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU())
    # This is made even if it is not used. It draws random numbers, so leaving it out would change
    # the policy that each seed trains.
    output_layer = nn.Linear(width, 1)
    if with_output:
        layers.append(output_layer)
    return layers


class _SurfaceNetwork(nn.Module):
    """The paper's network: two convolutions, then an MLP that also reads the scalar inputs.

    The names of its layers are the names of the tensors in a policy's file.
    """

    def __init__(self, shape: tuple[int, ...], scalars: int, width: int, with_output: bool) -> None:
        super().__init__()
        channels, side_px, _ = shape
        stride = 2 * (side_px // 31)  # patches of 31 and 62 px both give a 15 x 15 map
        self.encoder = nn.Sequential(
            nn.Conv2d(channels, 16, stride + 1, stride),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3, 2),
            nn.ReLU(),
            nn.Flatten(),
        )
        features = self.encoder(torch.zeros(1, *shape)).shape[1]
        self.layers = _mlp(features + scalars, width, with_output)

    def forward(self, surface: Tensor, scalars: Tensor) -> Tensor:
        output: Tensor = self.layers(torch.cat([self.encoder(surface), scalars], dim=1))
        return output


def _network(
    state: PolicyInputs, extra_inputs: int, width: int, with_output: bool = False
) -> nn.Module:
    """Return a network that reads a state and `extra_inputs` more numbers."""
    if "surface" in state.inputs:
        scalars = 1 + extra_inputs  # such a state's one scalar is the window's length
        return _SurfaceNetwork(state.inputs["surface"], scalars, width, with_output)
    return _mlp(state.size + extra_inputs, width, with_output)


class ActorAndCritic(nn.Module):
    """Two separate networks, with the interface of Stable-Baselines3's `MlpExtractor`.

    An observation is the flattened state, followed by the privileged inputs. The actor reads only
    the state, and the critic reads all of it.
    """

    latent_dim_pi = _ACTOR_WIDTH
    latent_dim_vf = _CRITIC_WIDTH

    def __init__(self, state: PolicyInputs, observation_size: int) -> None:
        super().__init__()
        self._state = state
        self.actor = _network(state, 0, _ACTOR_WIDTH)
        self.critic = _network(state, observation_size - state.size, _CRITIC_WIDTH)

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        """Return the last hidden layers of the actor and the critic."""
        return self.forward_actor(observations), self.forward_critic(observations)

    def forward_actor(self, observations: Tensor) -> Tensor:
        """Return the actor's last hidden layer."""
        return self._run(self.actor, observations[:, : self._state.size])

    def forward_critic(self, observations: Tensor) -> Tensor:
        """Return the critic's last hidden layer."""
        return self._run(self.critic, observations)

    def _run(self, network: nn.Module, inputs: Tensor) -> Tensor:
        """Run a network on flat inputs, giving the time surface its shape back if there is one."""
        arguments = [inputs]
        if "surface" in self._state.inputs:
            shape = self._state.inputs["surface"]
            size = math.prod(shape)
            arguments = [inputs[:, :size].unflatten(1, shape), inputs[:, size:]]
        hidden: Tensor = network(*arguments)
        return hidden


def export_actor(
    actor: nn.Module,
    action_logits: nn.Linear,
    state: PolicyInputs,
    masked_inputs: Tensor,
    metadata: Mapping[str, str],
) -> bytes:
    """Return an ONNX graph from a batch of states to the log odds of stopping: (batch, 1).

    Args:
        actor: `ActorAndCritic.actor`.
        action_logits: The layer from the actor's last hidden layer to the logits of go and stop.
        state: The inputs that the actor reads.
        masked_inputs: The indices of a pooled state that were zero throughout training. Their
            weights are untrained, so they are zeroed.
        metadata: Custom metadata to store in the file.
    """
    module = _network(state, 0, _ACTOR_WIDTH, with_output=True)
    module.load_state_dict(actor.state_dict(), strict=False)  # the actor has no output layer
    linear_layers = [layer for layer in module.modules() if isinstance(layer, nn.Linear)]
    # The log odds are the logit of stop (row 1) less the logit of go (row 0).
    log_odds = {name: rows[1:] - rows[:1] for name, rows in action_logits.state_dict().items()}
    linear_layers[-1].load_state_dict(log_odds)
    linear_layers[0].weight.data[:, masked_inputs] = 0
    return to_onnx(module, state.inputs, ["stop_log_odds"], metadata)


def import_actor(graph: bytes, state: PolicyInputs) -> nn.Module:
    """Rebuild the torch module of a graph that `export_actor` made."""
    module = _network(state, 0, _ACTOR_WIDTH, with_output=True)
    parsed = onnx.load_from_string(graph).graph
    tensors = {
        initializer.name: torch.tensor(onnx.numpy_helper.to_array(initializer))
        for initializer in parsed.initializer
    }
    # The exporter stores equal tensors once, and names the duplicates with Identity nodes.
    for node in parsed.node:
        if node.op_type == "Identity":
            tensors[node.output[0]] = tensors[node.input[0]]
    module.load_state_dict(tensors)
    return module
