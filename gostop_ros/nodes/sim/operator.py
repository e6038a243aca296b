"""What a person would do beside the simulated arm, through the servo's own services."""

from collections.abc import Generator, Iterator
from typing import Any

import numpy as np
from gostop.srv import Teach
from std_srvs.srv import SetBool

from gostop_ros.core.records import Array
from gostop_ros.simulation.arm import CARRY_S, HOME, Arm, random_start

_PAUSE_S, _SERVO_S = 0.4, 5.0


class Operator:
    """`doing` says what it is at, and `returns` holds the true error at the end of each return."""

    def __init__(self, node: Any, arm: Arm, rng: np.random.Generator) -> None:
        self._node, self._arm, self._rng = node, arm, rng
        self._teach = node.create_client(Teach, "servo/teach")
        self._enable = node.create_client(SetBool, "servo/enable")
        self._routine = self._work()
        self.doing, self.goal_xy = "teaching", np.empty((0, 2))
        self.returns: list[float] = []

    def act(self) -> None:
        """Call this in every period."""
        next(self._routine)

    def _work(self) -> Iterator[None]:
        while True:
            self.doing = "teaching"
            yield from self._wait(_PAUSE_S)
            taught = yield from self._call(self._teach, Teach.Request())
            self.goal_xy = np.column_stack([taught.x, taught.y])
            while taught.success:
                yield from self._carry(random_start(self._rng), "carried away")
                if not (yield from self._call(self._enable, SetBool.Request(data=True))).success:
                    yield from self._carry(HOME, "carried home")
                    break
                self.doing = "servoing"
                for _ in range(round(_SERVO_S / _PAUSE_S)):  # a busy machine can cause a fault
                    yield from self._wait(_PAUSE_S)
                    yield from self._call(self._enable, SetBool.Request(data=True))
                yield from self._call(self._enable, SetBool.Request(data=False))
                self.returns.append(self._node.rig.error_px())
                self._node.get_logger().info(
                    f"from 10 cm and 20° away, back to {self.returns[-1]:.2f} px. A simulated"
                    f" second takes {self._node.real_us / self._arm.now_us:.1f} s"
                )

    def _carry(self, pose: Array, doing: str) -> Iterator[None]:
        self.doing = doing
        self._arm.carry(pose, CARRY_S)
        yield from self._wait(CARRY_S + _PAUSE_S)

    def _wait(self, seconds: float) -> Iterator[None]:
        until_us = self._arm.now_us + seconds * 1e6
        while self._arm.now_us < until_us:
            yield

    def _call(self, client: Any, request: Any) -> Generator[None, None, Any]:
        while not (client.service_is_ready() and self._servo_is_ours()):
            yield from self._wait(_PAUSE_S)
        answer = client.call_async(request)
        while not answer.done():
            yield
        if not answer.result().success:
            self._node.get_logger().warning(f"the servo refuses: {answer.result().message}")
        return answer.result()

    def _servo_is_ours(self) -> bool:
        """A second node of its name would get the calls too, and might drive a real arm."""
        nodes = self._node.get_node_names_and_namespaces()
        if (count := nodes.count(("servo", self._node.get_namespace()))) > 1:
            self._node.get_logger().error("another servo runs here: use a namespace", once=True)
        return bool(count == 1)
