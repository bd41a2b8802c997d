"""How large or small each tensor can be, from the weights and the norms of a model.

A bound is proven, by interval arithmetic. A typical size is only estimated, as if the terms of
each sum were independent and the model's inputs were near 1.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gfxpack._ir import dtypes
from gfxpack._ir import index as ix
from gfxpack._ir import primitives as prim
from gfxpack._ir.dequantize import spelt_out
from gfxpack._ir.dtypes import Array
from gfxpack._ir.graph import Graph
from gfxpack._ir.patterns import scalar_value
from gfxpack._ir.stacks import stack_of
from gfxpack._ir.tensor import Tensor
from gfxpack._passes.precision.norms import is_below_row_max, norm_of

HIGHEST = 2.0**15
"""The largest bound that fp16 is trusted with. The rest of its range is left to rounding errors."""
LEAST_TYPICAL = 2.0**-8
"""Some matrix instructions flush values below 2 ** -14, which must be a small part of a tensor."""

_LARGEST_HALF = float(np.finfo(np.float16).max)
_LEAST_OFFSET = 64
_ORDINARY = 16
_MARGIN = 2.0**15
_INF = math.inf


@dataclass(frozen=True)
class Range:
    low: float = -_INF
    high: float = _INF
    typical: float = 1.0
    known_terms: float = 0.0
    """For a sum of which only some terms are bounded, the bound on those."""
    row: tuple[int, float] | None = None
    """A number of neighbouring elements, and a bound on the L2 norm of each such row."""
    has_mask: bool = False
    """Whether ordinary values lie beside huge ones, or ride on a large offset."""
    is_spread: bool = False
    """Whether sizes differ by many powers of two, as those of exponentials and squares do."""

    @property
    def bound(self) -> float:
        return max(-self.low, self.high)

    @property
    def is_proven(self) -> bool:
        return self.bound < _INF

    @property
    def reach(self) -> float:
        """How large values must be expected to get."""
        return self.bound if self.is_proven else self.known_terms

    def times(self, factor: float) -> Range:
        """The range of a sum of `factor` such values."""
        low, high = (_multiply(x, factor) for x in (min(self.low, 0), max(self.high, 0)))
        typical, known = self.typical * factor, self.known_terms * factor
        return replace(self, low=low, high=high, typical=typical, known_terms=known, row=None)


def find_ranges(graph: Graph, reads_weights: bool = True) -> dict[Tensor, Range]:
    """Without `reads_weights` it is quick, and a large constant could hold anything."""
    ranges: dict[Tensor, Range] = {}
    for node in graph.nodes:
        if isinstance(node.op, prim.Constant):
            is_read = reads_weights or node.max_size <= 1 << 16
            ranges[node] = node.op.cached(_statistics).range if is_read else Range()
        else:
            ranges[node] = _useful(_within_type(_range(node, ranges, reads_weights), node))
    return ranges


def _range(node: Tensor, ranges: dict[Tensor, Range], reads_weights: bool) -> Range:
    operands = [ranges[x] for x in node.inputs]
    match node.op:
        case prim.Iota(value):
            low, high = ix.low(value), ix.high(value)
            return Range(low, high, max(-low, high))
        case prim.View(mapping, fill) if mapping.mask:
            return _union([operands[0], _of_values(np.array(fill, np.float64))], node.inputs)
        case prim.View(mapping):
            return operands[0] if mapping.is_reshape else replace(operands[0], row=None)
        case prim.Gather():
            return replace(operands[0], row=None)
        case prim.Concat():
            return _union(operands, node.inputs)
        case prim.Append():
            # A cache holds earlier values of the same tensor. It has no scale, and is checked.
            new = replace(operands[1], row=None)
            return new if new.reach <= HIGHEST else Range(typical=new.typical)
        case prim.Map(function):
            return _map(node, function, operands, ranges)
        case prim.Dequantize():
            for step in spelt_out(node):
                ranges[step] = _range(step, ranges, reads_weights)
            return ranges[step]
        case prim.Contract():
            return _contract(node, operands[0], operands[1], reads_weights)
        case prim.Attention():  # Each result is an average of values.
            return replace(operands[2].times(1), has_mask=False, is_spread=False)
        case prim.Reduce(kind):
            return _combined(kind, operands[0], node.inputs[0].max_size // max(node.max_size, 1))
        case prim.Scan(kind):
            return _combined(kind, operands[0], ix.high(node.shape[-1]))
        case prim.Scatter(kind):
            either = _union(operands[::2], node.inputs[::2])
            total = _combined(kind, either, 1 + ix.high(node.inputs[1].shape[1]))
            return replace(total, typical=either.typical)
    return Range()


def _within_type(found: Range, node: Tensor) -> Range:
    """An integer that could leave its type's range wraps around, and so may be any in it."""
    if dtypes.is_float(node.dtype):
        return found
    if node.dtype == dtypes.boolean:
        return Range(0, 1)
    low, high = dtypes.saturation(node.dtype)
    if low <= found.low and found.high <= high:
        return replace(found, has_mask=False, is_spread=False)
    if node.dtype.itemsize > 2:
        return Range(typical=found.typical)
    return Range(low, high, high / 8)


