import os
import signal
import sys
from pathlib import Path

import pytest

from gostop_ros.nodes.process import use_quick_discovery

OLD, NEW = "FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE"
STARTER = """
import os, subprocess, sys, time
from gostop_ros.nodes.process import starter_environment

command = [sys.executable, "-m", "gostop_ros.nodes.process", "driver"]
print(subprocess.Popen(command, env=os.environ | starter_environment()).pid, flush=True)
time.sleep(float(sys.argv[1]))
"""


@pytest.mark.parametrize(
    ("given", "added"),
    [
        ({}, {OLD}),
        ({"ROS_DISTRO": "humble"}, {OLD}),
        ({"ROS_DISTRO": "kilted"}, {NEW}),
        ({"ROS_DISTRO": "lyrical", NEW: "mine.xml"}, set()),
        ({"ROS_DISTRO": "kilted", OLD: "mine.xml"}, set()),
    ],
)
def test_the_dds_profile_is_named_as_the_distribution_wants(monkeypatch, given, added):
    monkeypatch.setattr(os, "environ", dict(given))
    use_quick_discovery()
    assert os.environ.keys() - given.keys() == added
    assert os.environ.items() >= given.items()


def is_running(pid):
    return Path(f"/proc/{pid}/exe").exists()


@pytest.mark.slow
@pytest.mark.parametrize("starter_s", [0, 200], ids=["at once", "while it runs"])
def test_a_node_ends_when_its_starter_is_gone(graph, starter_s):
    starter = graph.spawn(sys.executable, "-c", STARTER, starter_s)
    pid = int(graph.until(lambda: starter.output).split()[0])
    try:
        if starter_s:
            graph.status("davis: camera")
            starter.signal_program(signal.SIGKILL)
        graph.until(lambda: not is_running(pid))
    finally:
        if is_running(pid):
            os.kill(pid, signal.SIGKILL)
