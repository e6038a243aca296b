import json
import subprocess
import sys
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[2]
GOSTOP = Path(sys.executable).with_name("gostop")


def gostop(*arguments, check=True):
    result = subprocess.run(
        [GOSTOP, *map(str, arguments)], capture_output=True, text=True, timeout=240, check=False
    )
    assert not check or result.returncode == 0, result.stderr
    return result


def gostop_json(*arguments):
    return json.loads(gostop(*arguments, "--json").stdout)


def refusal(*arguments):
    """The one line that a command fails with."""
    result = gostop(*arguments, check=False)
    assert result.returncode != 0
    (line,) = result.stderr.splitlines()
    assert line.startswith("error: ")
    return line


def outside_data(name):
    path = PROJECT.parent / "shared/data" / name
    if not path.exists():
        pytest.skip(f"{name} is other people's data, which the project does not carry")
    return path
