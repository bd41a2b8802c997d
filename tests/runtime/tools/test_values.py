"""Made-up values."""

import numpy as np
import pytest

from gfxpack_runtime._core.dtypes import numpy_dtype
from gfxpack_runtime._tools.values import as_numbers, made_up


@pytest.mark.parametrize(
    "dtype", ["float16", "bfloat16", "float64", "float8_e4m3fnuz", "float8_e5m2", "float4_e2m1fn"]
)
def test_made_up_floats_are_modest_and_varied(dtype):
    values = made_up([3, 500], dtype, seed=1, below=0)
    assert (values.shape, values.dtype) == ((3, 500), numpy_dtype(dtype))
    numbers = as_numbers(values, dtype)
    np.testing.assert_array_equal(numbers, values.astype(np.float64))
    assert np.abs(numbers).max() <= 6
    assert numbers.min() < 0 < numbers.max()
