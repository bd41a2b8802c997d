"""Channels last: a convolution's input is first copied into the order and type that it loads.

Layers pass their results on with the channels last, but a model's own input seldom has that order.
Each window would then gather and convert the same elements again, one at a time.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from gfxpack._codegen.elements import element_count, element_index
from gfxpack._codegen.operands import is_contiguous
from gfxpack._codegen.units import VECTOR_BYTES
from gfxpack._fusion import Group, Slot
from gfxpack._ir import dtypes, ops
from gfxpack._ir import index as ix
from gfxpack._ir.indexmap import IndexMap, axes, within
from gfxpack._ir.primitives import Contract, Input, View
from gfxpack._ir.tensor import Tensor, placeholder
from gfxpack._lowering.copies import by_sectors, copying
from gfxpack._lowering.implementation import GroupLaunch, Implementation, substitute
from gfxpack._lowering.parts import fits_workspace
from gfxpack._targets import Target

_LEAST_REUSE = 4  # How many windows must cover an element.
_LEAST_GAIN = 1.2
_LONG_RUN = 8  # A CPU reads such runs where they lie.
_MOST_PADDING = 32


def channels_last(group: Group, target: Target) -> Iterator[Implementation]:
    product = group.anchor
    if product is None or not isinstance(product.op, Contract):
        return
    windows, x, dtype = product.inputs[0], product.inputs[0].base, product.op.operand_type
    if not isinstance(windows.op, View) or not isinstance(x.op, Input):
        return
    if target.is_cpu:
        yield from _for_cpu(group, windows.op.fill)
        return
    width = VECTOR_BYTES // dtype.itemsize
    is_reused = windows.max_size >= _LEAST_REUSE * x.max_size > 0
    if not is_reused or dtype not in dtypes.FLOATS or is_contiguous(windows, 2, width):
        return
    if (axis := _channel_axis(windows, width)) is None:
        return
    moved = x.transpose([*(n for n in range(x.rank) if n != axis), axis])
    if not fits_workspace(moved.cast(dtype)):
        return
    workspace, number = Slot(moved.shape, dtype), len(group.slots)
    group = replace(group, slots=(*group.slots, workspace))
    back = [*range(axis), x.rank - 1, *range(axis, x.rank - 1)]
    copy = placeholder(str(number), moved.shape, x.dtype).transpose(back)
    convolution = substitute(group, {windows: copy.view(windows.mapping, windows.op.fill)})
    convolution = replace(convolution, checked_operands=tuple(filter(None, group.checked_operands)))
    launches = tuple(
        map(GroupLaunch.of, (copying(group, moved, by_sectors(moved.shape, dtype)), convolution))
    )
    yield Implementation("channels_last", launches, (workspace,), _LEAST_GAIN)


def _for_cpu(group: Group, fill: dtypes.Number) -> Iterator[Implementation]:
    """The copy also holds the padding, so that even a picture's windows are a few long runs."""
    product = group.anchor
    assert product is not None
    assert isinstance(product.op, Contract)
    windows, filters = product.inputs
    x, mapping, total_k = windows.base, windows.mapping, windows.shape[2]
    if not isinstance(total_k, int) or total_k < 2 or product.op.operand_type not in dtypes.FLOATS:
        return
    first, second = (mapping((0, 0, k)) for k in (0, 1))
    moving = [n for n in range(x.rank) if first[n] != second[n]]
    if len(moving) != 1 or is_contiguous(windows, 2, _LONG_RUN) or 1 in group.checked_operands:
        return
    # Zeros that pad the end of K add nothing, and would break up the last run, so they are dropped.
    ends = (c + axes(windows.shape)[2] + 1 for c in mapping.mask if fill == 0)
    shape = *windows.shape[:2], min([total_k, *(n for n in ends if isinstance(n, int))])
    mapping = IndexMap.of(shape, windows.shape, lambda at: at).then(mapping)
    x, mapping = _with_padding(x, mapping, fill)
    order = [*(n for n in range(x.rank) if n not in moving), *moving]
    moved, number = x.transpose(order), len(group.slots)
    if windows.max_size < 2 * moved.max_size or not fits_workspace(moved):
        return
    # A CPU multiplies 16-bit operands in fp32, so the copy need not round them.
    dtype = dtypes.widened(product.op.operand_type)
    workspace = Slot(moved.shape, dtype)
    group = replace(group, slots=(*group.slots, workspace))
    back = [order.index(n) for n in range(x.rank)]
    copy = placeholder(str(number), moved.shape, dtype).transpose(back)
    real = IndexMap.of((*filters.shape[:2], shape[2]), filters.shape, lambda at: at)
    operands = copy.view(mapping, fill), filters.view(real)
    anchor = Tensor(Contract(dtype), operands, product.shape, product.dtype)
    convolution = replace(substitute(group, {product: anchor}), checked_operands=())
    copied = copying(group, moved, IndexMap.identity(moved.shape))
    launches = tuple(map(GroupLaunch.of, (copied, convolution)))
    yield Implementation("channels_last", launches, (workspace,))


def _with_padding(x: Tensor, mapping: IndexMap, fill: dtypes.Number) -> tuple[Tensor, IndexMap]:
    """The same windows without a mask, if all that it does is to pad `x` a little."""

    def reach(beyond: ix.Size) -> int:
        return next((n for n in range(_MOST_PADDING) if ix.at_most(beyond, n)), _MOST_PADDING)

    widths = [(reach(-c), reach(c + 1 - n)) for c, n in zip(mapping.index, x.shape, strict=True)]
    is_padding = set(mapping.mask) <= set(within(mapping.index, x.shape))
    if not (mapping.mask and is_padding) or max(map(max, widths)) == _MOST_PADDING:
        return x, mapping
    padded = ops.pad(x, widths, fill)
    index = tuple(c + before for c, (before, _) in zip(mapping.index, widths, strict=True))
    return padded, IndexMap(mapping.shape, padded.shape, index)


def _channel_axis(windows: Tensor, width: int) -> int | None:
    """The one axis of the input that moves within each run of `width` along K."""
    g, row, _ = axes(windows.shape)
    k = ix.counter("run", ix.ceil_div(windows.shape[2], width)) * width + element_index(width)
    moving = [n for n, x in enumerate(windows.mapping((g, row, k))) if element_count([x]) > 1]
    channels = windows.base.shape[moving[0]] if len(moving) == 1 else None
    return moving[0] if isinstance(channels, int) and channels % width == 0 else None
