"""The primitives on small arrays of symbolic sizes, as shape subgraphs use them.

Elements are sizes. Truth is 1 or 0, and a float is a `_Ratio` unless it is whole.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from gfxpack._frontends.onnx.registry import UnsupportedError
from gfxpack._ir import dtypes, interpreter
from gfxpack._ir import index as ix
from gfxpack._ir.dtypes import Array, DType
from gfxpack._ir.index import Size
from gfxpack._ir.indexmap import bind
from gfxpack._ir.primitives import Concat, Gather, Iota, Map, Reduce, View
from gfxpack._ir.tensor import Tensor

# Floats with finer fractions round when multiplied by a size, which ratios would not.
_FINEST_FRACTION = 256


@dataclass(frozen=True)
class _Ratio:
    numerator: Size
    denominator: Size


def is_less(a: Size, b: Size) -> Size:
    """1 where `a < b`, else 0."""
    return ix.minimum(ix.maximum(b - a, 0), 1)


def is_needed(node: Tensor, operands: Sequence[Array]) -> bool:
    """Whether `node` is beyond the interpreter, which knows only numbers."""
    if isinstance(node.op, Iota):
        return any(found.extent is None for found in ix.variables(node.op.value))
    return any(operand.dtype == object for operand in operands)


def evaluate(node: Tensor, operands: Sequence[Array]) -> Array:
    """An array of objects, or of `node`'s type if the symbols have dropped out."""
    shape = tuple(ix.high(size) for size in node.shape)
    match node.op:
        case Iota(value):
            elements = [ix.substitute(value, bind(node.shape, at)) for at in np.ndindex(shape)]
        case View(mapping) if not mapping.mask:
            elements = _moved(node, operands)
        case Gather() if all(index.dtype != object for index in operands[1:]):
            elements = _moved(node, operands)
        case Concat(axis):
            elements = list(np.concatenate([x.astype(object) for x in operands], axis).flat)
        case Map(function):
            columns = (x.ravel().tolist() for x in operands)
            elements = [_apply(function, row, node.dtype) for row in zip(*columns, strict=True)]
        case Reduce(kind) if kind in _REDUCTIONS and not dtypes.is_float(node.dtype):
            rows = operands[0].reshape(ix.high(node.size), -1)
            elements = [reduce(_REDUCTIONS[kind], row) for row in rows]
        case _:
            raise UnsupportedError("it needs a value that is too involved to follow from the sizes")
    numeric = all(isinstance(element, int | float) for element in elements)
    return np.array(elements, object).astype(node.dtype if numeric else object).reshape(shape)


def _moved(node: Tensor, operands: Sequence[Array]) -> list[Any]:
    """The interpreter moves the elements' positions, and the elements follow."""
    data, *indices = operands
    mover = Tensor(node.op, node.inputs, node.shape, dtypes.i64)
    positions = interpreter.evaluate(mover, [np.arange(data.size).reshape(data.shape), *indices])
    return list(data.ravel()[positions.ravel()])


def _apply(function: str, operands: Sequence[Any], dtype: DType) -> Any:
    ratios = [_as_ratio(operand) for operand in operands]
    if dtype in (dtypes.f32, dtypes.f64) and function in _ON_RATIOS:
        result = _ON_RATIOS[function](*ratios)
        if ix.low(result.denominator) > 0:
            return _simplified(result)
    elif function == "cast" and dtype.kind in "iu":
        whole, (least, greatest) = _truncated(ratios[0]), dtypes.extremes(dtype)
        if least <= ix.low(whole) and ix.high(whole) <= greatest:
            return whole
    elif all(ratio.denominator == 1 for ratio in ratios):
        integers = [ratio.numerator for ratio in ratios]
        if function == "cast" and dtype == dtypes.boolean:
            return _differ(integers[0], 0)
        if function in (table := _ON_TRUTHS if dtype == dtypes.boolean else _ON_INTEGERS):
            return table[function](*integers)
    raise UnsupportedError(f"it needs '{function}' of a varying size; pin that with --dim")


def _as_ratio(element: Any) -> _Ratio:
    if isinstance(element, float):
        if not (element * _FINEST_FRACTION).is_integer():
            raise UnsupportedError(f"it scales a varying size by {element}; pin that with --dim")
        return _Ratio(*element.as_integer_ratio())
    return element if isinstance(element, _Ratio) else _Ratio(element + 0, 1)


def _simplified(ratio: _Ratio) -> Any:
    if isinstance(ratio.numerator, int) and isinstance(ratio.denominator, int):
        return ratio.numerator / ratio.denominator
    whole, rest = ix.split(ratio.numerator, ratio.denominator)
    return whole if rest == 0 else ratio


def _truncated(ratio: _Ratio) -> Size:
    return _divide(ratio.numerator, ratio.denominator)


def _divide(a: Size, b: Size) -> Size:
    """Towards zero."""
    if ix.high(b) < 0:
        a, b = -a, -b
    if ix.low(b) < 0 or ix.high(b) == 0:
        raise UnsupportedError(f"it divides by {b}, which is not known to be positive")
    return ix.maximum(a, 0) // b - ix.maximum(-a, 0) // b


def _differ(a: Size, b: Size) -> Size:
    return is_less(a, b) + is_less(b, a)


def _select(condition: Size, then: Size, otherwise: Size) -> Size:
    return condition * then + (1 - condition) * otherwise


def _add_ratios(a: _Ratio, b: _Ratio, sign: int = 1) -> _Ratio:
    numerator = a.numerator * b.denominator + b.numerator * a.denominator * sign
    return _Ratio(numerator, a.denominator * b.denominator)


_ON_RATIOS: dict[str, Callable[..., _Ratio]] = {
    "cast": lambda a: a,
    "add": _add_ratios,
    "sub": lambda a, b: _add_ratios(a, b, -1),
    "mul": lambda a, b: _Ratio(a.numerator * b.numerator, a.denominator * b.denominator),
    "div": lambda a, b: _Ratio(a.numerator * b.denominator, a.denominator * b.numerator),
    "floor": lambda a: _Ratio(a.numerator // a.denominator, 1),
    "ceil": lambda a: _Ratio(ix.ceil_div(a.numerator, a.denominator), 1),
}
_ON_INTEGERS: dict[str, Callable[..., Size]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "div": _divide,
    "rem": lambda a, b: a % b if ix.low(a) >= 0 < ix.low(b) else a - _divide(a, b) * b,
    "abs": lambda a: ix.maximum(a, -a),
    "min": ix.minimum,
    "max": ix.maximum,
    "select": _select,
}
_ON_TRUTHS: dict[str, Callable[..., Size]] = {
    "lt": is_less,
    "le": lambda a, b: 1 - is_less(b, a),
    "eq": lambda a, b: 1 - _differ(a, b),
    "ne": _differ,
    "xor": _differ,
    "and": ix.minimum,
    "or": ix.maximum,
    "not": lambda a: 1 - a,
    "select": _select,
}
_REDUCTIONS: dict[str, Callable[[Size, Size], Size]] = {
    "sum": operator.add,
    "prod": operator.mul,
    "min": ix.minimum,
    "max": ix.maximum,
}
