"""Made-up values of any type, and real numbers from any type, with or without ml_dtypes."""

import math
from collections.abc import Sequence

import numpy as np

from gfxpack_runtime._core.dtypes import numpy_dtype
from gfxpack_runtime._types import Array

# Drawing a hundred million numbers is slow, so they repeat. A prime shares no stride with a tile.
PERIOD = 1_000_003


def made_up(shape: Sequence[int], dtype: str, *, seed: int, below: int) -> Array:
    """Floats between -1 and 1, or integers from 0 up to `below`."""
    chance, count = np.random.default_rng(seed), min(math.prod(shape), PERIOD)
    values: Array
    if dtype.startswith("float4"):
        values = chance.integers(0, 16, count, np.uint8)
    elif dtype.startswith("float8"):
        # In every such type, these bits are a finite number of modest size.
        values = chance.integers(0, 256, count, np.uint8) & 0xB7 | 0x08
    elif dtype == "bfloat16":
        singles = chance.uniform(-1, 1, count).astype(np.float32)
        values = (singles.view(np.uint32) >> 16).astype(np.uint16)
    elif "float" in dtype:
        values = chance.uniform(-1, 1, count).astype(dtype)
    else:
        plain = dtype if numpy_dtype(dtype).isbuiltin == 1 and hasattr(np, dtype) else np.uint8
        values = chance.integers(0, 2 if dtype == "bool" else max(below, 1), count).astype(plain)
    return np.resize(values, shape).view(numpy_dtype(dtype))


def is_float(dtype: str) -> bool:
    """Whether `as_numbers` gives the values of a floating-point type."""
    return "float" in dtype and (dtype == "bfloat16" or numpy_dtype(dtype).isbuiltin != 0)


def as_numbers(array: Array, dtype: str) -> Array:
    """An array of one of NumPy's own types. A type that nothing here knows gives its bits."""
    if dtype == "bfloat16":
        return (array.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    if is_float(dtype):
        return array.astype(np.float64 if dtype == "float64" else np.float32)
    return array if array.dtype.isbuiltin == 1 else array.view(np.uint8)
