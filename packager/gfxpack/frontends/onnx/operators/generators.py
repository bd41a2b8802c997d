"""Operators that make a tensor from nothing but its description."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from gfxpack.errors import Error
from gfxpack.frontends.onnx import known
from gfxpack.frontends.onnx.known import Sizes
from gfxpack.frontends.onnx.operators.formulas import (
    arange,
    coordinates,
    equal,
    supported_type,
    widen,
)
from gfxpack.frontends.onnx.registry import UnsupportedError, operator
from gfxpack.ir import dtypes, ops
from gfxpack.ir import index as ix
from gfxpack.ir.dtypes import Array
from gfxpack.ir.tensor import Tensor, constant


@operator("Constant", small_types=True)
def constant_(
    *,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_string: str | None = None,
    value_strings: Sequence[str] | None = None,
) -> Tensor:
    forms = [
        *((given, None) for given in (value, sparse_value)),
        *((given, dtypes.i64) for given in (value_int, value_ints)),
        *((given, dtypes.f32) for given in (value_float, value_floats)),
    ]
    if value_string is not None or value_strings is not None:
        raise UnsupportedError("on strings")
    found = [constant(given, dtype) for given, dtype in forms if given is not None]
    if len(found) != 1:
        raise Error(f"it needs one value, not {len(found)}")
    return found[0]


@operator("ConstantOfShape")
def constant_of_shape(shape: Sizes, *, value: Array | None = None) -> Tensor:
    return constant(np.float32(0) if value is None else value.reshape(())).broadcast(shape)


@operator("EyeLike")
def eye_like(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    rows, columns = coordinates(x.shape)
    return equal(rows + k, columns).cast(x.dtype if dtype is None else supported_type(dtype))


@operator("Range", limits="Its length must be known at build time.")
def range_(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    (step,) = known.array(delta).ravel().tolist()
    if step == 0:
        raise Error("its delta is 0")
    (first,), (end,) = (known.value(x).ravel().tolist() for x in (start, limit))
    if isinstance(first, float) and isinstance(end, float):
        count = max(math.ceil((end - first) / step), 0)
        steps = arange(count).cast(dtypes.widened(start.dtype))
        return (widen(start).reshape(()) + steps * float(step)).cast(start.dtype)
    first, end, (step,) = _whole(first), _whole(end), known.fixed(_whole(step))
    span = end - first if step > 0 else first - end
    length = ix.maximum(ix.ceil_div(span, abs(step)), 0)
    return ops.iota([length], lambda at: first + at[0] * step).cast(start.dtype)


def _whole(number: object) -> ix.Size:
    if isinstance(number, float) and number.is_integer():
        return int(number)
    if not isinstance(number, int | ix.Expr):
        raise UnsupportedError("with fractions and a length that varies; pin that with --dim")
    return number
