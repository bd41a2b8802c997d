"""Reductions over axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from gfxpack._errors import Error
from gfxpack._frontends.onnx.operators.formulas import (
    absolute,
    as_float,
    exp,
    log,
    mean,
    sqrt,
    widen,
)
from gfxpack._frontends.onnx.registry import NodeCall, operator
from gfxpack._frontends.onnx.sizes.known import Ints
from gfxpack._ir import dtypes, ops
from gfxpack._ir.primitives import ReduceKind
from gfxpack._ir.tensor import Tensor

_Formula = Callable[[Tensor, Sequence[int], bool], Tensor]


def _combine(kind: ReduceKind, x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    return x.reduce(kind, axes, keepdims) if axes else x


_sum = partial(_combine, "sum")


def _log_sum_exp(x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    x = widen(as_float(x))
    row_max = _combine("max", x, axes, True)
    row_max = ops.where(absolute(row_max) < math.inf, row_max, 0)
    total = _sum(exp(x - row_max), axes, keepdims)
    return log(total) + row_max.reshape(total.shape)


def _mean(x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    could_overflow = x.dtype.kind in "iu" and x.dtype.itemsize < 8
    return mean(x.cast(dtypes.i64) if could_overflow else widen(x), axes, keepdims) if axes else x


def _squares(x: Tensor) -> Tensor:
    wide = widen(x)
    return wide * wide


_REDUCTIONS: dict[str, _Formula] = {
    "ReduceSum": _sum,
    "ReduceProd": partial(_combine, "prod"),
    "ReduceMax": partial(_combine, "max"),
    "ReduceMin": partial(_combine, "min"),
    "ReduceMean": _mean,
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
        x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0, call: NodeCall
    ) -> Tensor:
        length, fault = x.shape[x.axis(axis)], f"axis {axis} of {list(x.shape)} is empty"
        if length == 0:
            raise Error(fault)
        found = x.reduce(last if select_last_index else first, axis, bool(keepdims))
        call.run_time.require_elements([length], found.shape, fault)
        return found

    return search


for _name, _formula in _REDUCTIONS.items():
    operator(_name)(_reduction(_formula))
operator("ArgMax")(_search("argmax", "argmax_last"))
operator("ArgMin")(_search("argmin", "argmin_last"))
