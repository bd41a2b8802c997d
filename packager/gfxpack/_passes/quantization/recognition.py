"""Finding the quantised values behind a product's operands, in a model that came quantised."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gfxpack._ir import dtypes, ops
from gfxpack._ir import index as ix
from gfxpack._ir.constant import Box, Constant
from gfxpack._ir.dequantize import as_dequantize, parameters_of
from gfxpack._ir.dtypes import Array, DType
from gfxpack._ir.folding import constant_of, fold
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
from gfxpack._ir.primitives import Contract, Dequantize, Map, View
from gfxpack._ir.stacks import picked_first, stack_of
from gfxpack._ir.stored import keep
from gfxpack._ir.symbols import is_static
from gfxpack._ir.tensor import Tensor, apply, constant
from gfxpack._passes.contractions import is_thin
from gfxpack._passes.quantization.products import (
    Activations,
    Weights,
    can_multiply,
    float_product,
    narrow_product,
    picked_product,
    product_of_activations,
)

_UNSIGNED_SHIFT = 128
_ROUNDED = call("round", "x")
_WHOLE = both(either(_ROUNDED, call("add", _ROUNDED, "zero")), "whole")
_THROUGH_UINT8 = call(
    "cast", both(such_that(lambda x: x.dtype == dtypes.u8), call("saturate", _WHOLE))
)


@dataclass(frozen=True)
class _Dequantised:
    """`(values - zero) * scale` in the model, and the views between that and a product."""

    values: Tensor
    zero: Tensor | None
    scale: Tensor | None
    views: tuple[View, ...]

    def seen(self, x: Tensor | None, default: float = 0) -> Tensor:
        """One of the parts, in the shape in which the product sees it."""
        x = constant(default, dtypes.f32).broadcast(self.values.shape) if x is None else x
        for view in self.views:
            x = x.view(view.mapping)
        return x


def recognise_dequantisation(graph: Graph) -> Graph:
    """A cast of quantised values becomes one Dequantize, with their zero point and scale."""

    def rule(node: Tensor, _: Tensor) -> Tensor | None:
        return picked_first(node) if node.base is node and stack_of(node) else as_dequantize(node)

    return graph.rewrite(rule)


def sign_activations(graph: Graph) -> Graph:
    """Quantise activations to int8 instead of uint8, because matrix instructions take int8."""
    shifted: set[Tensor] = set()

    def rule(node: Tensor, _: Tensor) -> Tensor | None:
        if node.dtype == dtypes.f32 and (found := match(_THROUGH_UINT8, node)):
            values = ops.saturate(found["whole"] - _UNSIGNED_SHIFT, dtypes.i8)
            # It is written as a subtraction, so that the zero point after it can merge with it.
            shifted.add(result := values.cast(node.dtype) - -_UNSIGNED_SHIFT)
            return result
        if node.op == Map("sub") and node.inputs[0] in shifted:
            found = match(maybe_cast(known("zero")), node.inputs[1].base)
            zero = _uniform(node.inputs[1], 0) if found and is_static(found["zero"]) else None
            if zero is not None and float(zero).is_integer():
                return node.inputs[0].inputs[0] - (zero - _UNSIGNED_SHIFT)
        return None

    return graph.rewrite(rule)


def multiply_quantised(graph: Graph) -> Graph:
    """Multiply quantised operands as they are, and keep quantised weights quantised."""
    static: set[Tensor] = set()

    def rule(node: Tensor, original: Tensor) -> Tensor:
        if isinstance(node.op, Contract) and dtypes.is_float(node.dtype):
            node = _on_quantised(node, node.op.operand_type, static) or node
        if is_static(original) and static.issuperset(node.inputs):
            static.add(node)
        return node

    return graph.rewrite(rule)


def _on_quantised(node: Tensor, operand_type: DType, static: set[Tensor]) -> Tensor | None:
    side = int(node.inputs[0] in static)
    x, other = node.inputs[side], node.inputs[1 - side]
    if x in static or not node.max_size or not x.max_size or node.dtype == dtypes.f64:
        return None
    stack = stack_of(other)
    if (stack or other) in static and isinstance((stack or other).base.op, Dequantize):
        return None  # A checkpoint's front end has laid it out for the kernels.
    if stack and stack in static and not side:
        return _on_quantised_stack(node, stack, static)
    activations = _activations(x, static)
    if other not in static:
        others = _activations(other, static)
        if not activations or not others or activations.values.dtype != others.values.dtype:
            return None
        return product_of_activations(activations, others).cast(node.dtype)
    found = _dequantised(other, static)
    if found is None or not (activations or found.scale or found.views):
        return None
    is_depthwise = is_thin(node) and node.shape[0] != 1
    wants_int8 = activations is not None and activations.values.dtype == dtypes.i8
    weights = None if is_depthwise else _weights(found, wants_int8)
    if weights is None:
        return node.with_inputs([y if y is x else fold(y) for y in node.inputs])
    if activations and can_multiply(activations.values.dtype, weights):
        result = narrow_product(activations, weights)
    else:
        result = float_product(x, weights, operand_type)
    attribute([result], node.sources)
    return (result.transpose((0, 2, 1)) if side else result).cast(node.dtype)


def _on_quantised_stack(node: Tensor, stack: Tensor, static: set[Tensor]) -> Tensor | None:
    found = _dequantised(stack, static)
    weights = found and _weights(found, wants_int8=False)
    return picked_product(node, weights.dequantised()) if weights else None


def _dequantised(x: Tensor, static: set[Tensor]) -> _Dequantised | None:
    views: list[View] = []
    while isinstance(x.op, View) or (x.op == Map("cast") and dtypes.is_float(x.inputs[0].dtype)):
        if isinstance(x.op, View):
            views.insert(0, x.op)
        x = x.inputs[0]
    if (found := as_dequantize(x)) is None:
        return None
    parameters = parameters_of(found)
    # The bases are tested, because a broadcast to sizes that vary is not static.
    if "offset" in parameters or not all(each.base in static for each in parameters.values()):
        return None
    return _Dequantised(
        found.inputs[0], parameters.get("zero"), parameters.get("scale"), tuple(views)
    )


def _activations(x: Tensor, static: set[Tensor]) -> Activations | None:
    found = _dequantised(x, static)
    if found is None or any(view.fill for view in found.views):
        return None
    values, scale, zero = found.values, _uniform(found.scale, 1), _uniform(found.zero, 0)
    if scale is None or zero is None or zero != int(zero):
        return None
    if values.dtype == dtypes.u8:
        values, zero = _signed(values), zero - _UNSIGNED_SHIFT
    fits = -128 <= zero < 128 if values.dtype == dtypes.i8 else zero == 0
    if not fits or values.dtype not in (dtypes.i8, *dtypes.FLOAT8S):
        return None
    result = Activations(values, scale, int(zero))
    for view in found.views:
        result = result.through(view)
    return result


def _signed(values: Tensor) -> Tensor:
    return ops.bitcast(apply("xor", values, _UNSIGNED_SHIFT), dtypes.i8)


def _uniform(x: Tensor | None, default: float) -> float | None:
    if x is None:
        return default
    if x.mapping.mask or x.base.max_size > 1:
        return None
    value = scalar_value(constant(value_of(x.base)))
    return value if value is not None and math.isfinite(value) else None


def _weights(found: _Dequantised, wants_int8: bool) -> Weights | None:
    """The weights in the narrowest type. With `wants_int8`, per-channel weights stay in int8."""
    if any(view.mapping.mask for view in found.views):
        return None
    values = found.seen(found.values)
    parameters = [found.seen(found.scale, 1), found.seen(found.zero)]
    group = _group_size(parameters)
    scales, zeros = (constant_of(_every(group, x)) for x in parameters)
    if group == 1 or any(zeros.map_slices(lambda _, x: (x != np.rint(x)).any())):
        return None
    if scales.shape[2] > 1:
        scales = _narrowest(scales, [dtypes.e8] * (values.dtype == dtypes.f4) + [dtypes.f16])
    if not dtypes.is_integer(values.dtype):
        return None if zeros.largest else Weights(constant_of(values), scales, None, group)
    values = ops.bitcast(values, dtypes.u8) if values.dtype == dtypes.u4 else values
    keeps_bytes = wants_int8 and scales.shape[2] == 1
    return _integer_weights(Weights(keep(constant_of(values)), scales, zeros, group), keeps_bytes)


def _group_size(parameters: list[Tensor]) -> int:
    """The length of the runs along K in which none of the `[G, N, K]` parameters changes."""
    k = ix.high(parameters[0].shape[2])
    # Where a view repeats its elements, only one of each run needs to be compared.
    step = math.gcd(*map(_repeats, parameters)) or k
    changes = np.zeros(-(-k // step) - 1, bool)
    for x in parameters:
        for part in constant_of(_every(step, x)).map_slices(_changes, whole_rows=True):
            changes |= part
    return step * math.gcd(*(np.flatnonzero(changes) + 1).tolist()) or k


def _repeats(x: Tensor) -> int:
    """How often a view repeats each element along K, or 0 if it does not move along K at all."""
    if not x.mapping.reads(2):
        return 0
    found = x.mapping.digits()
    last = found[1][-1] if found else None
    return ix.high(last.extent) if last and last.stride == 0 else 1


def _changes(_: Box, rows: Array) -> Array:
    return np.asarray((rows[..., 1:] != rows[..., :-1]).any((0, 1)))


def _every(step: int, x: Tensor) -> Tensor:
    return ops.narrow(x, 2, 0, ix.ceil_div(x.shape[2], step), step)


def _integer_weights(given: Weights, keeps_bytes: bool) -> Weights | None:
    """With values and zero points shifted alike: into uint4 if they fit, and else into int8."""
    values, zeros = given.values, given.zeros
    assert zeros is not None
    bounds = [*values.cached(_bounds), *zeros.cached(_bounds)]
    least, greatest = int(min(bounds)), int(max(bounds))
    if greatest - least < 16 and not keeps_bytes:
        values, zeros = (_shifted(x, least, dtypes.u4) for x in (values, zeros))
        return replace(given, values=values, zeros=zeros)
    shift = _UNSIGNED_SHIFT * (values.dtype == dtypes.u8)
    if least - shift < -128 or greatest - shift > 127:
        return None
    values, zeros = (_shifted(x, shift, dtypes.i8) for x in (values, zeros))
    return replace(given, values=values, zeros=zeros if zeros.largest else None)


def _bounds(x: Constant) -> tuple[float, float]:
    lows, highs = zip(*x.map_slices(lambda _, part: (part.min(), part.max())), strict=True)
    return float(min(lows)), float(max(highs))


def _shifted(whole: Constant, shift: int, dtype: DType) -> Constant:
    """`whole - shift`, which is known to fit in `dtype`."""
    difference = constant(whole).cast(dtypes.i16) - shift
    return constant_of(ops.bitcast(difference.cast(dtypes.u8), dtype))


def _narrowest(scales: Constant, types: list[DType]) -> Constant:
    """In the first of the types that holds them exactly, or else as they are."""

    def is_exact(dtype: DType, _: Box, x: Array) -> bool:
        with np.errstate(all="ignore"):
            return np.array_equal(x.astype(dtype).astype(x.dtype), x)

    dtype = next((x for x in types if all(scales.map_slices(partial(is_exact, x)))), scales.dtype)
    return constant_of(constant(scales).cast(dtype))
