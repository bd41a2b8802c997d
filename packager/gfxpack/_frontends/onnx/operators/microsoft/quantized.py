"""Operators on quantised tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gfxpack._frontends.onnx.operators import activations, pooling
from gfxpack._frontends.onnx.operators.formulas import move_axis, plus, sigmoid
from gfxpack._frontends.onnx.operators.indexing import gather
from gfxpack._frontends.onnx.operators.quantization import (
    dequantize_linear,
    dynamic_quantize_linear,
    quantize_linear,
    saturated,
)
from gfxpack._frontends.onnx.operators.quantized_products import matmul_integer
from gfxpack._frontends.onnx.registry import MICROSOFT, UnsupportedError, check_choice, operator
from gfxpack._frontends.onnx.small_types import decode
from gfxpack._ir import dtypes, ops
from gfxpack._ir.index import Size
from gfxpack._ir.tensor import Tensor, apply, constant


@operator("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    products = matmul_integer(a, b, a_zero, b_zero).cast(dtypes.f32)
    scale = a_scale.cast(dtypes.f32) * b_scale.cast(dtypes.f32)
    return plus((products * scale).cast(a_scale.dtype), bias)


@operator("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    quantized, scale, zero = dynamic_quantize_linear(a)
    return matmul_integer_to_float(quantized, b, scale, b_scale, zero, b_zero, bias)


@operator("MatMulNBits", domain=MICROSOFT, limits="Without `g_idx`.")
def matmul_nbits(
    a: Tensor,
    packed: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,  # noqa: N803
    N: int,  # noqa: N803
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Tensor:
    check_choice("bits", bits, (2, 4, 8))
    check_choice("weight_prepacked", weight_prepacked, [0])
    if groups is not None:
        raise UnsupportedError("with g_idx")
    scales = scales.reshape((N, -1))
    if zeros is None:
        zeros = constant(2 ** (bits - 1), dtypes.u8)
    elif zeros.dtype == dtypes.u8:
        zeros = _fields(zeros.reshape((N, -1)), bits, scales.shape[1])
    else:
        zeros = zeros.reshape((N, -1))
    weights = dequantize_linear(
        _fields(packed.reshape((N, -1)), bits, K), scales, zeros, axis=1, block_size=block_size
    )
    return plus(ops.matmul(a, weights.transpose((1, 0))), bias)


def _fields(packed: Tensor, bits: int, count: Size) -> Tensor:
    """The first `count` along the last axis, from the low bits of a byte up."""
    lead = packed.shape[:-1]
    shifts = constant(range(0, 8, bits), packed.dtype)
    fields = apply("shr", packed.reshape((*packed.shape, 1)), shifts) & (2**bits - 1)
    return ops.narrow(fields.reshape((*lead, packed.shape[-1] * (8 // bits))), -1, 0, count)


@operator("GatherBlockQuantized", domain=MICROSOFT, small_types=True)
def gather_block_quantized(
    table: Tensor,
    indices: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """The rows are picked first, so that only they are expanded."""
    picked, blocked = table.axis(gather_axis), table.axis(quantize_axis)
    if picked == blocked:
        raise UnsupportedError("with blocks along the axis that it gathers")
    is_packed = table.dtype == dtypes.u8
    table, scales = (gather(decode(x), indices, axis=picked) for x in (table, scales))
    zeros = zeros and gather(decode(zeros), indices, axis=picked)
    if is_packed:
        check_choice("bits", bits, (2, 4, 8))
        table = _fields(table, bits, table.shape[-1] * (8 // bits))
        middle = constant(2 ** (bits - 1), dtypes.u8)
        zeros = _fields(zeros, bits, scales.shape[-1]) if zeros else middle
    axis = blocked + (indices.rank - 1 if blocked > picked else 0)
    return dequantize_linear(table, scales, zeros, axis=axis, block_size=block_size)


@operator("QGemm", domain=MICROSOFT)
def qgemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    bias: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,  # noqa: N803
    transB: int = 0,  # noqa: N803
) -> Tensor:
    a, b = (x.transpose((1, 0)) if turned else x for x, turned in ((a, transA), (b, transB)))
    sums = plus(matmul_integer(a, b, a_zero, b_zero), bias).cast(dtypes.f32)
    factor = alpha * a_scale * b_scale
    if scale is None:
        return sums * factor
    return saturated(sums * (factor / scale), zero, zero.dtype if zero else a.dtype)


def _requantized(x: Tensor, scale: Tensor, zero: Tensor | None, like: Tensor) -> Tensor:
    return quantize_linear(x, scale, zero or constant(0, like.dtype))


def _unary(name: str, function: Callable[..., Tensor]) -> None:
    @operator(f"QLinear{name}", domain=MICROSOFT)
    def through_floats(
        x: Tensor,
        x_scale: Tensor,
        x_zero: Tensor | None,
        scale: Tensor,
        zero: Tensor | None = None,
        *,
        channels_last: int = 0,
        **attributes: Any,
    ) -> Tensor:
        real = dequantize_linear(move_axis(x, -1, 1) if channels_last else x, x_scale, x_zero)
        result = _requantized(function(real, **attributes), scale, zero, x)
        return move_axis(result, 1, -1) if channels_last else result


def _binary(name: str) -> None:
    @operator(f"QLinear{name}", domain=MICROSOFT)
    def through_floats(
        a: Tensor,
        a_scale: Tensor,
        a_zero: Tensor | None,
        b: Tensor,
        b_scale: Tensor,
        b_zero: Tensor | None,
        scale: Tensor,
        zero: Tensor | None = None,
    ) -> Tensor:
        real = dequantize_linear(a, a_scale, a_zero), dequantize_linear(b, b_scale, b_zero)
        return _requantized(apply(name.lower(), *real), scale, zero, a)


def _softmax(x: Tensor, *, opset: int, axis: int = -1) -> Tensor:
    rows = x if opset >= 13 else x.reshape((*x.shape[: x.axis(axis)], -1))
    return activations.softmax(rows, axis=x.axis(axis)).reshape(x.shape)


@operator("QLinearConcat", domain=MICROSOFT)
def qlinear_concat(scale: Tensor, zero: Tensor, *triples: Tensor, axis: int) -> Tensor:
    parts = (dequantize_linear(*triples[n : n + 3]) for n in range(0, len(triples), 3))
    return ops.concat([quantize_linear(part, scale, zero) for part in parts], axis)


_unary("Sigmoid", sigmoid)
_unary("LeakyRelu", activations.leaky_relu)
_unary("Softmax", _softmax)
_unary("AveragePool", pooling.average_pool)
_unary("GlobalAveragePool", pooling.global_average_pool)
_binary("Add")
_binary("Mul")
