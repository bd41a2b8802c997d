"""Giving each contraction the form that suits its shape."""

from __future__ import annotations

from collections.abc import Callable

from gfxpack._ir import dtypes, ops
from gfxpack._ir import index as ix
from gfxpack._ir.folding import fold
from gfxpack._ir.graph import Graph
from gfxpack._ir.primitives import Constant, Contract
from gfxpack._ir.tensor import Tensor

_MOST_THIN_COLUMNS = 4
_VECTOR_BYTES = 16


def reduce_thin_contractions(graph: Graph) -> Graph:
    """Matrix-vector products and depthwise convolutions become a multiplication and a sum.

    They would leave most of a matrix instruction empty, and have no reuse for a tile to exploit.
    """
    return _as_sums(graph, is_thin)


def reduce_all_contractions(graph: Graph) -> Graph:
    """In a small loop every product becomes a sum, so that each of its rows can go its own way."""
    return _as_sums(graph, lambda _: True)


def _as_sums(graph: Graph, is_chosen: Callable[[Tensor], bool]) -> Graph:
    def rule(node: Tensor, _: Tensor) -> Tensor | None:
        if not isinstance(node.op, Contract) or not is_chosen(node):
            return None
        a, b = node.inputs
        group_stride, k_stride = a.mapping.strides()[::2]
        if isinstance(b.op, Constant) and 0 < group_stride < k_stride:
            # Neighbouring threads will take neighbouring groups, so those go last in `b` too.
            b = fold(b.transpose((2, 0, 1))).transpose((1, 2, 0))
        wide = dtypes.widened(node.dtype)
        terms = _spread(a, 2, node, wide) * _spread(b, 1, node, wide)
        return terms.sum(-1).cast(node.dtype)

    return graph.rewrite(rule)


def is_thin(product: Tensor) -> bool:
    groups, m, n = map(ix.high, product.shape)
    return min(m, n) <= 1 or (groups > 1 and n <= _MOST_THIN_COLUMNS)


def _spread(x: Tensor, new_axis: int, product: Tensor, dtype: dtypes.DType) -> Tensor:
    """An operand as `[G, M, N, K]`."""
    shape = [*x.shape[:new_axis], 1, *x.shape[new_axis:]]
    return x.cast_below_view(dtype).reshape(shape).broadcast([*product.shape, x.shape[2]])


def order_k(graph: Graph) -> Graph:
    """Reorder K to follow the activations in memory, if their loads then become vectors.

    The usual case is the patches of an image that has its channels first.
    """

    def rule(node: Tensor, _: Tensor) -> Tensor | None:
        if not isinstance(node.op, Contract) or not isinstance(node.inputs[1].op, Constant):
            return None
        found = node.inputs[0].mapping.digits()
        digits = [digit for digit in found[1] if digit.axis == 2] if found else []
        order = sorted(range(len(digits)), key=lambda n: -ix.high(digits[n].stride))
        if not digits or order[-1] == len(digits) - 1:
            return None
        fastest = digits[order[-1]]
        if fastest.stride != 1 or fastest.extent * node.dtype.itemsize % _VECTOR_BYTES != 0:
            return None

        def reordered(x: Tensor) -> Tensor:
            spelt = x.reshape([*x.shape[:2], *(digit.extent for digit in digits)])
            return spelt.transpose([0, 1, *(2 + n for n in order)]).reshape(x.shape)

        a, b = map(reordered, node.inputs)
        return node.with_inputs([a, fold(b)])

    return graph.rewrite(rule)


def align_contractions(graph: Graph) -> Graph:
    """Pad K with zeros until each row of the weights starts on a vector boundary."""

    def rule(node: Tensor, _: Tensor) -> Tensor | None:
        if not isinstance(node.op, Contract) or not isinstance(node.inputs[1].op, Constant):
            return None
        missing = -node.inputs[1].shape[2] % (_VECTOR_BYTES // node.op.operand_type.itemsize)
        if missing == 0:
            return None
        widths = [(0, 0), (0, 0), (0, ix.high(missing))]
        a, b = (ops.pad(x, widths) for x in node.inputs)
        return Tensor(node.op, [a, fold(b)], node.shape, node.dtype)

    return graph.rewrite(rule)
