import logging
import os

import pytest
from hypothesis import HealthCheck, settings
from support.clips import Clip

from gostop_ros.nodes.process import use_quick_discovery

# Before any test starts ROS: stay on this machine, and out of other domains.
os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
os.environ["ROS_DOMAIN_ID"] = str(50 + os.getpid() % 30)
os.environ.pop("ROS_STATIC_PEERS", None)
if os.environ.get("ROS_DISTRO") == "humble":
    os.environ["ROS_LOCALHOST_ONLY"] = "1"
os.environ["ROS_PYTHON_CHECK_FIELDS"] = "1"  # Humble always checks what is put in a message
use_quick_discovery()  # or a node may not discover the tests' nodes before a recording ends

# Whether a kernel is compiled depends on earlier runs, so no test may see the notice in its log.
logging.getLogger("gostop_ros.core.kernel_cache").disabled = True

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def private_home(tmp_path, monkeypatch):
    monkeypatch.setenv("ROS_HOME", str(tmp_path / "ros"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))


@pytest.fixture(scope="session")
def clip():
    return Clip.of("handheld", seed=1, seconds=0.8)


@pytest.fixture(scope="session")
def recording(tmp_path_factory):
    """Two seconds of a gentle motion, as `gostop simulate` writes them."""
    from support.commands import gostop

    path = tmp_path_factory.mktemp("recording") / "handheld.aedat4"
    gostop("simulate", "handheld", path, "--seconds", 2, "--seed", 1)
    return path


@pytest.fixture(scope="session")
def synthetic_checkpoints(tmp_path_factory):
    """Checkpoints in the authors' format, whose weights are a fixed pattern and not trained."""
    from support.checkpoints import write_synthetic_checkpoint

    folder = tmp_path_factory.mktemp("checkpoints")
    return {
        kind: write_synthetic_checkpoint(kind, folder / f"{kind}.ckpt")
        for kind in ("blinktrack", "deep-ev")
    }


@pytest.fixture(scope="session")
def networks(synthetic_checkpoints, tmp_path_factory):
    """Every graph that the package runs, by tracker."""
    from gostop_ros.networks.weights import COMPACT, PATCHNET, Weights
    from gostop_ros.tracking.gates.policy import PolicyFile, shipped_policy

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        large = {kind: Weights(kind, path) for kind, path in synthetic_checkpoints.items()}
        return {
            "policy": [PolicyFile(shipped_policy(COMPACT)).network],
            COMPACT: [Weights.find(COMPACT, "").network("step")],
            PATCHNET: [Weights.find(PATCHNET, "").network("step")],
            "patchnet-frame": [Weights.find(PATCHNET, "").network("frame")],
            **{
                kind: [weights.network("reference"), weights.network("step")]
                for kind, weights in large.items()
            },
        }
