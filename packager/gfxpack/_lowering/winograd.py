"""Winograd: a 3x3 convolution with a stride of 1 takes two thirds of the multiplications.

The first launch transforms the filters. If they are constants, the build does that instead.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from itertools import product

from gfxpack._codegen.operands import divisors, is_contiguous
from gfxpack._codegen.units import VECTOR_BYTES
from gfxpack._fusion import Buffer, Call, Group, Slot, Store
from gfxpack._ir import dtypes
from gfxpack._ir import index as ix
from gfxpack._ir.dtypes import DType
from gfxpack._ir.index import Size
from gfxpack._ir.indexmap import IndexMap, axes, ravel, simplify_mask
from gfxpack._ir.primitives import Contract, Input, View
from gfxpack._ir.tensor import Tensor, placeholder
from gfxpack._kernels import rank
from gfxpack._kernels.gemm.row_sums import row_sums_of
from gfxpack._kernels.winograd.transform import (
    TAPS,
    WinogradConvolution,
    WinogradGroup,
    transformed_filters,
)
from gfxpack._lowering.channels_last import channels_last
from gfxpack._lowering.implementation import GroupLaunch, Implementation, plain, substitute
from gfxpack._lowering.prepared import PreparesWeights, precomputed
from gfxpack._targets import Target

WINOGRAD = "winograd"

_LEAST_GAIN = 1.1


def winograd(group: Group, target: Target) -> Iterator[Implementation]:
    """With a copy of the input first, if that does not have its channels last."""
    if (transform := _transform(group)) is None:
        return
    if target.is_cpu:
        yield from _for_cpu(group, target)
        return
    filters = transform.group.slots[-1]
    if filters.dtype == dtypes.f16 and "flushes_subnormal_factors" in target.features:
        return  # The transforms bring many more factors below the least normal number.
    for direct in (*plain(group, target), *channels_last(group, target)):
        *copies, last = direct.launches
        convolution = _convolution(last.group, filters)
        if convolution and rank(convolution.group, target, 1):
            number = len(group.slots) + len(direct.workspace)
            arguments = tuple((*last.arguments, number)[x] for x in convolution.arguments)
            launches = (
                replace(transform, arguments=(*transform.arguments[:-1], number)),
                *copies,
                replace(convolution, arguments=arguments),
            )
            workspace, gain = (*direct.workspace, filters), direct.least_gain * _LEAST_GAIN
            yield PreparesWeights(WINOGRAD, launches, workspace, gain)


def _for_cpu(group: Group, target: Target) -> Iterator[Implementation]:
    """A CPU's kernel transforms the filters itself, so no launch does."""
    width = target.vector_bytes // dtypes.f32.itemsize
    for direct in (*plain(group, target), *channels_last(group, target)):
        *copies, last = direct.launches
        anchor = last.group.anchor
        assert anchor is not None
        assert isinstance(anchor.op, Contract)
        windows, filters = anchor.inputs
        image = _padded_image(windows) if is_contiguous(windows, 2, width) else None
        if image and image.shape[-1] % width == 0 and not group.checked_operands:
            convolution = _with_anchor(last.group, image, filters, anchor.op.operand_type)
            launches = *copies, replace(last, group=convolution)
            yield Implementation(WINOGRAD, launches, direct.workspace, _LEAST_GAIN)


def with_transformed_filters(call: Call) -> Sequence[Buffer]:
    """The buffers of a call that takes this implementation, as the bundle holds them."""
    transform = _transform(call.group)
    if transform is None or (filters := precomputed(transform, call.buffers)) is None:
        return call.buffers
    return [filters, *(x for n, x in enumerate(call.buffers) if n not in transform.arguments)]