def _useful(found: Range) -> Range:
    """Bounds grow with each layer. One that no scale can fit beside the typical size is dropped,
    and only a generous margin is left of it.
    """
    if found.reach <= max(HIGHEST, found.typical * HIGHEST / LEAST_TYPICAL):
        return found
    margin = found.typical * _MARGIN
    low, high = (
        x if abs(x) <= HIGHEST else math.copysign(_INF, x) for x in (found.low, found.high)
    )
    return replace(found, low=min(low, 0), high=max(high, 0), known_terms=margin, row=None)


# Constants


@dataclass(frozen=True)
class _Statistics:
    range: Range
    row_sum: float
    """The largest L1 norm of a row."""
    row_norm: float
    """The largest L2 norm of a row."""


def _statistics(constant: prim.Constant) -> _Statistics:
    def of_rows(_: object, values: Array) -> tuple[Range, int, float, float]:
        rows = values.astype(np.result_type(dtypes.widened(values.dtype), np.float32), copy=False)
        rows = rows.reshape(-1, rows.shape[-1] if rows.ndim else 1)
        with np.errstate(all="ignore"):
            norms = np.sqrt(np.einsum("ij,ij->i", rows, rows))
            return _of_values(rows), rows.size, np.abs(rows).sum(1).max(), norms.max()

    if not constant.size:
        return _Statistics(Range(0, 0, 0), 0, 0)
    parts, sizes, sums, norms = zip(*constant.map_slices(of_rows), strict=True)
    squares = sum(x.typical * x.typical * size for x, size in zip(parts, sizes, strict=True))
    whole = replace(_union(parts), typical=math.sqrt(squares / constant.size))
    row_sum, row_norm = (float(np.max(x)) if whole.is_proven else _INF for x in (sums, norms))
    # A row that is longer than a slice comes in pieces, each of which is within those norms.
    pieces = math.ceil(constant.shape[-1] / sizes[0]) if constant.shape else 1
    return _Statistics(whole, row_sum * pieces, row_norm * math.sqrt(pieces))


def _of_values(values: Array) -> Range:
    """Infinities leave the bound open. They survive narrowing, and so make no mask."""
    low, high = float(values.min()), float(values.max())
    if not math.isfinite(high - low):
        finite = values[np.isfinite(values)]
        rest = _of_values(finite) if finite.size else Range(0, 0, 0)
        low = -_INF if np.isneginf(values).any() else rest.low
        high = _INF if np.isposinf(values).any() else rest.high
        return replace(rest, low=low, high=high, known_terms=rest.bound)
    bound = max(-low, high)
    needs_scale = not 2**-40 < bound < 2**40  # The squares would leave fp32's range.
    units = values.ravel() / np.float64(bound or 1) if needs_scale else values.ravel()
    squares = float(np.einsum("i,i->", units, units)) / values.size
    typical = math.sqrt(squares) * (bound if needs_scale else 1)
    return Range(low, high, typical, has_mask=bound > _LARGEST_HALF)


# Anchors


