"""Operations on tensors that are not methods: masked views, gathers, contractions and sorts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal

from gfxpack._errors import Error
from gfxpack._ir import dtypes
from gfxpack._ir import index as ix
from gfxpack._ir.dtypes import DType, Number
from gfxpack._ir.index import Size
from gfxpack._ir.indexmap import Index, IndexMap, axes, inside, simplify_mask, within
from gfxpack._ir.primitives import (
    Append,
    CombineKind,
    Concat,
    Contract,
    Gather,
    Iota,
    Map,
    Scan,
    Scatter,
    Sort,
)
from gfxpack._ir.tensor import MismatchError, Operand, Tensor, apply, broadcast_shape


def iota(shape: Sequence[Size], value: Callable[[Index], Size]) -> Tensor:
    """An int64 tensor whose elements are a function of their index."""
    return Tensor(Iota(value(axes(shape))), (), shape, dtypes.i64)


def where(condition: Tensor, then: Operand, otherwise: Operand) -> Tensor:
    return apply("select", condition, then, otherwise)


def bitcast(x: Tensor, dtype: DType) -> Tensor:
    """The same bits as another type of the same size."""
    return Tensor(Map("bitcast"), [x], x.shape, dtype)


def mix_bits(bits: Tensor) -> Tensor:
    """MurmurHash3's finaliser, on uint32."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = apply("xor", bits, apply("shr", bits, shift)) * factor
    return apply("xor", bits, apply("shr", bits, 16))


def saturate(x: Tensor, dtype: DType) -> Tensor:
    """The nearest finite values of an 8-bit type."""
    return Tensor(Map("saturate"), [x.cast(dtypes.f32)], x.shape, dtype)


def reindex(
    x: Tensor,
    shape: Sequence[Size],
    index: Callable[[Index], Sequence[Size]],
    fill: Number | None = None,
    mask: Callable[[Index], Sequence[Size]] = lambda _: (),
) -> Tensor:
    """`result[at] = x[index(at)]`.

    Without `fill` the index must stay inside `x`. With it, that value stands wherever the index
    is outside or an expression of `mask(at)` is negative.
    """
    at = axes(shape)
    source = tuple(index(at))
    if fill is None:
        return x.view(IndexMap(tuple(shape), x.shape, source))
    conditions = simplify_mask([*within(source, x.shape), *mask(at)])
    return x.view(IndexMap(tuple(shape), x.shape, source, conditions), fill)


def narrow(x: Tensor, axis: int, start: Size, length: Size, step: int = 1) -> Tensor:
    """`length` elements along `axis`, from `start` on."""
    axis = x.axis(axis)
    shape = (*x.shape[:axis], length, *x.shape[axis + 1 :])
    return reindex(x, shape, lambda at: (*at[:axis], start + at[axis] * step, *at[axis + 1 :]))


def interleave(x: Tensor, axis: int, distance: Size) -> Tensor:
    """Along `axis`, each element is followed by the one that was `distance` after it."""
    blocks = x.shape[axis] // (2 * distance)
    spelt = x.reshape((*x.shape[:axis], blocks, 2, distance, *x.shape[axis + 1 :]))
    order = (*range(axis + 1), axis + 2, axis + 1, *range(axis + 3, spelt.rank))
    return spelt.transpose(order).reshape(x.shape)


def pad(x: Tensor, widths: Sequence[tuple[Size, Size]], fill: Number = 0) -> Tensor:
    """Add elements before and after each axis; a negative width removes some."""
    shape = [size + before + after for size, (before, after) in zip(x.shape, widths, strict=True)]
    return reindex(x, shape, lambda at: [i - w[0] for i, w in zip(at, widths, strict=True)], fill)


