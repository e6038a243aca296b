"""The learned gate of the GoStop paper, and the state that it sees."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from gostop_ros.compiled import kernel
from gostop_ros.errors import GostopError
from gostop_ros.inference.network import Network
from gostop_ros.inference.onnx_runtime import Session
from gostop_ros.inference.runner import BackEnd
from gostop_ros.streams.data import Array
from gostop_ros.tracking.buffers import CELLS, AskRule
from gostop_ros.tracking.gates import LONGEST_WINDOW_US

POLICY_RULE = AskRule(supported_events=12, length_us=8000, longest_us=LONGEST_WINDOW_US)
STATE_NAME = "pooled_time_surface_4x4"  # stored in a policy's file, and checked on loading
STATE_SIZE = 2 * CELLS + 5


@kernel
def fill_states(slots: Array, windows: Array, now_us: int, states: Array) -> None:
    """Write each window's pooled time surface and its length, scaled to about -1 to 1."""
    for index, slot in enumerate(slots):
        window, state = windows[slot], states[index]
        length_us = max(now_us - window.start_us, 1)
        # Half an event at mid-window keeps the mean time of an empty cell neutral.
        for cell in range(CELLS):
            count = window.cell_supported[cell]
            state[cell] = math.sqrt(math.sqrt(count)) - 1
            state[CELLS + cell] = (
                4 * (window.cell_time_sum_us[cell] / length_us - count / 2) / (count + 0.5)
            )
        totals, supported = state[2 * CELLS :], window.supported
        totals[0] = math.log(length_us / 10_000) / 2
        totals[1] = math.log1p(supported) - 4
        totals[2] = math.log1p(window.events - supported) / 2 - 1
        totals[3] = abs(2 * window.supported_on - supported) / (supported + 1)
        totals[4] = (
            8 * (window.cell_time_sum_us.sum() / length_us - supported / 2) / (supported + 0.5)
        )


def shipped_policy(tracker: str) -> Path:
    """The learned trackers all use the policy that was trained for the compact one."""
    name = "policy_align.onnx" if tracker == "align" else "policy_compact.onnx"
    return Path(__file__).parents[2] / "weights" / name


def policy_network(path: Path) -> Network:
    """Read a policy's file."""
    graph = path.read_bytes()
    if Session(str(path), graph).metadata.get("state") != STATE_NAME:
        raise GostopError(f"{path} is not a policy: make one with `gostop train policy`")

    def torch_module() -> Any:
        from gostop_ros.networks.policy import import_actor

        return import_actor(graph)

    return Network(path.stem, graph, torch_module, batch_sizes=(16, 64, 256))


class PolicyGate:
    """Asks a network, in one batched call, and takes its likelier action."""

    rule = POLICY_RULE

    def __init__(self, path: Path, back_end: BackEnd) -> None:
        _, (self._runner,) = back_end.load(policy_network(path), slots=0)
        self.description = f"policy {path.name} in {back_end.description}"

    def decide(self, slots: Array, windows: Array, now_us: int) -> Array:
        """Stop where the network prefers to."""
        states = np.empty((len(slots), STATE_SIZE), np.float32)
        fill_states(slots, windows, now_us, states)
        return self._runner.run({"state": states}, slots)["stop_log_odds"][:, 0] > 0
