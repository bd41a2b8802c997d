"""Finding the codes behind the operands of a product, in a model that is quantised already."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from gfxpack._ir import dtypes, ops
from gfxpack._ir.dtypes import Array, DType
from gfxpack._ir.graph import Graph, attribute
from gfxpack._ir.interpreter import value_of
from gfxpack._ir.patterns import (
    both,
    call,
    either,
    known,
    match,
    maybe_cast,
    scalar_value,
    such_that,
)
from gfxpack._ir.primitives import Contract, Map, View
from gfxpack._ir.symbols import is_static
from gfxpack._ir.tensor import Tensor, apply, constant
from gfxpack._passes.contractions import is_thin
from gfxpack._passes.quantization.products import (
    Activations,
    Weights,
    can_multiply,
    float_product,
    narrow_product,
)

_UNSIGNED_SHIFT = 128
_ROUNDED = call("round", "x")
_WHOLE = both(either(_ROUNDED, call("add", _ROUNDED, "zero")), "whole")
_THROUGH_UINT8 = call(
    "cast", both(such_that(lambda x: x.dtype == dtypes.u8), call("saturate", _WHOLE))
)


@dataclass(frozen=True)
class _Dequantised:
    """`(codes - zero) * scale` as the model spells it, and the views between that and a product."""

    codes: Tensor
    zero: Tensor | None
    scale: Tensor | None
    views: tuple[View, ...]

    def seen(self, x: Tensor | None, default: float) -> Array:
        """The values of one of the parts, as the product would see them."""
        x = constant(default, dtypes.f32).broadcast(self.codes.shape) if x is None else x
        for view in self.views:
            x = x.view(view.mapping)
        return value_of(x)


def sign_codes(graph: Graph) -> Graph:
    """Activations that are quantised to uint8 and back take int8, as matrix instructions do."""
    shifted: set[Tensor] = set()

    def rule(node: Tensor, _: Tensor) -> Tensor | None:
        if node.dtype == dtypes.f32 and (found := match(_THROUGH_UINT8, node)):
            codes = ops.saturate(found["whole"] - _UNSIGNED_SHIFT, dtypes.i8)
            shifted.add(result := codes.cast(node.dtype) - -_UNSIGNED_SHIFT)
            return result
        if node.op == Map("sub") and node.inputs[0] in shifted:
            found = match(maybe_cast(known("zero")), node.inputs[1].base)
            zero = _uniform(node.inputs[1], 0) if found else None
            if zero is not None and float(zero).is_integer():
                return node.inputs[0].inputs[0] - (zero - _UNSIGNED_SHIFT)
        return None

    return graph.rewrite(rule)


def multiply_codes(graph: Graph) -> Graph:
    """Products of dequantised tensors multiply the codes; dequantised weights stay codes."""
    static: set[Tensor] = set()

    def rule(node: Tensor, original: Tensor) -> Tensor:
        if isinstance(node.op, Contract) and dtypes.is_float(node.dtype):
            node = _on_codes(node, node.op.operand_type, static) or node
        if is_static(original) and static.issuperset(node.inputs):
            static.add(node)
        return node

    return graph.rewrite(rule)


def _on_codes(node: Tensor, operand_type: DType, static: set[Tensor]) -> Tensor | None:
    side = int(node.inputs[0] in static)
    x, other = node.inputs[side], node.inputs[1 - side]
    if x in static or not node.max_size or not x.max_size or node.dtype == dtypes.f64:
        return None
    activations = _activations(x, static)
    if other not in static:
        others = _activations(other, static)
        if not activations or not others:
            return None
        return _product_of_activations(activations, others, node.dtype)
    found = _dequantised(other, static)
    if found is None or not (activations or found.scale or found.views):
        return None
    is_depthwise = is_thin(node) and node.shape[0] != 1
    weights = (
        None if is_depthwise else _weights(found, activations.codes.dtype if activations else None)
    )
    if weights is None:
        return node.with_inputs([y if y is x else constant(value_of(y)) for y in node.inputs])
    if activations and can_multiply(activations.codes.dtype, weights):
        result = narrow_product(activations, weights)
    else:
        result = float_product(x, weights, operand_type)
    attribute([result], node.sources)
    return (result.transpose((0, 2, 1)) if side else result).cast(node.dtype)


def _dequantised(x: Tensor, static: set[Tensor]) -> _Dequantised | None:
    views: list[View] = []
    while isinstance(x.op, View) or (x.op == Map("cast") and dtypes.is_float(x.inputs[0].dtype)):
        views[:0] = [x.op] if isinstance(x.op, View) else []
        x = x.inputs[0]
    scale = zero = None
    if x.op == Map("mul") and x.inputs[1] in static:
        x, scale = x.inputs
    if x.op == Map("sub") and x.inputs[1] in static:
        x, zero = x.inputs
    if x.op != Map("cast") or not dtypes.is_narrow(x.inputs[0].dtype):
        return None
    return _Dequantised(x.inputs[0], zero, scale, tuple(views))


def _activations(x: Tensor, static: set[Tensor]) -> Activations | None:
    found = _dequantised(x, static)
    if found is None or any(view.fill for view in found.views):
        return None
    codes, scale, zero = found.codes, _uniform(found.scale, 1), _uniform(found.zero, 0)
    if scale is None or zero is None or zero != int(zero):
        return None
    if codes.dtype == dtypes.u8:
        codes, zero = _signed(codes), zero - _UNSIGNED_SHIFT
    fits = -128 <= zero < 128 if codes.dtype == dtypes.i8 else zero == 0
    if not fits or codes.dtype not in (dtypes.i8, dtypes.f8, dtypes.f8z):
        return None
    result = Activations(codes, scale, int(zero))
    for view in found.views:
        result = result.through(view)
    return result


def _signed(codes: Tensor) -> Tensor:
    return ops.bitcast(apply("xor", codes, _UNSIGNED_SHIFT), dtypes.i8)


def _uniform(x: Tensor | None, default: float) -> float | None:
    if x is None:
        return default
    if x.mapping.mask or x.base.max_size > 1:
        return None
    value = scalar_value(constant(value_of(x.base)))
    return value if value is not None and math.isfinite(value) else None


def _weights(found: _Dequantised, wanted: DType | None) -> Weights | None:
    """In the `wanted` type if they have a scale for each channel, or else in the narrowest."""
    if any(view.mapping.mask for view in found.views):
        return None
    codes, scales, zeros = (
        found.seen(x, default)
        for x, default in ((found.codes, 0), (found.scale, 1), (found.zero, 0))
    )
    changes = ((x[..., 1:] != x[..., :-1]).any((0, 1)) for x in (scales, zeros))
    group = math.gcd(*(np.flatnonzero(np.logical_or(*changes)) + 1).tolist()) or codes.shape[2]
    scales, zeros = scales[..., ::group], zeros[..., ::group]
    if group == 1 or (zeros != np.rint(zeros)).any():
        return None
    if scales.shape[2] > 1:
        scales = _narrowest(scales, [dtypes.e8] * (codes.dtype == dtypes.f4) + [dtypes.f16])
    codes = codes.view(dtypes.u8) if codes.dtype == dtypes.u4 else codes
    if codes.dtype.kind not in "iu":
        return None if zeros.any() else Weights(codes, scales, None, group)

    least, greatest = int(min(codes.min(), zeros.min())), int(max(codes.max(), zeros.max()))
    if greatest - least < 16 and not (wanted == dtypes.i8 and scales.shape[2] == 1):
        shifted = (
            (x.astype(np.int16) - least).astype(np.uint8).view(dtypes.u4) for x in (codes, zeros)
        )
        return Weights(next(shifted), scales, next(shifted), group)
    shift = _UNSIGNED_SHIFT * (codes.dtype == dtypes.u8)
    if least - shift < -128 or greatest - shift > 127:
        return None
    codes, zeros = ((x.astype(np.int16) - shift).astype(dtypes.i8) for x in (codes, zeros))
    return Weights(codes, scales, zeros if zeros.any() else None, group)


def _narrowest(values: Array, types: list[DType]) -> Array:
    """In the first of the types that holds them exactly, or else as they are."""
    with np.errstate(all="ignore"):
        copies = (values.astype(dtype) for dtype in types)
        return next((x for x in copies if np.array_equal(x.astype(values.dtype), values)), values)


def _product_of_activations(a: Activations, b: Activations, dtype: DType) -> Tensor | None:
    if a.codes.dtype != b.codes.dtype:
        return None
    wide = dtypes.i32 if a.codes.dtype == dtypes.i8 else dtypes.f32
    shape = (*a.codes.shape[:2], b.codes.shape[1])
    sums = Tensor(Contract(a.codes.dtype), [a.codes, b.codes], shape, wide)
    if b.zero:
        sums -= a.codes.cast(wide).sum(2, keepdims=True) * b.zero
    if a.zero:
        totals = (b.codes.cast(wide) - b.zero).sum(2, keepdims=True)
        sums -= totals.transpose((0, 2, 1)) * a.zero
    return (sums.cast(dtypes.f32) * (a.scale * b.scale)).cast(dtype)
