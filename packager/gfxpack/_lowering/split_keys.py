"""Split keys: attention with few queries and many keys is spread over more blocks.

The first launch attends to each part of the keys on its own, and leaves each row's max, sum and
weighted values. The second brings the parts to a common row max, adds them and divides.

The parts take runs of keys in turn. So they share any window evenly, wherever it lies and however
long the cache is.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from statistics import mean

from gfxpack._fusion import Group
from gfxpack._ir import dtypes, ops
from gfxpack._ir import index as ix
from gfxpack._ir.index import Size
from gfxpack._ir.indexmap import Index, axes, inside
from gfxpack._ir.key_range import key_range, scores_shape
from gfxpack._ir.patterns import scalar_value
from gfxpack._ir.primitives import Attention, Formula
from gfxpack._ir.tensor import Tensor, apply, as_tensor
from gfxpack._kernels import typical
from gfxpack._kernels.attention.cost import seen_keys
from gfxpack._kernels.attention.partial import ROW_MAX, ROW_SUM, STATISTICS, PartialAttention
from gfxpack._lowering.fold_heads import with_heads_folded
from gfxpack._lowering.implementation import Implementation
from gfxpack._lowering.parts import PartReader, fits_workspace, in_parts, most_parts
from gfxpack._targets import Target

_RUN = 64  # Neighbouring keys that go to the same part.
_LEAST_KEYS_OF_A_WINDOW = 256  # In one part. With fewer, the workspace outweighs what is skipped.
_LEAST_GAIN = 1.15
# With many queries the workspace would outgrow the operands and the result, and double the arena.
_SMALL_WORKSPACE_BYTES, _WORKSPACE_OVER_OPERANDS = 8 << 20, 1.25


def split_keys(group: Group, target: Target) -> Iterator[Implementation]:
    """One implementation for each number of parts that could fill an idle GPU."""
    if target.is_cpu or group.anchor is None or not isinstance(group.anchor.op, Attention):
        return
    group, names = with_heads_folded(group)
    assert group.anchor is not None
    room = max(_SMALL_WORKSPACE_BYTES, _WORKSPACE_OVER_OPERANDS * ix.high(group.bytes_moved))
    for count in _part_counts(group.anchor, target):
        parts = _partial_attention(group.anchor, count)
        if fits_workspace(parts) and parts.max_size * parts.dtype.itemsize <= room:
            name = " ".join([*names, f"split_keys({count})"])
            combine = partial(_finish, group.anchor)
            yield in_parts(name, group, parts, count, combine, _LEAST_GAIN)


def _part_counts(attention: Tensor, target: Target) -> list[int]:
    window = key_range(attention)
    # Under a finite mask, a part in which a query sees no key must visit all of its keys.
    keys = (min if window.outside > -math.inf else mean)(seen_keys(window))
    groups, queries, _ = map(typical, attention.shape)
    is_whole = keys == typical(attention.inputs[1].shape[1])
    least_keys = _RUN if is_whole else _LEAST_KEYS_OF_A_WINDOW
    most = min(most_parts(target, groups, queries), int(keys) // least_keys)
    return [2**exponent for exponent in range(1, most.bit_length())]


def _partial_attention(attention: Tensor, count: int) -> Tensor:
    """`count * G` groups: those of the first part of the keys, then of the second, and so on."""
    op, (q, k, v, *extras) = attention.op, attention.inputs
    assert isinstance(op, Attention)
    groups, queries, keys = scores_shape(attention)
    shape = count * groups, queries, ix.ceil_div(keys, count * _RUN) * _RUN

    def key(g: Size, own: Size) -> Size:
        return own + (own // _RUN * (count - 1) + g // groups) * _RUN

    def share(x: Tensor, axis: int | None) -> Tensor:
        """`axis` is that of the keys."""

        def index(at: Index) -> Index:
            return at[0] % groups, *(key(at[0], at[n]) if n == axis else at[n] for n in (1, 2))

        sizes = shape[0], *(shape[2] if n == axis else x.shape[n] for n in (1, 2))
        is_scalar = scalar_value(x) is not None
        return ops.reindex(x, sizes, index, fill=None if axis is None or is_scalar else 0)

    operands = [share(q, None), share(k, 1), share(v, 2), *(share(x, 2) for x in extras)]
    score = op.score
    if inside(key(*axes(shape)[::2]), keys):
        score = Formula("select", (len(extras) + 1, score, len(extras) + 2), dtypes.f32)
        is_real = ops.iota(shape, lambda at: keys - key(at[0], at[2])) > 0
        operands += [is_real, as_tensor(-math.inf, dtypes.f32).broadcast(shape)]
    result = (*shape[:2], STATISTICS + v.shape[1])
    return Tensor(PartialAttention(op.operand_type, score, False), operands, result, dtypes.f32)


def _finish(attention: Tensor, read: PartReader) -> Tensor:
    """With no keys at all, the result is zero."""
    assert isinstance(attention.op, Attention)
    row_max = read(lambda _: ROW_MAX)
    rescale = apply("exp", row_max - row_max.max(3, keepdims=True))
    total = (read(lambda _: ROW_SUM) * rescale).sum(3)
    result = (read(lambda column: STATISTICS + column) * rescale).sum(3) / total
    keys = attention.inputs[1].shape[1]
    if attention.op.zero_nan_rows:
        result = ops.where(total > 0, result, 0)
    elif ix.low(keys) == 0:
        result = ops.where(as_tensor(keys, dtypes.i64) > 0, result, 0)
    return result.cast(attention.dtype)
