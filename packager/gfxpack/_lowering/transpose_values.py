"""Transposed values: attention's values are first copied so that their keys are neighbours.

AMD's matrix instructions want them that way. Otherwise every block of queries transposes each
tile again on its way to LDS.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from gfxpack._codegen.operands import runs_along_rows
from gfxpack._codegen.units import VECTOR_BYTES
from gfxpack._fusion import Group, Slot
from gfxpack._ir import index as ix
from gfxpack._ir.indexmap import IndexMap
from gfxpack._ir.primitives import Attention, Input
from gfxpack._ir.tensor import placeholder
from gfxpack._kernels import typical
from gfxpack._kernels.cost_model import LINE_BYTES
from gfxpack._lowering.copies import by_sectors, copying
from gfxpack._lowering.fold_heads import with_heads_folded
from gfxpack._lowering.implementation import GroupLaunch, Implementation, substitute
from gfxpack._lowering.parts import fits_workspace
from gfxpack._targets import Target

_VALUES = 2  # The number of that operand.
_LEAST_QUERIES = 1024  # With fewer, the copy takes longer than it saves.
_LEAST_GAIN = 1.03


def transpose_values(group: Group, target: Target) -> Iterator[Implementation]:
    if not target.timing or group.anchor is None or not isinstance(group.anchor.op, Attention):
        return
    dtype = group.anchor.op.operand_type
    group, names = with_heads_folded(group)
    attention = group.anchor
    assert attention is not None
    values, width = attention.inputs[_VALUES], VECTOR_BYTES // dtype.itemsize
    *others, keys = values.shape
    is_reused = typical(attention.shape[1]) >= _LEAST_QUERIES
    # Vectors must not straddle the last key, or every one of them would be loaded in pieces.
    if not is_reused or not runs_along_rows(values, width) or ix.split(keys, width)[1] != 0:
        return
    if not isinstance(values.base.op, Input) or not fits_workspace(values.cast(dtype)):
        return
    # Rows an even number of lines apart would crowd a few channels of the caches.
    line = LINE_BYTES // dtype.itemsize
    workspace = Slot((*others, ((keys + line - 1) // (2 * line) * 2 + 1) * line), dtype)
    group, number = replace(group, slots=(*group.slots, workspace)), len(group.slots)
    real = IndexMap.of(values.shape, workspace.shape, lambda at: at)
    copy = placeholder(str(number), workspace.shape, values.dtype).view(real)
    inputs = [copy if n == _VALUES else x for n, x in enumerate(attention.inputs)]
    second = substitute(group, {attention: attention.with_inputs(inputs)})
    checked = tuple(x for x in group.checked_operands if x != _VALUES)
    first = copying(group, values, by_sectors(values.shape, dtype), _VALUES)
    launches = tuple(map(GroupLaunch.of, (first, replace(second, checked_operands=checked))))
    name = " ".join([*names, "transpose_values"])
    yield Implementation(name, launches, (workspace,), _LEAST_GAIN)
