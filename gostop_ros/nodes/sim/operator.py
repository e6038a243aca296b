"""A scripted operator for the simulated arm, who uses the servo's own services."""

from collections.abc import Generator, Iterator
from typing import Any

import numpy as np
from gostop.srv import AddObject, Teach
from std_srvs.srv import SetBool

from gostop_ros.core.records import Array
from gostop_ros.simulation import moving_box
from gostop_ros.simulation.arm import HOME, PLANNED_MOVE_S, Arm, random_start

_PAUSE_S = 0.4
_SERVO_S = 5.0
_BOX_NAME = "box"


class Operator:
    """Teaches a goal, and then repeatedly moves the arm away and lets the servo bring it back.

    If `follows_box`, it gives the tracker the moving box as an object, and has the servo follow it.
    The script is a generator. Each `yield` waits for one period of the simulation.

    Attributes:
        activity: What the operator is doing, in words.
        goal_xy: (N, 2) the goal that was last taught.
        completed_turns: How many times the servo has had its time, to come back or to follow.
    """

    def __init__(self, node: Any, arm: Arm, rng: np.random.Generator, follows_box: bool) -> None:
        self.activity = "teaching"
        self.goal_xy = np.empty((0, 2))
        self.completed_turns = 0
        self._node = node
        self._arm = arm
        self._rng = rng
        self._teach_client = node.create_client(Teach, "servo/teach")
        self._enable_client = node.create_client(SetBool, "servo/enable")
        self._script = self._follow_box() if follows_box else self._run_script()

    def step(self) -> None:
        """Run the script up to its next wait. Call this once in every period."""
        next(self._script)

    def _run_script(self) -> Iterator[None]:
        while True:
            self.activity = "teaching"
            yield from self._wait(_PAUSE_S)
            taught = yield from self._call(self._teach_client, Teach.Request())
            self.goal_xy = np.column_stack([taught.x, taught.y])
            if taught.success:
                yield from self._repeat_returns()
                yield from self._move_to(HOME, "moving home")

    def _repeat_returns(self) -> Iterator[None]:
        """Move away and servo back, until the servo refuses to start."""
        while True:
            yield from self._move_to(random_start(self._rng), "moving away")
            response = yield from self._set_enabled(True)
            if not response.success:
                return
            yield from self._servo_for_a_turn()
            yield from self._set_enabled(False)
            self.completed_turns += 1
            self._node.get_logger().info(
                f"from 10 cm and 20° away, back to {self._node.rig.error_px():.2f} px. A simulated"
                f" second takes {self._node.real_time_us / self._arm.now_us:.1f} s"
            )

    def _follow_box(self) -> Iterator[None]:
        add = AddObject.Request(
            name=_BOX_NAME, corners=moving_box.TOP_BOX_PX, size_m=[moving_box.SIDE_M] * 2
        )
        steps = (
            (self._node.create_client(AddObject, "tracker/add_object"), add),
            (self._teach_client, Teach.Request(object=_BOX_NAME)),
        )
        for client, request in steps:
            yield from self._wait(_PAUSE_S)
            while not (yield from self._call(client, request)).success:
                yield from self._wait(_PAUSE_S)
        self.goal_xy = self._node.rig.true_xy()
        while True:
            errors_px = []
            for _ in self._servo_for_a_turn():
                errors_px.append(self._node.rig.error_px())
                yield
            self.completed_turns += 1
            self._node.get_logger().info(
                f"followed the box for {_SERVO_S:g} s, with a median error of"
                f" {np.median(errors_px):.1f} px, and {errors_px[-1]:.1f} px at the end"
            )

    def _servo_for_a_turn(self) -> Iterator[None]:
        self.activity = "servoing"
        end_us = self._arm.now_us + _SERVO_S * 1e6
        while self._arm.now_us < end_us:
            yield from self._set_enabled(True)  # each time, in case a busy machine caused a fault
            yield from self._wait(_PAUSE_S)

    def _move_to(self, pose: Array, activity: str) -> Iterator[None]:
        self.activity = activity
        self._arm.move_to(pose, PLANNED_MOVE_S)
        yield from self._wait(PLANNED_MOVE_S + _PAUSE_S)

    def _wait(self, seconds: float) -> Iterator[None]:
        until_us = self._arm.now_us + seconds * 1e6
        while self._arm.now_us < until_us:
            yield

    def _set_enabled(self, enabled: bool) -> Generator[None, None, Any]:
        return self._call(self._enable_client, SetBool.Request(data=enabled))

    def _call(self, client: Any, request: Any) -> Generator[None, None, Any]:
        """Wait for a service, call it, and return its response."""
        while not (client.service_is_ready() and self._has_one_servo()):
            yield from self._wait(_PAUSE_S)
        call = client.call_async(request)
        while not call.done():
            yield
        response = call.result()
        if not response.success:
            self._node.get_logger().warning(f"{client.srv_name} refuses: {response.message}")
        return response

    def _has_one_servo(self) -> bool:
        """Return whether exactly one servo node runs in this namespace.

        A second one would get the calls too, and might drive a real arm.
        """
        nodes = self._node.get_node_names_and_namespaces()
        count: int = nodes.count(("servo", self._node.get_namespace()))
        if count > 1:
            self._node.get_logger().error("another servo runs here: use a namespace", once=True)
        return count == 1
