"""Folding heads: the heads of queries that share their keys and values become rows of one group.

A block then loads each tile of keys once for all of them. The heads of a query are neighbouring
rows, so a tile of rows still covers a short run of positions.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from gfxpack._codegen.operands import varies
from gfxpack._codegen.units import common_factor
from gfxpack._fusion import Group
from gfxpack._ir import index as ix
from gfxpack._ir.indexmap import Index, IndexMap, axes
from gfxpack._ir.primitives import Attention
from gfxpack._ir.tensor import Tensor
from gfxpack._kernels.attention.cost import may_decode
from gfxpack._lowering.implementation import GroupLaunch, Implementation, moved, substitute
from gfxpack._targets import Target

# The model rates the typical sizes. Where they include decoding, folding is worth a small loss.
_DECODING_GAIN = 0.8


def fold_heads(group: Group, _: Target) -> Iterator[Implementation]:
    folded, names = with_heads_folded(group)
    if names:
        least_gain = _DECODING_GAIN if group.anchor and may_decode(group.anchor) else 1
        yield Implementation(names[0], (GroupLaunch.of(folded),), least_gain=least_gain)


def with_heads_folded(group: Group) -> tuple[Group, list[str]]:
    """The group with any shared heads folded, and the name of that step if it was taken."""
    heads = _heads_per_key(group)
    return (_folded(group, heads), [f"fold_heads({heads})"]) if heads > 1 else (group, [])


def _heads_per_key(group: Group) -> int:
    """How many neighbouring groups of an attention have the same keys and values. Otherwise 1."""
    if group.anchor is None or not isinstance(group.anchor.op, Attention):
        return 1
    operands, groups = group.anchor.inputs[1:3], group.space[0]

    def are_shared(heads: int) -> bool:
        head = ix.counter("head", heads)
        g = ix.counter("shared", groups // heads) * heads + head
        return not any(varies(x, (g, *axes(x.shape)[1:]), head) for x in operands)

    most = common_factor(groups)
    return next((n for n in range(most, 1, -1) if most % n == 0 and are_shared(n)), 1)


def _folded(group: Group, heads: int) -> Group:
    attention = group.anchor
    assert attention is not None
    groups, rows = attention.shape[0] // heads, attention.shape[1] * heads

    def unfolding(x: Tensor) -> IndexMap:
        shape = groups, rows, x.shape[2]
        return IndexMap.of(
            shape, x.shape, lambda at: (at[0] * heads + at[1] % heads, at[1] // heads, at[2])
        )

    def first_head(x: Tensor) -> Tensor:
        shape = groups, *x.shape[1:]
        return x.view(IndexMap.of(shape, x.shape, lambda at: (at[0] * heads, *at[1:])))

    def folding(at: Index) -> Index:
        return at[0] // heads, at[1] * heads + at[0] % heads, at[2]

    operands = [
        first_head(x) if number in (1, 2) else x.view(unfolding(x))
        for number, x in enumerate(attention.inputs)
    ]
    point = unfolding(attention)
    anchor = Tensor(attention.op, operands, point.shape, attention.dtype)
    unfolded = anchor.view(IndexMap.of(attention.shape, anchor.shape, folding))
    group = substitute(group, {attention: unfolded})
    stores = tuple(moved(store, point) for store in group.stores)
    return replace(group, space=anchor.shape, anchor=anchor, stores=stores)
