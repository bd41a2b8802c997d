"""Finding the codes behind the operands of a product, in a model that is quantised already."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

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
    product_of_activations,
)
from gfxpack._passes.quantization.rounding import nibbles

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

    def seen(self, x: Tensor | None, default: float = 0) -> Array:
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
            # A subtraction, as a zero point is, so that the next one can merge with it.
            shifted.add(result := codes.cast(node.dtype) - -_UNSIGNED_SHIFT)
            return result
        if node.op == Map("sub") and node.inputs[0] in shifted:
            found = match(maybe_cast(known("zero")), node.inputs[1].base)
            zero = _uniform(node.inputs[1], 0) if found and is_static(found["zero"]) else None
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
        if not activations or not others or activations.codes.dtype != others.codes.dtype:
            return None
        return product_of_activations(activations, others).cast(node.dtype)
    found = _dequantised(other, static)
    if found is None or not (activations or found.scale or found.views):
        return None
    is_depthwise = is_thin(node) and node.shape[0] != 1
    wants_int8 = activations is not None and activations.codes.dtype == dtypes.i8
    weights = None if is_depthwise else _weights(found, wants_int8)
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
        if isinstance(x.op, View):
            views.insert(0, x.op)
        x = x.inputs[0]
    scale = zero = None
    # Their bases, since a broadcast to sizes that vary is not static.
    if x.op == Map("mul") and x.inputs[1].base in static:
        x, scale = x.inputs
    if x.op == Map("sub") and x.inputs[1].base in static:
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


def _weights(found: _Dequantised, wants_int8: bool) -> Weights | None:
    """In the narrowest type, unless int8 is wanted and they have a scale for each channel."""
    if any(view.mapping.mask for view in found.views):
        return None
    codes = found.seen(found.codes)
    scales, zeros = found.seen(found.scale, default=1), found.seen(found.zero)
    changes = ((x[..., 1:] != x[..., :-1]).any((0, 1)) for x in (scales, zeros))
    group = math.gcd(*(np.flatnonzero(np.logical_or(*changes)) + 1).tolist()) or codes.shape[2]
    scales, zeros = scales[..., ::group], zeros[..., ::group]
    if group == 1 or (zeros != np.rint(zeros)).any():
        return None
    if scales.shape[2] > 1:
        scales = _narrowest(scales, [dtypes.e8] * (codes.dtype == dtypes.f4) + [dtypes.f16])
    codes = codes.view(dtypes.u8) if codes.dtype == dtypes.u4 else codes
    if not dtypes.is_integer(codes.dtype):
        return None if zeros.any() else Weights(codes, scales, None, group)
    keeps_bytes = wants_int8 and scales.shape[2] == 1
    return _integer_weights(Weights(codes, scales, zeros, group), keeps_bytes)


def _integer_weights(given: Weights, keeps_bytes: bool) -> Weights | None:
    """With the codes and zeros shifted alike, into uint4 if they fit and else into int8."""
    codes, zeros = given.codes, given.zeros
    assert zeros is not None
    least, greatest = int(min(codes.min(), zeros.min())), int(max(codes.max(), zeros.max()))
    if greatest - least < 16 and not keeps_bytes:
        codes, zeros = (nibbles(x.astype(np.int16) - least) for x in (codes, zeros))
        return replace(given, codes=codes, zeros=zeros)
    shift = _UNSIGNED_SHIFT * (codes.dtype == dtypes.u8)
    if least - shift < -128 or greatest - shift > 127:
        return None
    codes, zeros = ((x.astype(np.int16) - shift).astype(dtypes.i8) for x in (codes, zeros))
    return replace(given, codes=codes, zeros=zeros if zeros.any() else None)


def _narrowest(values: Array, types: list[DType]) -> Array:
    """In the first of the types that holds them exactly, or else as they are."""
    with np.errstate(all="ignore"):
        copies = (values.astype(dtype) for dtype in types)
        return next((x for x in copies if np.array_equal(x.astype(values.dtype), values)), values)
