"""Element types. They are NumPy's, with ml_dtypes for the small floats."""

from __future__ import annotations

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = NDArray[Any]
Number: TypeAlias = bool | int | float

boolean: DType = np.dtype(np.bool_)
i8, i16, i32, i64 = (np.dtype(f"int{bits}") for bits in (8, 16, 32, 64))
u8, u16, u32, u64 = (np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64))
f16, f32, f64 = (np.dtype(f"float{bits}") for bits in (16, 32, 64))
bf16: DType = np.dtype(ml_dtypes.bfloat16)

FLOATS = (f16, bf16, f32, f64)
SUPPORTED = (boolean, i8, i16, i32, i64, u8, u16, u32, u64, *FLOATS)


def is_float(dtype: DType) -> bool:
    return dtype in FLOATS


def widened(dtype: DType) -> DType:
    """The type in which arithmetic on `dtype` is done: half floats are only a storage format."""
    return f32 if dtype in (f16, bf16) else dtype


def extremes(dtype: DType) -> tuple[Number, Number]:
    """The least and the greatest value, which for floats are the infinities."""
    if is_float(dtype):
        return -np.inf, np.inf
    if dtype == boolean:
        return False, True
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


def short_name(dtype: DType) -> str:
    if dtype in (boolean, bf16):
        return "bool" if dtype == boolean else "bf16"
    return f"{dtype.kind}{8 * dtype.itemsize}"
