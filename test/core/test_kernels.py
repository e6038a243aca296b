import os
import shutil
import subprocess
import sys

import pytest

from gostop_ros.core import kernels

_KERNEL = """
from gostop_ros.between import VALUE
from gostop_ros.core.kernels import kernel

@kernel
def value():
    return VALUE

print(value(), "cached" if value.stats.cache_hits else "compiled")
"""


@pytest.mark.slow
def test_a_kernel_is_cached_until_a_module_that_it_imports_indirectly_changes(tmp_path):
    package = tmp_path / "gostop_ros"
    (package / "core").mkdir(parents=True)
    shutil.copy(kernels.__file__, package / "core")
    (package / "__init__.py").touch()
    (package / "example.py").write_text(_KERNEL)
    (package / "between.py").write_text("from gostop_ros.constants import VALUE\n")

    def output_with(value):
        (package / "constants.py").write_text(f"VALUE = {value}\n")
        return subprocess.check_output(
            [sys.executable, "-B", "-m", "gostop_ros.example"],
            cwd=tmp_path,
            env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "numba")},
            text=True,
            timeout=120,
        ).strip()

    assert [output_with(value) for value in (1, 1, 2)] == ["1 compiled", "1 cached", "2 compiled"]