def _contract(node: Tensor, a: Range, b: Range, reads_weights: bool) -> Range:
    count = ix.high(node.inputs[0].shape[2])
    gain, x = (a, b) if b.is_proven <= a.is_proven and node.inputs[0].stage == 0 else (b, a)
    if not (a.is_proven and b.is_proven):
        typical = _without_drift(
            _without_drift(x.typical) * _without_drift(gain.typical * math.sqrt(count))
        )
        return Range(typical=typical)

    def norms(operand: Tensor, own: Range) -> tuple[float, float]:
        stack = stack_of(operand)
        rows = stack if stack and stack.shape[2] == count else operand
        if isinstance(rows.op, prim.Constant) and reads_weights:
            found = rows.op.cached(_statistics)
            return found.row_sum, found.row_norm
        is_row = own.row is not None and own.row[0] == operand.shape[2]
        length = own.row[1] if own.row and is_row else own.bound * math.sqrt(count)
        return length * math.sqrt(count), length

    (a_sum, a_norm), (b_sum, b_norm) = map(norms, node.inputs, (a, b))
    bound = min(a_norm * b_norm, _multiply(a_sum, b.bound), _multiply(a.bound, b_sum))
    typical = min(a.typical * b.typical * math.sqrt(count), bound)
    return Range(0 if min(a.low, b.low) >= 0 else -bound, bound, typical)


def _without_drift(size: float) -> float:
    """A size a little above 1 counts as 1, or else the estimates would grow with every layer.

    A check notices an overflow anyway. Nothing notices an underflow, so smaller sizes are kept.
    """
    return 1.0 if 1 <= size <= _ORDINARY else size


def _combined(kind: str, terms: Range, count: int) -> Range:
    if kind == "sum":
        return terms.times(count)
    if kind == "prod":
        return Range(is_spread=True)
    return Range(0, count, count) if kind.startswith("arg") else replace(terms, row=None)


def _union(parts: Sequence[Range], nodes: Sequence[Tensor] = ()) -> Range:
    """The range of values that come from any of the parts."""
    ordinary = [x.typical for x in parts if not x.has_mask] or [x.typical for x in parts]
    pairs = zip(parts, nodes, strict=False)
    variables = [x for x, node in pairs if not isinstance(node.base.op, prim.Constant)]
    return Range(
        min(x.low for x in parts),
        max(x.high for x in parts),
        max(ordinary),
        max(x.reach for x in parts),
        has_mask=any(x.has_mask for x in parts),
        is_spread=bool(variables) and all(x.is_spread for x in variables),
    )


# Elementwise functions

_SATURATING = {
    "sigmoid": (0.0, 1.0),
    "cos": (-1.0, 1.0),
    "acos": (0.0, math.pi),
    **dict.fromkeys(["sin", "tanh", "erf"], (-1.0, 1.0)),
    **dict.fromkeys(["asin", "atan"], (-math.pi / 2, math.pi / 2)),
}
_NONZERO_AT_ZERO = frozenset(["sigmoid", "cos", "acos"])


def _map(
    node: Tensor, function: str, operands: Sequence[Range], ranges: dict[Tensor, Range]
) -> Range:
    x = operands[0]
    if function in _SATURATING:
        typical = 0.5 if function in _NONZERO_AT_ZERO else min(x.typical, 1)
        return Range(*_SATURATING[function], typical)
    match function:
        case "cast":
            return x if dtypes.is_float(node.dtype) else _widened_by_one(x)
        case "neg":
            return replace(x, low=-x.high, high=-x.low)
        case "abs":
            return replace(x, low=max(x.low, -x.high, 0), high=x.bound)
        case "floor" | "ceil" | "round" | "trunc":
            return _widened_by_one(x)
        case "select":
            # A constant on one side is a filler, such as a mask, and says nothing of the rest.
            either, sides = _union(operands[1:], node.inputs[1:]), node.inputs[1:]
            sizes = (ranges[x].typical for x in sides if scalar_value(x) is None)
            return replace(either, typical=min(either.typical, max(sizes, default=_INF)))
        case "min" | "max":
            return _clamped(node, min if function == "min" else max, *operands)
        case "add" | "sub":
            return _sum(node, *operands)
        case "div" if not dtypes.is_float(node.dtype):
            return _widened_by_one(_product(node, x, _power(operands[1], -1)))
        case "mul" | "div":
            if norm := norm_of(node, lambda each: (ranges[each].low, ranges[each].high)):
                row = (norm.length, norm.bound) if norm.is_contiguous else None
                typical = norm.bound / math.sqrt(max(norm.length, 1))
                low = 0 if all(each.low >= 0 for each in operands) else -norm.bound
                return Range(low, norm.bound, typical, row=row)
            return _product(node, x, operands[1] if function == "mul" else _power(operands[1], -1))
        case "sqrt" | "rsqrt":
            return _power(replace(x, low=max(x.low, 0)), 0.5 if function == "sqrt" else -0.5)
        case "pow" if (exponent := scalar_value(node.inputs[1])) is not None:
            found = _power(x, float(exponent))
            return replace(found, is_spread=abs(exponent) > 1 and not found.is_proven)
        case "exp":
            low, high = (math.exp(end) if end < 700 else _INF for end in (x.low, x.high))
            is_softmax = node.inputs[0].op == prim.Map("sub") and is_below_row_max(node.inputs[0])
            if is_softmax:
                return Range(0, 1)
            return Range(min(low, HIGHEST), high, is_spread=not 1 / HIGHEST < low <= high < HIGHEST)
        case "pow" | "sinh" | "cosh" | "tan":
            return Range(is_spread=True)
        case "log" | "asinh" | "acosh" | "atanh":  # No finite fp64 has a larger logarithm.
            return Range(-_INF if function == "log" and x.low <= 0 else -745, 745, 4)
        case "rem":
            bound = min(x.bound, operands[1].bound)
            return Range(-bound, bound, min(x.typical, operands[1].typical))
    return Range()


