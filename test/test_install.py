import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from support.commands import PROJECT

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
    unmoved = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    command = [sys.executable, "-B", *arguments]
    return subprocess.check_output(command, cwd=folder, env=unmoved, text=True, timeout=120)


def test_the_wheel_built_from_the_sdist_carries_all_of_the_package(tmp_path):
    source, clutter = tmp_path / "source", shutil.ignore_patterns("__pycache__")
    for name in ("gostop_ros", "config"):
        shutil.copytree(PROJECT / name, source / name, symlinks=True, ignore=clutter)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(PROJECT / name, source)
    files = {path.relative_to(source) for path in source.glob("gostop_ros/**/*") if path.is_file()}
    build = "from setuptools import build_meta; build_meta.build_{}('..')".format
    python(source, "-c", build("sdist"))
    shutil.unpack_archive(*tmp_path.glob("*.tar.gz"), tmp_path)
    python(*tmp_path.glob("gostop_ros-*[0-9]"), "-c", build("wheel"))
    with zipfile.ZipFile(*tmp_path.glob("*.whl")) as wheel:
        carried = set(map(Path, wheel.namelist()))
    assert carried >= files
    configs = {path.name for path in carried if path.parent.name == "config"}
    assert configs == {path.name for path in source.glob("config/*.*")}


def test_an_unwritable_install_caches_its_kernels_and_an_upgrade_makes_them_anew(tmp_path):
    (package := tmp_path / "gostop_ros").joinpath("inner").mkdir(parents=True)
    (package / "core").mkdir()
    shutil.copy(PROJECT / "gostop_ros/core/kernels.py", package / "core")
    files = {"caller.py": CALLER, "inner/callee.py": CALLEE, "constants.py": "VALUE = 1"}
    # A file in the place of the cache's folder stops root too.
    files |= dict.fromkeys(("__init__.py", "__pycache__", "inner/__pycache__"), "")
    for name, text in files.items():
        (package / name).write_text(text)
    answers = [python(tmp_path, "-m", "gostop_ros.caller") for _ in range(2)]
    (package / "constants.py").write_text("VALUE = 2")
    answers.append(python(tmp_path, "-m", "gostop_ros.caller"))
    assert answers == ["1 compiled\n", "1 cached\n", "2 compiled\n"]
