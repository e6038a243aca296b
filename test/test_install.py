import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support.commands import PROJECT

pytestmark = pytest.mark.slow  # every test here runs Python in another process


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
