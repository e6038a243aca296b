"""The learned gate of the GoStop paper."""

from pathlib import Path
from typing import Any

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array
from gostop_ros.inference.network import Network
from gostop_ros.inference.onnx_runtime import Session
from gostop_ros.inference.runner import BackEnd
from gostop_ros.tracking.event_ring import EventRing
from gostop_ros.tracking.gates.states import STATES, ask_rule


def shipped_policy(tracker: str) -> Path:
    """The learned trackers all use the policy that was trained for the compact one."""
    name = "policy_align.onnx" if tracker == "align" else "policy_compact.onnx"
    return Path(__file__).parents[2] / "weights" / name


class PolicyFile:
    """A policy, the state that it reads, and the tracker that it was trained for, if it says."""

    def __init__(self, path: Path) -> None:
        graph = path.read_bytes()
        session = Session(str(path), graph)
        name, self.tracker = session.metadata.get("state", ""), session.metadata.get("tracker")
        if not name or session.output_names != ["stop_log_odds"]:
            raise GostopError(f"{path} is not a policy: make one with `gostop train policy`")
        if name not in STATES or session.row_shapes != STATES[name].inputs:
            raise GostopError(
                f"{path} is not a policy for a state that this version can give: it reads"
                f" {name[:60]!r} as {session.row_shapes}"
            )
        every_us = session.metadata.get("asked_every_us", "0")
        if not (every_us.isdecimal() and len(every_us) < 7):
            raise GostopError(f"{path} is not a policy: its asked_every_us is {every_us[:60]!r}")
        self.state, self.rule = STATES[name], ask_rule(int(every_us))

        def torch_module() -> Any:
            from gostop_ros.networks.policy import import_actor

            return import_actor(graph, self.state)

        batch_sizes = (16, 64, 256) if len(self.state.inputs) == 1 else (4, 16, 64)
        self.network = Network(path.stem, graph, torch_module, batch_sizes)


class PolicyGate:
    """Asks a network, in one batched call, and takes its likelier action."""

    def __init__(self, path: Path, back_end: BackEnd, tracker: str) -> None:
        policy = PolicyFile(path)
        _, (self._runner,) = back_end.load(policy.network, slots=0)
        self.rule, self._read = policy.rule, policy.state.read
        self.description = f"policy {path.name} in {back_end.description}"
        if policy.tracker not in (None, tracker):
            self.description += f", which was trained for {policy.tracker[:60]} and not {tracker}"

    def decide(self, slots: Array, windows: Array, history: EventRing, now_us: int) -> Array:
        """Stop where the network prefers to."""
        outputs = self._runner.run(self._read(slots, windows, history, now_us), slots)
        return outputs["stop_log_odds"][:, 0] > 0
