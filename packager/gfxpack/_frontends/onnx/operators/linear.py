"""Matrix products."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from string import ascii_letters

from gfxpack._errors import Error
from gfxpack._frontends.onnx import known
from gfxpack._frontends.onnx.fitting import common_shape, fit_axis, simplest, toward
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
from gfxpack._frontends.onnx.run_time import RunTime
from gfxpack._ir import index as ix
from gfxpack._ir import ops
from gfxpack._ir.index import Size
from gfxpack._ir.tensor import Tensor, as_tensor

_LARGEST_DETERMINANT = 16
_Labelled = tuple[Tensor, list[str]]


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


@operator("Einsum")
def einsum(*operands: Tensor, equation: str, call: Call) -> Tensor:
    terms, wanted = _parse_equation(equation, [x.rank for x in operands])
    sizes: dict[str, Size] = {}
    for x, labels in zip(operands, terms, strict=True):
        for label, size in zip(labels, x.shape, strict=True):
            (sizes[label],) = common_shape([sizes.get(label, 1)], [size])
    result, *others = (
        _diagonal(toward(call.run_time, x, [sizes[label] for label in labels]), labels, sizes)
        for x, labels in zip(operands, terms, strict=True)
    )
    for position, other in enumerate(others):
        needed = {*wanted, *(label for _, labels in others[position + 1 :] for label in labels)}
        result = _contract_pair(result, other, needed, sizes)
    x, labels = _sum_others(result, set(wanted))
    return x.transpose([labels.index(label) for label in wanted])


def _parse_equation(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """The labels of each operand's axes and of the result's. Numbers label those of `...`."""
    invalid = Error(f"the equation '{equation}' does not fit operands of ranks {list(ranks)}")
    left, arrow, right = equation.replace(" ", "").partition("->")

    def labels(term: str, hidden: int) -> list[str]:
        before, dots, after = term.partition("...")
        if not set(before + after) <= set(ascii_letters) or hidden < 0:
            raise invalid
        return [*before, *(str(n) for n in reversed(range(hidden if dots else 0))), *after]

    texts = left.split(",")
    hidden = [rank - len(text.replace("...", "")) for text, rank in zip(texts, ranks, strict=False)]
    terms = [labels(text, count) for text, count in zip(texts, hidden, strict=False)]
    if not arrow:
        once = (label for label, n in Counter(left).items() if n == 1 and label in ascii_letters)
        right = "..." + "".join(sorted(once))
    wanted = labels(right, max(hidden))
    present = {label for term in terms for label in term}
    fits = len(texts) == len(ranks) and [len(term) for term in terms] == list(ranks)
    if not fits or len(present.intersection(wanted)) != len(wanted):
        raise invalid
    return terms, wanted


def _diagonal(x: Tensor, labels: Sequence[str], sizes: dict[str, Size]) -> _Labelled:
    """One axis for each distinct label, at its full size."""
    distinct = list(dict.fromkeys(labels))
    x = x.broadcast([sizes[label] for label in labels])
    shape = [sizes[label] for label in distinct]
    return ops.reindex(x, shape, lambda at: [at[distinct.index(each)] for each in labels]), distinct


def _sum_others(operand: _Labelled, needed: set[str]) -> _Labelled:
    x, labels = operand
    axes = [axis for axis, label in enumerate(labels) if label not in needed]
    return (x.sum(axes) if axes else x), [label for label in labels if label in needed]


def _contract_pair(
    a: _Labelled, b: _Labelled, needed: set[str], sizes: dict[str, Size]
) -> _Labelled:
    a, b = _sum_others(a, needed | set(b[1])), _sum_others(b, needed | set(a[1]))
    batch = [label for label in a[1] if label in b[1] and label in needed]
    summed = [label for label in a[1] if label in b[1] and label not in needed]
    rows, columns = ([each for each in own if each not in batch + summed] for _, own in (a, b))

    def grouped(operand: _Labelled, free: list[str]) -> Tensor:
        x, labels = operand
        x = x.transpose([labels.index(label) for label in batch + free + summed])
        return x.reshape([ix.product(map(sizes.__getitem__, g)) for g in (batch, free, summed)])

    left, right = grouped(a, rows), grouped(b, columns)
    product = ops.contract(left, right) if summed else left * right.transpose((0, 2, 1))
    labels = batch + rows + columns
    return product.reshape([sizes[label] for label in labels]), labels
