"""Real nodes in their own processes, and a node in this one that talks to them over DDS."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rcl_interfaces.srv import SetParameters
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter

from gostop_ros.core.parameters import ros_arguments

PATIENCE_S = 240  # a first start compiles the kernels, perhaps on a busy machine
EXECUTABLES = Path(sys.prefix, "lib/gostop")


class Process(subprocess.Popen):
    def __init__(self, command, log, lifetime_s, **options):
        self._log = log
        with log.open("w") as file:
            # timeout(1) ends it even if the test run itself is killed.
            super().__init__(
                ["timeout", "--foreground", "-k", "5", str(lifetime_s), *map(str, command)],
                stdout=file,
                stderr=subprocess.STDOUT,
                **options,
            )

    @property
    def output(self):
        return self._log.read_text()

    def interrupt(self):
        self.send_signal(signal.SIGINT)
        return self.wait(20)

    @property
    def program_pid(self):
        return int(Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text())

    def signal_program(self, number):
        os.kill(self.program_pid, number)

    def signal_descendant(self, word, number):
        """Signal the process, started by this one, whose command has this word."""
        waiting = [self.pid]
        while waiting:
            pid = waiting.pop()
            waiting += map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())
            words = Path(f"/proc/{pid}/cmdline").read_text().replace("/", "\0").split("\0")
            if pid != self.pid and word in words:
                return os.kill(pid, number)
        raise LookupError(word)


class Graph:
    def __init__(self, folder, lifetime_s=280, name="test"):
        self._folder, self._lifetime_s, self._processes = folder, lifetime_s, []
        self._context = rclpy.Context()
        self._context.init(args=[])
        self.node = rclpy.create_node(name, context=self._context)
        self._executor = SingleThreadedExecutor(context=self._context)
        self._executor.add_node(self.node)
        self.statuses = {}
        self.node.create_subscription(
            DiagnosticArray,
            "/diagnostics",
            lambda array: self.statuses.update({s.name: s for s in array.status}),
            10,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.terminate()
        for process in self._processes:
            process.wait(20)
            print(process.output)
        self._executor.shutdown()
        self.node.destroy_node()
        self._context.shutdown()
        assert not any("Traceback" in process.output for process in self._processes)

    def spawn(self, *command, **options):
        log = self._folder / f"{len(self._processes)}.log"
        self._processes.append(Process(command, log, self._lifetime_s, **options))
        return self._processes[-1]

    def start(self, executable, *arguments, **parameters):
        if executable == "tracker":  # the same on a machine with a GPU, and however busy it is
            parameters = {"device": "cpu", "max_tracks": 32} | parameters
        return self.spawn(
            EXECUTABLES / executable, "--ros-args", *arguments, *ros_arguments(parameters)
        )

    def hear(self, kind, topic):
        heard = []
        self.node.create_subscription(kind, topic, heard.append, 1000)
        return heard

    def until(self, condition):
        deadline_s = time.monotonic() + PATIENCE_S
        while not (result := condition()):
            assert time.monotonic() < deadline_s, "gave up waiting"
            crashed = [p for p in self._processes if p.poll() and "Traceback" in p.output]
            assert not crashed, "a process crashed"
            self._executor.spin_once(timeout_sec=0.02)
        return result

    def next(self, heard, condition=lambda message: True):
        """The first message from now on that meets the condition."""
        heard.clear()
        return self.until(lambda: heard and condition(message := heard.pop(0)) and message)

    def status(self, name, condition=lambda status: True):
        self.statuses.pop(name, None)
        return self.until(
            lambda: name in self.statuses and condition(self.statuses[name]) and self.statuses[name]
        )

    def call(self, kind, service, **fields):
        client = self.node.create_client(kind, service)
        self.until(client.service_is_ready)
        future = client.call_async(kind.Request(**fields))
        self.until(future.done)
        return future.result()

    def set_parameter(self, node, name, value):
        parameters = [Parameter(name, value=value).to_parameter_msg()]
        return self.call(SetParameters, f"{node}/set_parameters", parameters=parameters).results[0]


def values(status):
    return {pair.key: pair.value for pair in status.values}
