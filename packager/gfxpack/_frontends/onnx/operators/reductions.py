"""Reductions over axes, and running ones along an axis."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from gfxpack._errors import Error
from gfxpack._frontends.onnx.known import Int, Ints
from gfxpack._frontends.onnx.operators.elementwise import log1p
from gfxpack._frontends.onnx.operators.formulas import (
    absolute,
    as_float,
    exp,
    flip,
    log,
    maximum,
    mean,
    minimum,
    move_axis,
    sqrt,
    widen,
)
from gfxpack._frontends.onnx.registry import operator
from gfxpack._ir import index as ix
from gfxpack._ir import ops
from gfxpack._ir.ordered import scan
from gfxpack._ir.primitives import CombineKind, ReduceKind
from gfxpack._ir.tensor import Tensor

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


def _running(kind: CombineKind, neutral: int) -> Callable[..., Tensor]:
    def running(x: Tensor, axis: Int, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        if reverse:
            return flip(running(flip(x, axis), axis, exclusive=exclusive), axis)
        rows = move_axis(x, axis, -1)
        if exclusive:
            rows = ops.pad(rows, [*[(0, 0)] * (x.rank - 1), (1, -1)], neutral)
        return move_axis(scan(rows, kind), -1, axis)

    return running


@operator("LogCumSumExp")
def log_cum_sum_exp(x: Tensor, *, axis: int = 0) -> Tensor:
    """Each round doubles the number of elements that a result covers."""
    rows, reach = move_axis(widen(x), axis, -1), 1
    while reach < ix.high(rows.shape[-1]):
        earlier = ops.pad(rows, [*[(0, 0)] * (x.rank - 1), (reach, -reach)], -math.inf)
        peak, other = maximum(rows, earlier), minimum(rows, earlier)
        rows = ops.where(absolute(peak) < math.inf, peak + log1p(exp(other - peak)), peak)
        reach *= 2
    return move_axis(rows, -1, axis).cast(x.dtype)


for _name, _formula in _REDUCTIONS.items():
    operator(_name)(_reduction(_formula))
operator("ArgMax")(_search("argmax", "argmax_last"))
operator("ArgMin")(_search("argmin", "argmin_last"))
operator("CumSum")(_running("sum", 0))
operator("CumProd")(_running("prod", 1))
