"""Matrix products and determinants."""

from __future__ import annotations

from gfxpack._frontends.onnx.operators.formulas import (
    absolute,
    along,
    arange,
    as_float,
    equal,
    move_axis,
    widening,
)
from gfxpack._frontends.onnx.registry import Call, UnsupportedError, operator
from gfxpack._frontends.onnx.sizes import known
from gfxpack._frontends.onnx.sizes.fitting import common_shape, fit_axis, simplest, toward
from gfxpack._frontends.onnx.sizes.run_time import RunTime
from gfxpack._ir import ops
from gfxpack._ir.tensor import Tensor, as_tensor

_LARGEST_DETERMINANT = 16


@operator("MatMul")
def matmul(a: Tensor, b: Tensor, *, call: Call) -> Tensor:
    if a.rank and b.rank and not all(isinstance(size, int) for size in a.shape + b.shape):
        a, b = _fitted(call.run_time, a, b)
    return ops.matmul(a, b)


def _fitted(run_time: RunTime, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    inner = max(-2, -b.rank)
    depth, batch = simplest([a.shape[-1], b.shape[inner]]), common_shape(a.shape[:-2], b.shape[:-2])
    a, b = fit_axis(run_time, a, -1, depth), fit_axis(run_time, b, inner, depth)
    a, b = (toward(run_time, x, [*batch, *x.shape[-2:]]) for x in (a, b))
    return a, b


@operator("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,  # noqa: N803
    transB: int = 0,  # noqa: N803
) -> Tensor:
    a = move_axis(a, -1, -2) if transA and a.rank > 1 else a
    b = b.transpose((1, 0) if transB else (0, 1))
    terms = [(ops.matmul(a, b), alpha)]
    if c is not None and beta != 0:
        terms.append((c.broadcast(terms[0][0].shape), beta))
    if not (alpha.is_integer() and beta.is_integer()):
        terms = [(as_float(term), factor) for term, factor in terms]
    first, *rest = (term if factor == 1 else term * factor for term, factor in terms)
    return sum(rest, first).cast(a.dtype)


@operator("Det", limits=f"Of matrices with at most {_LARGEST_DETERMINANT} rows.")
@widening
def determinant(x: Tensor) -> Tensor:
    """Gaussian elimination, with the largest pivot of each column."""
    rows, columns = known.fixed(*x.shape[-2:])
    if rows != columns or rows > _LARGEST_DETERMINANT:
        raise UnsupportedError(f"of a matrix of {rows} by {columns}")
    result = as_tensor(1, x.dtype).broadcast(x.shape[:-2])
    for size in range(rows, 0, -1):
        best = absolute(ops.narrow(x, -1, 0, 1)).reduce("argmax", -2, keepdims=True)
        is_best = equal(along(arange(size), 0, 2), best)
        leader = ops.where(is_best, x, 0).sum(-2, keepdims=True)
        pivot = ops.narrow(leader, -1, 0, 1)
        result *= ops.where(equal(best, 0), pivot, -pivot).reshape(result.shape)
        x = ops.narrow(ops.where(is_best, ops.narrow(x, -2, 0, 1), x), -2, 1, size - 1)
        x -= ops.narrow(x, -1, 0, 1) / ops.where(equal(pivot, 0), 1, pivot) * leader
        x = ops.narrow(x, -1, 1, size - 1)
    return result
