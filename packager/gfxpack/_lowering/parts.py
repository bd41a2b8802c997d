"""Implementations in two launches: an anchor's sum in parts, and a reduction that combines them.

The parts pass through a workspace and are combined in a fixed order. Neither launch uses atomics,
so results never depend on timing.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from gfxpack._fusion import Group, Slot, Store
from gfxpack._ir import ops
from gfxpack._ir.index import Size
from gfxpack._ir.indexmap import IndexMap, axes
from gfxpack._ir.tensor import Tensor, placeholder
from gfxpack._lowering.implementation import GroupLaunch, Implementation, moved, substitute
from gfxpack._targets import Target

_LARGE_TILE = 128
_MOST_TILES_PER_UNIT = 4
_MOST_WORKSPACE_BYTES = 64 << 20  # At the largest sizes.

PartReader: TypeAlias = Callable[[Callable[[Size], Size]], Tensor]
"""Gives the workspace as `[G, M, N, parts]`, given its column for each of the result's."""


def most_parts(target: Target, groups: int, *sides: int) -> int:
    """How many parts fill the GPU, if each group's result has these sides and large tiles."""
    tiles = groups * math.prod(math.ceil(side / _LARGE_TILE) for side in sides)
    return _MOST_TILES_PER_UNIT * target.compute_units // max(tiles, 1)


def fits_workspace(parts: Tensor) -> bool:
    return Slot(parts.shape, parts.dtype).max_bytes <= _MOST_WORKSPACE_BYTES


def in_parts(
    name: str,
    group: Group,
    parts: Tensor,
    count: Size,
    combine: Callable[[PartReader], Tensor],
    least_gain: float,
) -> Implementation:
    """`parts` is an anchor of `count * G` groups, of which `combine` makes the group's own."""
    workspace = Slot(parts.shape, parts.dtype)
    group = replace(group, slots=(*group.slots, workspace))
    groups = _write_parts(group, parts), _combine_parts(group, count, combine)
    return Implementation(name, tuple(map(GroupLaunch.of, groups)), (workspace,), least_gain)


def _write_parts(group: Group, parts: Tensor) -> Group:
    """The group that writes the workspace, which is the last slot."""
    whole = IndexMap.identity(parts.shape)
    store = Store(parts, whole, len(group.slots) - 1, whole)
    return replace(group, space=parts.shape, anchor=parts, stores=(store,), paired=False)


def _combine_parts(group: Group, count: Size, combine: Callable[[PartReader], Tensor]) -> Group:
    """The group that reduces the workspace, with the original epilogue and stores.

    If the epilogue combines pairs of columns, each point of the space reduces both of a pair.
    """
    anchor = group.anchor
    assert anchor is not None
    batch, m, n = anchor.shape
    columns = 2 if group.paired else 1
    space = (batch, m, n // columns, count)
    workspace = placeholder(str(len(group.slots) - 1), group.slots[-1].shape, group.slots[-1].dtype)
    at, results, stores = axes(space), [], []

    def read(column: Size, source: Callable[[Size], Size]) -> Tensor:
        index = at[3] * batch + at[0], at[1], source(column)
        return workspace.view(IndexMap(space, workspace.shape, index))

    for column in range(columns):
        point = IndexMap(space, anchor.shape, (at[0], at[1], at[2] * columns + column))
        results.append(combine(partial(read, point.index[2])).reshape((*space[:3], 1)))
        stores += [moved(store, point) for store in group.stores]
    reached = tuple(store for store in stores if store.destination.mask != (-1,))
    group = replace(
        group, space=space, depth=1, anchor=None, stores=reached, paired=False, checked_operands=()
    )
    return substitute(group, {anchor: ops.concat(results, 3).reshape(anchor.shape)})
