import os
import shutil
import subprocess
import sys

import pytest

from gostop_ros.core import kernel_cache, kernels

pytestmark = pytest.mark.slow

_CALLER = """
import logging, sys
from gostop_ros.core.kernels import kernel
from gostop_ros.inner import callee

@kernel
def answer():
    return callee.read()

logging.basicConfig(stream=sys.stdout, level=logging.INFO, format="%(message).9s")
print(answer(), "cached" if answer.stats.cache_hits else "compiled")
"""
_CALLEE = """
from gostop_ros.between import VALUE
from gostop_ros.core.kernels import kernel

@kernel
def read():
    return VALUE
"""


@pytest.fixture
def package(tmp_path):
    package = tmp_path / "gostop_ros"
    (package / "inner").mkdir(parents=True)
    (package / "core").mkdir()
    for module in (kernels, kernel_cache):
        shutil.copy(module.__file__, package / "core")
    (package / "__init__.py").touch()
    (package / "caller.py").write_text(_CALLER)
    (package / "inner/callee.py").write_text(_CALLEE)
    (package / "between.py").write_text("from gostop_ros.constants import VALUE\n")
    return package


def run(package, value=1):
    (package / "constants.py").write_text(f"VALUE = {value}\n")
    env = {name: text for name, text in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    command = [sys.executable, "-B", "-m", "gostop_ros.caller"]
    output = subprocess.check_output(command, cwd=package.parent, env=env, text=True, timeout=120)
    return " ".join(output.split())


def cache_files(package):
    return set(package.parent.rglob("*.nb?"))


def test_an_indirect_change_compiles_again_with_a_notice_and_deletes_the_old_files(package):
    assert [run(package), run(package)] == ["compiling 1 compiled", "1 cached"]
    before = cache_files(package)
    assert run(package, 2) == "compiling 2 compiled"
    assert len(cache_files(package)) == len(before) == 2
    assert cache_files(package).isdisjoint(before)


def test_a_damaged_file_is_a_miss_and_is_replaced(package):
    run(package)
    for damage in (
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:1000] + bytes(512) + data[1512:],
    ):
        for path in cache_files(package):
            path.write_bytes(damage(path.read_bytes()))
        assert run(package) == "compiling 1 compiled"
    assert run(package) == "1 cached"


def test_a_kernel_that_cannot_be_saved_still_runs(package):
    run(package)
    for path in cache_files(package):
        path.unlink()
        path.mkdir()
    assert run(package) == "compiling compiled 1 compiled"


def test_an_unwritable_install_caches_its_kernels_elsewhere(package):
    # A file named __pycache__ makes that folder unwritable, even for root.
    (package / "__pycache__").touch()
    (package / "inner/__pycache__").touch()
    assert [run(package), run(package)] == ["compiling 1 compiled", "1 cached"]