def _transform(group: Group) -> GroupLaunch | None:
    """The launch that writes the transformed filters to a new slot, if they could be 3 by 3."""
    if group.anchor is None or not isinstance(group.anchor.op, Contract) or row_sums_of(group):
        return None
    (windows, filters), dtype = group.anchor.inputs, group.anchor.op.operand_type
    if not isinstance(windows.op, View) or windows.max_size <= windows.base.max_size:
        return None
    if dtype not in (dtypes.f16, dtypes.bf16, dtypes.f32) or not isinstance(filters.base.op, Input):
        return None
    if not all(isinstance(x, int) and x > 0 for x in filters.shape) or 1 in group.checked_operands:
        return None
    channels, rest = divmod(ix.high(filters.shape[2]), TAPS * TAPS)
    if rest or channels * dtype.itemsize % VECTOR_BYTES:
        return None
    value = transformed_filters(filters, channels, dtype)
    whole = IndexMap.identity(value.shape)
    stores = (Store(value, whole, len(group.slots), whole),)
    slots = (*group.slots, Slot(value.shape, dtype))
    return GroupLaunch.of(Group(value.shape, 0, None, stores, slots, group.symbols, {}))


def _convolution(group: Group, slot: Slot) -> GroupLaunch | None:
    """The group with Winograd's anchor, which reads the transformed filters from a new slot."""
    anchor = group.anchor
    assert anchor is not None
    windows = anchor.inputs[0]
    if not is_contiguous(windows, 2, VECTOR_BYTES // slot.dtype.itemsize):
        return None
    if (image := _padded_image(windows)) is None:
        return None
    filters = placeholder(str(len(group.slots)), slot.shape, slot.dtype)
    group = replace(group, slots=(*group.slots, slot))
    return GroupLaunch.of(_with_anchor(group, image, filters, slot.dtype))


def _with_anchor(group: Group, image: Tensor, filters: Tensor, dtype: DType) -> Group:
    anchor = group.anchor
    assert anchor is not None
    new = Tensor(WinogradConvolution(dtype), [image, filters], anchor.shape, anchor.dtype)
    own = {field.name: getattr(group, field.name) for field in fields(Group)}
    return substitute(WinogradGroup(**own), {anchor: new})


def _padded_image(windows: Tensor) -> Tensor | None:
    """The `[G, B, H + 2, W + 2, C]` of which `windows` provably are the 3x3 windows, if any."""
    assert isinstance(windows.op, View)
    mapping, (groups, m, k) = windows.mapping, windows.shape
    row = axes(windows.shape)[1]
    sizes = dict.fromkeys(divisors((*mapping.index, *mapping.mask), row))
    for width, size in product(sizes, (*sizes, m)):
        for height in (size, size // width):
            batch = m // (height * width) if ix.high(height) > 1 else 0
            if batch * height * width != m:
                continue
            shape = groups, batch, height + TAPS - 1, width + TAPS - 1, k // (TAPS * TAPS)
            if found := _as_image(mapping, shape):
                return windows.base.view(found, windows.op.fill)
    return None


def _as_image(windows: IndexMap, shape: tuple[Size, ...]) -> IndexMap | None:
    """Guesses the image's map from the windows' first tap, and checks it against all the taps."""
    g, image, y, x, channel = axes(shape)
    batch, channels = shape[1], shape[4]
    height, width = (size - (TAPS - 1) for size in shape[2:4])
    top, left = ix.counter("top", height), ix.counter("left", width)
    down, across = ix.counter("down", TAPS), ix.counter("across", TAPS)
    at = (
        g,
        ravel((image, top, left), (batch, height, width)),
        ravel((down, across, channel), (TAPS, TAPS, channels)),
    )
    index, mask = windows(at), windows.mask_at(at)
    changes = (top, y), (left, x), (down, 0), (across, 0)
    first_tap = {variable: new for old, new in changes for variable in ix.variables(old)}
    guess = IndexMap(
        shape,
        windows.source,
        tuple(ix.substitute(each, first_tap) for each in index),
        simplify_mask(ix.substitute(each, first_tap) for each in mask),
    )
    tap = g, image, top + down, left + across, channel
    return guess if guess(tap) == index and set(guess.mask_at(tap)) == set(mask) else None
