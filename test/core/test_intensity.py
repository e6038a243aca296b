import numpy as np
import pytest

from gostop_ros.core.intensity import log_intensity


@pytest.mark.parametrize("offset", [10, 16, 24, 40])
@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_log_intensity_follows_its_definition(offset, dtype):
    grey = np.arange(256, dtype=dtype).reshape(16, 16)
    result = log_intensity(grey, offset)
    assert result.dtype == np.float32
    assert result == pytest.approx(np.log(grey + float(offset)), rel=1e-6)