def _widened_by_one(x: Range) -> Range:
    low, high = (np.floor(x.low), np.ceil(x.high))
    return replace(x, low=float(low), high=float(high), typical=max(x.typical, 1), row=None)


def _clamped(node: Tensor, pick: Callable[[float, float], float], a: Range, b: Range) -> Range:
    """The range of a `min` or `max`. It holds a mask's huge values only if both operands do."""
    low, high = pick(a.low, b.low), pick(a.high, b.high)
    pairs = zip((a, b), node.inputs, strict=True)
    variables = [x for x, each in pairs if not isinstance(each.base.op, prim.Constant)] or [a, b]
    typical = min(max(*(x.typical for x in variables), low, -high), max(-low, high))
    return Range(
        low,
        high,
        typical,
        max(x.reach for x in variables),
        has_mask=a.has_mask and b.has_mask,
        is_spread=all(x.is_spread for x in variables),
    )


def _sum(node: Tensor, a: Range, b: Range) -> Range:
    either = _union([a, b], node.inputs)
    low, high = (b.low, b.high) if node.op == prim.Map("add") else (-b.high, -b.low)
    low, high = a.low + low, a.high + high
    row, is_offset, has_mask = None, False, either.has_mask
    first, second = node.inputs
    for x, other, own, others in ((a, b, first, second), (b, a, second, first)):
        if x.row and other.is_proven:
            row = x.row[0], x.row[1] + other.bound * math.sqrt(x.row[0])
        if own.stage and isinstance(others.base.op, prim.Constant):
            is_offset |= other.typical >= _LEAST_OFFSET * max(x.typical, 1)
            if other.bound < _LEAST_OFFSET * x.typical:  # A large bias on values as large.
                has_mask = x.has_mask
    return Range(
        -_INF if math.isnan(low) else low,
        _INF if math.isnan(high) else high,
        min(a.typical, b.typical) if is_offset else either.typical,
        a.reach + b.reach,
        row,
        has_mask or is_offset,
        either.is_spread and min(a.low, low) >= 0,
    )


def _product(node: Tensor, a: Range, b: Range) -> Range:
    corners = [_multiply(x, y) for x in (a.low, a.high) for y in (b.low, b.high)]
    low, high = min(corners), max(corners)
    is_square = node.op == prim.Map("mul") and node.inputs[0] is node.inputs[1]
    is_scaled = any(isinstance(x.base.op, prim.Constant) for x in node.inputs)
    known, row = 0.0, None
    for x, factor in ((a, b), (b, a)):
        if factor.is_proven:
            known = max(known, _multiply(x.reach, factor.bound))
            row = (x.row[0], x.row[1] * factor.bound) if x.row else row
    is_spread = (a.is_spread or b.is_spread) if is_scaled else (a.is_spread and b.is_spread)
    return Range(
        0 if is_square else low,
        high,
        min(_multiply(a.typical, b.typical), max(-low, high)),
        known,
        row,
        a.has_mask or b.has_mask,
        is_spread or (is_square and not a.is_proven),
    )


def _power(x: Range, exponent: float) -> Range:
    def raised(size: float) -> float:
        with np.errstate(all="ignore"):
            return float(np.float64(size) ** exponent)

    low, high = sorted(map(raised, (max(x.low, -x.high, 0), x.bound)))
    return Range(low if x.low >= 0 else -high, high, raised(x.typical or 1))


def _multiply(a: float, b: float) -> float:
    """Zero times an open bound is zero."""
    return a * b if a and b else 0.0
