"""Quantised operands, and the contractions on them. A value is `(code - zero) * scale`."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gfxpack._ir import dtypes, ops
from gfxpack._ir.dtypes import Array, DType
from gfxpack._ir.primitives import Contract, View
from gfxpack._ir.tensor import Tensor, constant


@dataclass(frozen=True)
class Weights:
    """`[G, N, K]` codes. Along K, each `group` of them has a scale, and perhaps a zero."""

    codes: Array
    scales: Array
    zeros: Array | None
    group: int

    @property
    def is_per_channel(self) -> bool:
        return self.group >= int(self.codes.shape[2])

    def expanded(self) -> Tensor:
        def spread(values: Array) -> Tensor:
            wide = constant(values).cast(dtypes.f32)
            return ops.reindex(wide, self.codes.shape, lambda at: (*at[:2], at[2] // self.group))

        values = constant(self.codes).cast(dtypes.f32)
        return (values if self.zeros is None else values - spread(self.zeros)) * spread(self.scales)


@dataclass(frozen=True)
class Activations:
    """Codes with one scale and one zero."""

    codes: Tensor
    scale: float
    zero: int = 0

    def expanded(self) -> Tensor:
        return self.codes.cast(dtypes.f32) * self.scale + -self.zero * self.scale

    def through(self, view: View) -> Activations:
        """As a view with zeros for padding sees them."""
        return Activations(self.codes.view(view.mapping, self.zero), self.scale, self.zero)


def float_product(x: Tensor, weights: Weights, operand_type: DType) -> Tensor:
    """The weights are expanded as they are loaded. The result is in fp32."""
    if weights.is_per_channel and weights.zeros is None:
        codes = constant(weights.codes).cast(dtypes.f32)
        return _contract(x, codes, operand_type, dtypes.f32) * _columns(weights.scales)
    return _contract(x, weights.expanded(), operand_type, dtypes.f32)


def can_multiply(dtype: DType, weights: Weights) -> bool:
    """Whether `narrow_product` takes activations of this type."""
    if weights.scales.dtype == dtypes.e8:
        return dtype == dtypes.f8
    return weights.is_per_channel and weights.codes.dtype == dtype


def narrow_product(x: Activations, weights: Weights) -> Tensor:
    """The result is in fp32.

    `sum((a - p)(b - q)) = sum(ab) - p sum(b - q) - q sum(a)`: the zeros stay out of the loop.
    """
    a, b = x.codes, weights.codes
    if weights.scales.dtype == dtypes.e8:
        return float_product(a, weights, dtypes.f16) * x.scale
    sums = _sums(a, constant(b))
    zeros = 0 if weights.zeros is None else weights.zeros.astype(np.int64)
    if weights.zeros is not None:
        sums -= a.cast(sums.dtype).sum(2, keepdims=True) * _columns(weights.zeros, sums.dtype)
    scales = weights.scales.astype(np.float64) * x.scale
    result = sums.cast(dtypes.f32) * _columns(scales)
    if x.zero:
        totals = b.sum(2, np.int64, keepdims=True) - b.shape[2] * zeros
        result += _columns(-x.zero * totals * scales)
    return result


def product_of_activations(a: Activations, b: Activations) -> Tensor:
    """Of codes of one type. The result is in fp32."""
    sums = _sums(a.codes, b.codes)
    if b.zero:
        sums -= a.codes.cast(sums.dtype).sum(2, keepdims=True) * b.zero
    if a.zero:
        totals = (b.codes.cast(sums.dtype) - b.zero).sum(2, keepdims=True)
        sums -= totals.transpose((0, 2, 1)) * a.zero
    return sums.cast(dtypes.f32) * (a.scale * b.scale)


def _sums(a: Tensor, b: Tensor) -> Tensor:
    """The contraction of codes as they are."""
    return _contract(a, b, a.dtype, dtypes.i32 if a.dtype == dtypes.i8 else dtypes.f32)


def _contract(a: Tensor, b: Tensor, operand_type: DType, dtype: DType) -> Tensor:
    return Tensor(Contract(operand_type), [a, b], (*a.shape[:2], b.shape[1]), dtype)


def _columns(values: Array, dtype: DType = dtypes.f32) -> Tensor:
    return constant(values.astype(dtype).transpose(0, 2, 1))
