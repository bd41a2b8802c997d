"""Reductions over axes, and running ones along an axis."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from gfxpack.errors import Error
from gfxpack.frontends.onnx.known import Int, Ints
from gfxpack.frontends.onnx.operators.formulas import (
    absolute,
    as_float,
    exp,
    flip,
    log,
    mean,
    replaced,
    sqrt,
    widen,
)
from gfxpack.frontends.onnx.registry import operator
from gfxpack.ir import dtypes, ops
from gfxpack.ir.dtypes import Number
from gfxpack.ir.primitives import ReduceKind
from gfxpack.ir.tensor import Tensor

_Formula = Callable[[Tensor, Sequence[int], bool], Tensor]


def _combine(kind: ReduceKind, x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    return x.reduce(kind, axes, keepdims) if axes else x


_sum = partial(_combine, "sum")


def _log_sum_exp(x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    x = widen(as_float(x))
    peak = _combine("max", x, axes, True)
    peak = ops.where(absolute(peak) < math.inf, peak, 0)
    total = _sum(exp(x - peak), axes, keepdims)
    return log(total) + peak.reshape(total.shape)


def _squares(x: Tensor) -> Tensor:
    wide = widen(x)
    return wide * wide


_REDUCTIONS: dict[str, _Formula] = {
    "ReduceSum": _sum,
    "ReduceProd": partial(_combine, "prod"),
    "ReduceMax": partial(_combine, "max"),
    "ReduceMin": partial(_combine, "min"),
    "ReduceMean": lambda x, axes, keep: mean(widen(x), axes, keep) if axes else x,
    "ReduceL1": lambda x, axes, keep: _sum(absolute(x), axes, keep),
    "ReduceL2": lambda x, axes, keep: sqrt(_sum(_squares(as_float(x)), axes, keep)),
    "ReduceSumSquare": lambda x, axes, keep: _sum(_squares(x), axes, keep),
    "ReduceLogSum": lambda x, axes, keep: log(_sum(widen(as_float(x)), axes, keep)),
    "ReduceLogSumExp": _log_sum_exp,
}


def _reduction(formula: _Formula) -> Callable[..., Tensor]:
    def reduce(
        x: Tensor, axes: Ints = (), *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        axes = axes if axes or noop_with_empty_axes else range(x.rank)
        return formula(x, axes, bool(keepdims)).cast(x.dtype)

    return reduce


def _search(first: ReduceKind, last: ReduceKind) -> Callable[..., Tensor]:
    def search(
        x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Tensor:
        if x.shape[x.axis(axis)] == 0:
            raise Error(f"axis {axis} of {list(x.shape)} is empty")
        return x.reduce(last if select_last_index else first, axis, bool(keepdims))

    return search


def _prefixes(x: Tensor, axis: int, fill: Number, exclusive: int = 0) -> Tensor:
    """A new last axis holds the elements up to each position, and `fill` beyond."""
    return ops.reindex(
        x,
        (*x.shape, x.shape[axis]),
        lambda at: replaced(at[:-1], axis, at[-1]),
        fill,
        lambda at: [at[axis] - at[-1] - exclusive],
    )


def _running(kind: ReduceKind, neutral: int) -> Callable[..., Tensor]:
    def running(x: Tensor, axis: Int, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        if reverse:
            return flip(running(flip(x, axis), axis, exclusive=exclusive), axis)
        return _prefixes(x, x.axis(axis), neutral, int(bool(exclusive))).reduce(kind, -1)

    return running


_QUADRATIC = "Its work grows with the square of the axis."


@operator("LogCumSumExp", limits=_QUADRATIC)
def log_cum_sum_exp(x: Tensor, *, axis: int = 0) -> Tensor:
    prefixes = _prefixes(x, x.axis(axis), dtypes.extremes(x.dtype)[0])
    return _log_sum_exp(prefixes, [-1], False).cast(x.dtype)


for _name, _formula in _REDUCTIONS.items():
    operator(_name)(_reduction(_formula))
operator("ArgMax")(_search("argmax", "argmax_last"))
operator("ArgMin")(_search("argmin", "argmin_last"))
operator("CumSum", limits=_QUADRATIC)(_running("sum", 0))
operator("CumProd", limits=_QUADRATIC)(_running("prod", 1))
