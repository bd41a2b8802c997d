"""Quantising and dequantising."""

from __future__ import annotations

from gfxpack._errors import Error
from gfxpack._frontends.onnx import small_types
from gfxpack._frontends.onnx.operators.formulas import (
    along,
    clamp,
    equal,
    maximum,
    minimum,
    plus,
    repeat,
    rounded,
    supported_type,
    widen,
)
from gfxpack._frontends.onnx.registry import MICROSOFT, operator
from gfxpack._frontends.onnx.small_types import SMALL, decode, encode
from gfxpack._ir import dtypes, ops
from gfxpack._ir.dtypes import DType
from gfxpack._ir.tensor import Tensor


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or zero point for the whole tensor, each slice along `axis`, or each block."""
    if parameter.size == 1:
        return parameter.reshape(())
    axis = x.axis(axis)
    if not block_size:
        return along(parameter, axis, x.rank).broadcast(x.shape)
    if parameter.shape[axis] != -(-x.shape[axis] // block_size):
        raise Error(
            f"{list(x.shape)} in blocks of {block_size} does not fit {list(parameter.shape)}"
        )
    return repeat(parameter, axis, block_size, x.shape[axis])


def saturated(scaled: Tensor, zero: Tensor | None, dtype: DType, saturate: int = 1) -> Tensor:
    """Round ties to even, add the zero point, and clamp, in a type that holds the bounds."""
    scaled = widen(scaled) if dtype.itemsize <= 2 else scaled.cast(dtypes.f64)
    zero = zero and zero.cast(scaled.dtype)
    if dtype in small_types.FLOATS:
        return encode(plus(scaled, zero), dtype, bool(saturate))
    if dtype in (dtypes.i8, dtypes.u8) and scaled.dtype == dtypes.f32:
        return ops.saturate(plus(rounded(scaled), zero), dtype)
    whole = clamp(plus(rounded(scaled), zero), *small_types.integer_range(dtype))
    return encode(whole, dtype) if dtype in SMALL else whole.cast(dtype)


@operator("QuantizeLinear", small_types=True)
@operator("QuantizeLinear", domain=MICROSOFT, small_types=True)
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    declared = supported_type(output_dtype, SMALL) if output_dtype else dtypes.u8
    scale = decode(scale)
    working = supported_type(precision) if precision else scale.dtype
    working = working if dtypes.is_float(working) else dtypes.f64
    scaled = x.cast(working) / _spread(scale.cast(working), x, axis, block_size)
    offset = zero and _spread(decode(zero), x, axis, block_size)
    return saturated(scaled, offset, zero.dtype if zero else declared, saturate)


@operator("DequantizeLinear", small_types=True)
@operator("DequantizeLinear", domain=MICROSOFT, small_types=True)
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    x, scale = decode(x), decode(scale)
    values = x.cast(dtypes.f32)
    if zero is not None:
        values -= _spread(decode(zero).cast(dtypes.f32), x, axis, block_size)
    values *= _spread(scale.cast(dtypes.f32), x, axis, block_size)
    return values.cast(supported_type(output_dtype) if output_dtype else scale.dtype)


@operator("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    least, greatest = minimum(x.reduce("min"), 0), maximum(x.max(), 0)
    scale = ops.where(equal(least, greatest), 1, (greatest - least) / 255)
    zero = saturated(-least / scale, None, dtypes.u8)
    return saturated(x / scale, zero, dtypes.u8), scale, zero
