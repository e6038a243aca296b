"""The learned gate of the GoStop paper."""

from pathlib import Path
from typing import Any

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array
from gostop_ros.inference.network import Network
from gostop_ros.inference.onnx_runtime import Session
from gostop_ros.inference.runner import BackEnd
from gostop_ros.settings import policy_name
from gostop_ros.tracking.event_ring import EventRing
from gostop_ros.tracking.gates.states import STATES, ask_rule


def shipped_policy(tracker: str) -> Path:
    """Return the path of a tracker's default policy."""
    return Path(__file__).parents[2] / "weights" / f"policy_{policy_name(tracker)}.onnx"


class PolicyFile:
    """A policy's ONNX file, read and checked.

    Attributes:
        network: The graph, for a back end to load.
        state: What the policy sees.
        rule: When it is asked.
        tracker: The tracker that it was trained for, or None if the file does not say.
    """

    def __init__(self, path: Path) -> None:
        graph = path.read_bytes()
        session = Session(str(path), graph)
        state_name = session.metadata.get("state", "")
        if not state_name or session.output_names != ["stop_log_odds"]:
            raise GostopError(f"{path} is not a policy: make one with `gostop train policy`")
        if state_name not in STATES or session.row_shapes != STATES[state_name].inputs:
            raise GostopError(
                f"{path} is not a policy for a state that this version can give: it reads"
                f" {state_name[:60]!r} as {session.row_shapes}"
            )
        every_us = session.metadata.get("asked_every_us", "0")
        if not (every_us.isdecimal() and len(every_us) < 7):
            raise GostopError(f"{path} is not a policy: its asked_every_us is {every_us[:60]!r}")
        self.tracker = session.metadata.get("tracker")
        self.state = STATES[state_name]
        self.rule = ask_rule(int(every_us))

        def torch_module() -> Any:
            from gostop_ros.networks.policy import import_actor

            return import_actor(graph, self.state)

        is_pooled = len(self.state.inputs) == 1
        batch_sizes = (16, 64, 256) if is_pooled else (4, 16, 64)
        self.network = Network(path.stem, graph, torch_module, batch_sizes)


class PolicyGate:
    """Runs a policy network on all the asked windows at once, and takes its likelier action."""

    def __init__(self, path: Path, back_end: BackEnd, tracker: str) -> None:
        policy = PolicyFile(path)
        _, (self._runner,) = back_end.load(policy.network, slots=0)
        self._read_state = policy.state.read
        self.rule = policy.rule
        self.description = f"policy {path.name} in {back_end.description}"
        if policy.tracker not in (None, tracker):
            self.description += f", which was trained for {policy.tracker[:60]} and not {tracker}"

    def decide(self, slots: Array, windows: Array, ring: EventRing, now_us: int) -> Array:
        """Stop where the network's log odds of stopping are positive."""
        outputs = self._runner.run(self._read_state(slots, windows, ring, now_us), slots)
        return outputs["stop_log_odds"][:, 0] > 0
