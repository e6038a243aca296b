import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support.commands import PROJECT

pytestmark = pytest.mark.slow  # every test here runs Python in another process

CALLER = """
from gostop_ros.core.kernels import kernel
from gostop_ros.inner import callee

@kernel
def answer():
    return callee.read()

if __name__ == "__main__":
    print(answer(), "cached" if answer.stats.cache_hits else "compiled")
"""
CALLEE = """
from gostop_ros.core.kernels import kernel
from gostop_ros.constants import VALUE

@kernel
def read():
    return VALUE
"""


def python(folder, *arguments):
    env = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    command = [sys.executable, "-B", *arguments]
    return subprocess.check_output(command, cwd=folder, env=env, text=True, timeout=120)


def test_the_wheel_built_from_the_sdist_contains_all_of_the_package(tmp_path):
    source = tmp_path / "source"
    caches = shutil.ignore_patterns("__pycache__")
    for name in ("gostop_ros", "config"):
        shutil.copytree(PROJECT / name, source / name, symlinks=True, ignore=caches)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(PROJECT / name, source)
    files = {path.relative_to(source) for path in source.glob("gostop_ros/**/*") if path.is_file()}
    build = "from setuptools import build_meta; build_meta.build_{}('..')".format
    python(source, "-c", build("sdist"))
    shutil.unpack_archive(*tmp_path.glob("*.tar.gz"), tmp_path)
    python(*tmp_path.glob("gostop_ros-*[0-9]"), "-c", build("wheel"))
    with zipfile.ZipFile(*tmp_path.glob("*.whl")) as wheel:
        in_wheel = set(map(Path, wheel.namelist()))
    assert in_wheel >= files
    configs = {path.name for path in in_wheel if path.parent.name == "config"}
    assert configs == {path.name for path in source.glob("config/*.*")}


def test_an_unwritable_install_caches_its_kernels_and_an_upgrade_recompiles_them(tmp_path):
    package = tmp_path / "gostop_ros"
    (package / "inner").mkdir(parents=True)
    (package / "core").mkdir()
    shutil.copy(PROJECT / "gostop_ros/core/kernels.py", package / "core")
    files = {"caller.py": CALLER, "inner/callee.py": CALLEE, "constants.py": "VALUE = 1"}
    # A file named __pycache__ makes that folder unwritable, even for root.
    files |= dict.fromkeys(("__init__.py", "__pycache__", "inner/__pycache__"), "")
    for name, text in files.items():
        (package / name).write_text(text)
    answers = [python(tmp_path, "-m", "gostop_ros.caller") for _ in range(2)]
    (package / "constants.py").write_text("VALUE = 2")
    answers.append(python(tmp_path, "-m", "gostop_ros.caller"))
    assert answers == ["1 compiled\n", "1 cached\n", "2 compiled\n"]
