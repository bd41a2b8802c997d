"""Simplifications: identities, empty and uniform tensors, hidden views, and equal nodes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gfxpack._ir import dtypes
from gfxpack._ir import index as ix
from gfxpack._ir.graph import Graph
from gfxpack._ir.indexmap import Index, IndexMap, axes, within
from gfxpack._ir.ops import within_one_part
from gfxpack._ir.patterns import both, call, either, match, number, scalar_value, such_that
from gfxpack._ir.primitives import (
    Concat,
    Constant,
    Contract,
    Gather,
    Input,
    Iota,
    Map,
    Reduce,
    View,
)
from gfxpack._ir.tensor import Tensor, constant

_LONGEST_COUNT = 1 << 17
_ALL_TRUE = both(number(True), such_that(lambda x: x.dtype == dtypes.boolean))
_IDENTITIES = {
    "add": call("add", "x", number(0)),
    "sub": call("sub", "x", number(0)),
    "mul": call("mul", "x", number(1)),
    "div": call("div", "x", number(1)),
    "and": call("and", "x", _ALL_TRUE),
    "not": call("not", call("not", "x")),
    "select": either(
        call("select", number(True), "x", "other"), call("select", number(False), "other", "x")
    ),
}
"""By their outermost function, the ways to spell just `x`."""


def simplify(graph: Graph) -> Graph:
    """Replace each node with a simpler one that has the same values, if there is one."""
    return graph.rewrite(lambda node, _: _simplified(node))


def _simplified(node: Tensor) -> Tensor:
    match node.op:
        case Input():
            return node
        case _ if node.max_size == 0:
            return node if isinstance(node.base.op, Constant) else _filled(node, 0)
        case Constant() as values if values.size > 1 and values.is_uniform:
            return _filled(node, values.head[0])
        case View(mapping, fill) if mapping.mask == (-1,) or node.base.max_size == 0:
            return _filled(node, fill)
        case View(mapping, fill) if isinstance(node.base.op, Concat):
            found = within_one_part(node.base, mapping)
            return _simplified(found[0].view(found[1], fill)) if found else node
        case Concat(axis) if len(node.inputs) == 2:
            return _as_rotation(node, axis) or node
        case Gather():
            return _as_view(node) or node
        case Contract() if node.inputs[0].max_size == 0:
            return _filled(node, 0)
        case Reduce(kind) if node.inputs[0].shape[node.rank :].count(1) == node.op.depth:
            only = node.inputs[0].reshape(node.shape)
            return _filled(node, 0) if kind.startswith("arg") else only
        case Map("lt" | "le") if (outcome := _decided(node)) is not None:
            return _filled(node, outcome)
        case Map(function):
            return _shortened(node, function) or _before_broadcast(node) or node
    return node


def _filled(like: Tensor, value: dtypes.Number) -> Tensor:
    return constant(value, like.dtype).broadcast(like.shape)


def _as_rotation(joined: Tensor, axis: int) -> Tensor | None:
    """The end of an axis and then its beginning, as in a roll, are one view."""
    end, beginning = joined.inputs
    if end.base is not beginning.base or end.mapping.mask or beginning.mapping.mask:
        return None
    at, cut = list(axes(joined.shape)), beginning.shape[axis]
    whole = IndexMap(joined.shape, end.base.shape, beginning.mapping(at))
    shifted = list(axes(end.shape))
    shifted[axis] += cut
    if (
        whole(shifted) != end.mapping.index
        or whole(axes(beginning.shape)) != beginning.mapping.index
    ):
        return None
    at[axis] = (at[axis] + cut) % joined.shape[axis]
    return end.base.view(IndexMap(joined.shape, whole.source, whole(at)))


def _as_view(gather: Tensor) -> Tensor | None:
    """A gather whose indices are index arithmetic that stays in range."""
    data, *operands = gather.inputs
    index = _as_index(operands)
    if index is None or within(index, data.shape):
        return None
    return _simplified(data.view(IndexMap(gather.shape, data.shape, index)))


def _decided(comparison: Tensor) -> bool | None:
    """The outcome of `<` or `<=` on index arithmetic, if the bounds of the sizes settle it."""
    if (index := _as_index(comparison.inputs)) is None:
        return None
    left, right = index[0] + (comparison.op == Map("lt")), index[1]
    if ix.at_most(left, right):
        return True
    return False if ix.at_most(right + 1, left) else None


def _as_index(operands: Sequence[Tensor]) -> Index | None:
    """Each tensor's elements as an expression over its axes, if they all have one."""
    index: list[ix.Size] = []
    for operand in operands:
        value = operand.op.value if isinstance(operand.op, Iota) else scalar_value(operand)
        if value is None or isinstance(value, float):
            value = _as_count(operand)
        if value is None:
            return None
        index.append(value)
    return tuple(index)


def _as_count(x: Tensor) -> ix.Size | None:
    """A view of a constant that counts 0, 1, 2 and so on, as a model's position ids do."""
    values = x.base.op
    if not isinstance(values, Constant) or x.mapping.mask or x.dtype.kind != "i":
        return None
    if values.size > _LONGEST_COUNT or (values.array.ravel() != np.arange(values.size)).any():
        return None
    return x.mapping.position


def _shortened(node: Tensor, function: str) -> Tensor | None:
    x = node.inputs[0]
    if function == "pow" and (exponent := scalar_value(node.inputs[1])) in (1, 2, 3):
        return x if exponent == 1 else _simplified(x * x if exponent == 2 else x * x * x)
    if function == "cast" and _is_widening(x):
        return x.inputs[0].cast(node.dtype)
    if function in _IDENTITIES and (found := match(_IDENTITIES[function], node)):
        return found["x"]
    return None


def _is_widening(node: Tensor) -> bool:
    if node.op != Map("cast"):
        return False
    narrow = node.inputs[0].dtype
    return dtypes.is_float(narrow) and dtypes.widened(narrow) == node.dtype


def _before_broadcast(node: Tensor) -> Tensor | None:
    """Compute once along the axes over which every operand is only repeated."""
    if not all(isinstance(operand.op, View | Iota) for operand in node.inputs):
        return None
    shape = tuple(
        extent if any(_varies(operand, axis) for operand in node.inputs) else 1
        for axis, extent in enumerate(node.shape)
    )
    if shape == node.shape:
        return None
    corner = IndexMap(shape, node.shape, axes(shape))
    operands = [operand.view(corner) for operand in node.inputs]
    return _simplified(Tensor(node.op, operands, shape, node.dtype)).broadcast(node.shape)


def _varies(operand: Tensor, axis: int) -> bool:
    if isinstance(operand.op, Iota):
        return bool(ix.variables(axes(operand.shape)[axis]) & ix.variables(operand.op.value))
    return operand.mapping.reads(axis)


def share_common_nodes(graph: Graph) -> Graph:
    """Common subexpressions become one node. Dead ones need no pass: nothing leads to them."""
    seen: dict[object, Tensor] = {}
    return graph.rewrite(
        lambda node, _: seen.setdefault((node.op, node.shape, node.dtype, node.inputs), node)
    )