def windows(
    x: Tensor,
    kernel: Sequence[Size],
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Sequence[tuple[Size, Size]],
    fill: Number = 0,
) -> Tensor:
    """Sliding windows: `[..., *spatial]` becomes `[..., *positions, *kernel]`."""
    spatial = range(len(kernel))
    lead = x.rank - len(kernel)
    reach = [dilations[a] * (kernel[a] - 1) + 1 for a in spatial]
    positions = [(x.shape[lead + a] + sum(pads[a]) - reach[a]) // strides[a] + 1 for a in spatial]
    if any(ix.high(count) < 0 for count in positions):
        raise Error(f"a window of {reach} does not fit in {list(x.shape[lead:])}")

    def index(at: Index) -> Index:
        starts, taps = at[lead : x.rank], at[x.rank :]
        moved = (starts[a] * strides[a] + taps[a] * dilations[a] - pads[a][0] for a in spatial)
        return (*at[:lead], *moved)

    return reindex(x, (*x.shape[:lead], *positions, *kernel), index, fill)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    first = parts[0]
    axis = first.axis(axis)
    kinds = {(x.dtype, x.rank, x.shape[:axis], x.shape[axis + 1 :]) for x in parts}
    if len(kinds) > 1:
        sizes = (enumerate(zip(first.shape, x.shape, strict=False)) for x in parts)
        pairs = (pair for each in sizes for number, pair in each if number != axis)
        raise MismatchError(f"cannot concatenate {list(parts)} along axis {axis}", pairs)
    parts = [part for part in parts if part.shape[axis] != 0] or [first]
    if len(parts) == 1:
        return parts[0]
    length = ix.total(part.shape[axis] for part in parts)
    shape = (*first.shape[:axis], length, *first.shape[axis + 1 :])
    return Tensor(Concat(axis), parts, shape, first.dtype)


def append(
    cache: Tensor, new: Tensor, rows: Size, start: Size, places: Sequence[Tensor] = ()
) -> Tensor:
    """The cache with `rows` rows, of which `new` are written from `start` on. See `Append`."""
    if (cache.dtype, cache.shape[2:]) != (new.dtype, new.shape[2:]):
        raise Error(f"cannot append {new} to {cache}")
    return Tensor(Append(start), [cache, new, *places], (rows, *cache.shape[1:]), cache.dtype)


def within_one_part(joined: Tensor, mapping: IndexMap) -> tuple[Tensor, IndexMap] | None:
    """The part of a concatenation that `mapping` provably stays in, and the mapping into it."""
    assert isinstance(joined.op, Concat)
    axis, index = joined.op.axis, list(mapping.index)
    for part in joined.inputs:
        if not inside(index[axis], part.shape[axis]):
            return part, IndexMap(mapping.shape, part.shape, tuple(index), mapping.mask)
        index[axis] -= part.shape[axis]
    return None


def gather(data: Tensor, indices: Sequence[Tensor]) -> Tensor:
    """NumPy's `data[i, j, ...]`, with one integer tensor per axis. Use `iota` for a plain axis."""
    if len(indices) != data.rank or not indices:
        raise Error(f"a tensor of rank {data.rank} cannot be indexed by {len(indices)} tensors")
    shape = broadcast_shape(*(index.shape for index in indices))
    return Tensor(Gather(), [data, *(i.broadcast(shape) for i in indices)], shape, data.dtype)


def contract(a: Tensor, b: Tensor) -> Tensor:
    """`[G, M, K]` by `[G, N, K]` gives `[G, M, N]`."""
    if a.dtype != b.dtype or (a.shape[0], a.shape[2]) != (b.shape[0], b.shape[2]):
        pairs = zip(a.shape[::2], b.shape[::2], strict=True)
        raise MismatchError(f"cannot contract {a} with {b}", pairs)
    return Tensor(Contract(a.dtype), [a, b], (*a.shape[:2], b.shape[1]), a.dtype)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """NumPy's `a @ b`."""
    if not a.rank or not b.rank or a.shape[-1] != b.shape[max(-2, -b.rank)]:
        raise MismatchError(
            f"cannot multiply matrices of shapes {list(a.shape)} and {list(b.shape)}",
            zip(a.shape[-1:], b.shape[-2:], strict=False),
        )
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.rank > 1 else ()
    batch = broadcast_shape(a.shape[:-2], b.shape[:-2])
    m, n, k, groups = ix.product(rows), ix.product(columns), a.shape[-1], ix.product(batch)
    if ix.product(b.shape[:-2]) == 1:  # One right-hand matrix serves all: the batch is more rows.
        left, right = a.reshape((1, groups * m, k)), b.reshape((1, k, n))
    else:
        left = a.broadcast((*batch, m, k)).reshape((groups, m, k))
        right = b.broadcast((*batch, k, n)).reshape((groups, k, n))
    return contract(left, right.transpose((0, 2, 1))).reshape((*batch, *rows, *columns))


def conv(
    x: Tensor,
    filters: Tensor,
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Sequence[tuple[Size, Size]],
    groups: int = 1,
) -> Tensor:
    """`[N, C, *spatial]` with `[O, C / groups, *kernel]`: a contraction of windows."""
    count, channels, *kernel = filters.shape
    if x.rank != filters.rank or x.shape[1] != channels * groups or count % groups != 0:
        raise MismatchError(
            f"filters {list(filters.shape)} in {groups} group(s) do not fit {list(x.shape)}",
            [(size, channels * groups) for size in x.shape[1:2]],
        )
    batch, rank, per_group = x.shape[0], len(kernel), count // groups
    patches = windows(
        x.reshape((batch, groups, channels, *x.shape[2:])), kernel, strides, dilations, pads
    )
    positions = patches.shape[3 : 3 + rank]
    # Channels come last in k, so that the loads of a channels-last tensor are contiguous.
    patches = patches.transpose((1, 0, *range(3, patches.rank), 2))
    filters = filters.transpose((0, *range(2, filters.rank), 1))
    m, k = batch * ix.product(positions), channels * ix.product(kernel)
    result = contract(patches.reshape((groups, m, k)), filters.reshape((groups, per_group, k)))
    result = result.reshape((groups, batch, *positions, per_group))
    result = result.transpose((1, 0, rank + 2, *range(2, rank + 2)))
    return result.reshape((batch, count, *positions))


def scatter(
    data: Tensor,
    rows: Tensor,
    updates: Tensor,
    kind: Literal["set"] | CombineKind = "set",
    rising: bool = False,
) -> Tensor:
    """`data[g, rows[g, u]] = updates[g, u]`, or the two combined. Rows outside are skipped."""
    fits = data.rank == 3 and updates.shape == (*rows.shape, data.shape[2])
    if not fits or (rows.shape[0], updates.dtype) != (data.shape[0], data.dtype):
        raise Error(f"cannot scatter {updates} into rows {list(rows.shape)} of {data}")
    if updates.max_size == 0 or data.max_size == 0:
        return data
    operands = [data, rows.cast(dtypes.i32), updates]
    return Tensor(Scatter(kind, rising), operands, data.shape, data.dtype)


def scan(x: Tensor, kind: CombineKind = "sum") -> Tensor:
    """Running results along the last axis."""
    if x.max_size == 0 or x.shape[-1] == 1:
        return x
    return Tensor(Scan(kind), [x], x.shape, x.dtype)


def argsort(x: Tensor, descending: bool = False, count: Size | None = None) -> Tensor:
    """The first `count` positions along the last axis, by default all, in a stable order."""
    shape = x.shape if count is None else (*x.shape[:-1], count)
    return Tensor(Sort(descending), [x], shape, dtypes.i32)
