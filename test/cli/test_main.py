import re

import pytest
from support.commands import PROJECT, gostop

from gostop_ros.core.version import VERSION


def test_pip_and_ros_are_told_the_same_version():
    (for_pip,) = re.findall(r'(?m)^version = "(.+)"', (PROJECT / "pyproject.toml").read_text())
    assert f"<version>{for_pip}</version>" in (PROJECT / "package.xml").read_text()


@pytest.mark.slow
def test_version_short_help_and_completion(monkeypatch):
    assert gostop("--version").stdout == f"gostop {VERSION}\n"
    assert "--tracker" in gostop("train", "policy", "-h").stdout
    monkeypatch.setenv("_GOSTOP_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", "gostop track --max-t")
    monkeypatch.setenv("COMP_CWORD", "2")
    assert gostop().stdout.split() == ["--max-tracks"]
