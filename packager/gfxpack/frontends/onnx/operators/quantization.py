"""Quantisation, and the products of quantised tensors."""

from __future__ import annotations

from typing import Any

from gfxpack.errors import Error
from gfxpack.frontends.onnx.operators.convolution import conv
from gfxpack.frontends.onnx.operators.formulas import (
    along,
    clamp,
    equal,
    maximum,
    minimum,
    plus,
    repeat,
    rounded,
    supported_type,
    unpacked,
    widen,
)
from gfxpack.frontends.onnx.registry import MICROSOFT, UnsupportedError, operator
from gfxpack.ir import dtypes, ops
from gfxpack.ir.dtypes import DType
from gfxpack.ir.tensor import Tensor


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


def _saturate(scaled: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    """Round ties to even, add the zero point, and clamp, in a type that holds the bounds."""
    if dtype.kind not in "iu":
        raise UnsupportedError(f"to {dtype.name}")
    scaled = widen(scaled) if dtype.itemsize <= 2 else scaled.cast(dtypes.f64)
    shifted = plus(rounded(scaled), zero and zero.cast(scaled.dtype))
    return clamp(shifted, *dtypes.extremes(dtype)).cast(dtype)


def centred(x: Tensor, zero: Tensor | None) -> Tensor:
    return x.cast(dtypes.i32) if zero is None else x.cast(dtypes.i32) - zero.cast(dtypes.i32)


@operator("QuantizeLinear", limits="To integers of 8 bits or more.")
@operator("QuantizeLinear", domain=MICROSOFT, limits="To integers of 8 bits or more.")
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
    dtype = zero.dtype if zero else supported_type(output_dtype) if output_dtype else dtypes.u8
    working = supported_type(precision) if precision else scale.dtype
    working = working if dtypes.is_float(working) else dtypes.f64
    scaled = x.cast(working) / _spread(scale.cast(working), x, axis, block_size)
    return _saturate(scaled, zero and _spread(zero, x, axis, block_size), dtype)


_SMALL_WEIGHTS = "Types of fewer than 8 bits, and 8-bit floats, only as weights."


@operator("DequantizeLinear", small_types=True, limits=_SMALL_WEIGHTS)
@operator("DequantizeLinear", domain=MICROSOFT, small_types=True, limits=_SMALL_WEIGHTS)
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    x, scale = unpacked(x), unpacked(scale)
    values = x.cast(dtypes.f32)
    if zero is not None:
        values -= _spread(unpacked(zero).cast(dtypes.f32), x, axis, block_size)
    values *= _spread(scale.cast(dtypes.f32), x, axis, block_size)
    return values.cast(supported_type(output_dtype) if output_dtype else scale.dtype)


@operator("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    least, greatest = minimum(x.reduce("min"), 0), maximum(x.max(), 0)
    scale = ops.where(equal(least, greatest), 1, (greatest - least) / 255)
    zero = _saturate(-least / scale, None, dtypes.u8)
    return _saturate(x / scale, zero, dtypes.u8), scale, zero


def _per_row(parameter: Tensor) -> Tensor:
    return parameter.reshape((-1, 1)) if parameter.rank == 1 and parameter.size != 1 else parameter


@operator("MatMulInteger")
def matmul_integer(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    return ops.matmul(centred(a, a_zero and _per_row(a_zero)), centred(b, b_zero))


@operator("QLinearMatMul", limits="On integers.")
def qlinear_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
) -> Tensor:
    factor = widen(_per_row(a_scale)) * widen(b_scale) / widen(_per_row(scale))
    products = matmul_integer(a, b, a_zero, b_zero).cast(factor.dtype)
    return _saturate(products * factor, _per_row(zero), zero.dtype)


@operator("ConvInteger")
def conv_integer(
    x: Tensor,
    filters: Tensor,
    x_zero: Tensor | None = None,
    filter_zero: Tensor | None = None,
    **window: Any,
) -> Tensor:
    filters = centred(filters, filter_zero and _spread(filter_zero, filters, 0))
    return conv(centred(x, x_zero and x_zero.reshape(())), filters, **window)


@operator("QLinearConv")
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    filters: Tensor,
    filter_scale: Tensor,
    filter_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
    **window: Any,
) -> Tensor:
    sums = plus(
        conv_integer(x, filters, x_zero, filter_zero, **window), bias and along(bias, 1, x.rank)
    )
    factor = x_scale.reshape(()) * along(filter_scale, 1, x.rank) / scale.reshape(())
    return _saturate(sums.cast(factor.dtype) * factor, zero.reshape(()), zero.dtype)
