"""Spreading long reductions with few results over the whole GPU."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import groupby

from gfxpack._ir import dtypes, ops
from gfxpack._ir import index as ix
from gfxpack._ir.graph import Graph
from gfxpack._ir.index import Size
from gfxpack._ir.indexmap import Shape
from gfxpack._ir.primitives import Map, Reduce, ReduceKind, View, neutral
from gfxpack._ir.tensor import Tensor

_BLOCKS_THAT_FILL_A_GPU = 128
_LEAST_SHARE = 1 << 16  # A block takes longer over this many elements than a launch does.
_LEAST_LONE_LENGTH = 1 << 18  # Past this, a single block is slower than a launch for each step.
_LEAST_INTERLEAVED_SIZE = 1 << 21  # Below this, the cache hides what short pieces waste.
_SECTOR = 16  # Elements. A block that reads shorter pieces wastes the rest of what it fetches.
_PART, _INTERLEAVED_PART = 1 << 13, 1 << 6
_MOST_PARTIAL_RESULTS = 1 << 18


def split_long_reductions(graph: Graph) -> Graph:
    """Reduce parts first, then their results, still in a fixed order.

    The parts follow the order of memory. A mean and a variance come from the same pass over them.
    """

    def rule(node: Tensor, original: Tensor) -> Tensor | None:
        if not isinstance(node.op, Reduce) or node.op.kind.startswith("arg"):
            return None
        (x,), kind = node.inputs, node.op.kind
        if not node.max_size or x.max_size < _LEAST_SHARE:
            return None
        parts, centred = _Parts.of(x, node.rank), _as_centred_squares(node)
        if not parts.is_worth_it:
            return None
        # Each reduction of a softmax would take two launches, where one kernel can do it all.
        is_moment = kind == "sum" and (centred or not _reductions_behind(x, node.size))
        is_lone = node.max_size == 1 and x.max_size >= _LEAST_LONE_LENGTH
        if _normalises(graph, original) and not is_moment and not is_lone:
            return None
        each = parts.squares(*centred) if centred else parts.reduce(x, kind)
        total = parts.combine(each, kind)
        while not centred and (parts := _Parts.of(total.inputs[0], total.rank)).is_worth_it:
            total = parts.combine(parts.reduce(total.inputs[0], kind), kind)
        return total.reshape(node.shape).cast(node.dtype)

    return graph.rewrite(rule)


@dataclass(frozen=True)
class _Parts:
    """An operand in the order of memory, as `[outer, length, inner]`. The length is cut up."""

    digits: Shape
    """The operand's shape, with the axes that a reshape merged split again."""
    kept: int
    """How many of those are the result's."""
    order: tuple[int, ...]
    run: slice
    """The longest run of reduced axes in that order."""

    @staticmethod
    def of(x: Tensor, rank: int) -> _Parts:
        found = None if x.mapping.mask else x.mapping.digits()
        spelt = [each for each in found[1] if each.extent != 1] if found else []
        if spelt and all(ix.high(each.stride) > 0 for each in spelt):
            digits = tuple(each.extent for each in spelt)
            kept = sum(each.axis < rank for each in spelt)
            order = sorted(range(len(digits)), key=lambda n: -ix.high(spelt[n].stride))
        else:
            digits, kept, order = x.shape, rank, list(range(x.rank))
        runs = groupby(range(len(order)), key=lambda place: order[place] >= kept)
        longest = max(
            (list(places) for is_reduced, places in runs if is_reduced),
            key=lambda places: math.prod(ix.high(digits[order[n]]) for n in places),
            default=[0],
        )
        return _Parts(digits, kept, tuple(order), slice(longest[0], longest[-1] + 1))

    @property
    def shape(self) -> Shape:
        sizes = [self.digits[axis] for axis in self.order]
        pieces = sizes[: self.run.start], sizes[self.run], sizes[self.run.stop :]
        return tuple(map(ix.product, pieces))

    @property
    def is_worth_it(self) -> bool:
        size, length = ix.high(ix.product(self.digits)), ix.high(self.shape[1])
        blocks = ix.high(ix.product(self.digits[: self.kept]))
        if self.order[self.run.start] < self.kept or length < _SECTOR:
            return False
        if size == blocks * length and length < 2 * self.part:
            return False
        if self.order[-1] < self.kept:  # Neighbours in memory belong to different results.
            blocks = math.ceil(blocks / _SECTOR)
            size //= 3  # Narrower vectors can spread those over a few more blocks.
        elif self.shape[2] != 1 and ix.high(self.digits[self.order[-1]]) < 2 * _SECTOR:
            return size >= _LEAST_INTERLEAVED_SIZE and length >= 4 * _INTERLEAVED_PART
        # The more of a GPU is busy already, the less there is to gain.
        least_share = _LEAST_SHARE * max(4 * blocks / _BLOCKS_THAT_FILL_A_GPU, 1)
        return blocks <= _BLOCKS_THAT_FILL_A_GPU and size >= least_share * blocks

    @property
    def part(self) -> int:
        """The length of each. One that divides the whole needs no mask."""
        _, length, inner = map(ix.high, self.shape)
        least = max(_PART // inner, _INTERLEAVED_PART)
        least = max(least, ix.high(ix.product(self.digits)) // _MOST_PARTIAL_RESULTS)
        wanted = min(max(least, 1 << length.bit_length() // 2) if inner == 1 else least, length)
        unit = 8 if inner == 1 else 1  # Whole vectors.
        near = range(wanted // unit * unit, wanted // 2, -unit)
        return next((x for x in near if self.shape[1] % x == 0), near[0] if near else wanted)

    @property
    def count(self) -> Size:
        return ix.ceil_div(self.shape[1], self.part)

    def ordered(self, x: Tensor) -> Tensor:
        wide = x.cast_below_view(dtypes.widened(x.dtype))
        return wide.reshape(self.digits).transpose(self.order).reshape(self.shape)

    def cut(self, x: Tensor, fill: dtypes.Number) -> Tensor:
        """As `[outer, count, inner, part]`."""
        (outer, _, inner), part, ordered = self.shape, self.part, self.ordered(x)
        shape = (outer, self.count, inner, part)
        return ops.reindex(ordered, shape, lambda at: (at[0], at[1] * part + at[3], at[2]), fill)

    def reduce(self, x: Tensor, kind: ReduceKind) -> Tensor:
        return self.cut(x, neutral(kind, x.dtype)).reduce(kind, -1)

    def squares(self, x: Tensor, centre: Tensor) -> Tensor:
        """Each part's sum of `(x - centre) ** 2`, by way of its own mean, so nothing cancels."""
        values, length, part = self.cut(x, 0), self.shape[1], self.part
        sums = values.sum(-1)
        counts = ops.iota(sums.shape, lambda at: ix.minimum(length - at[1] * part, part))
        counts = counts.cast(sums.dtype)
        means = sums / counts
        offsets = values - means.reshape((*means.shape, 1))
        if length % part != 0:
            is_real = ops.iota(values.shape, lambda at: length - at[1] * part - at[3]) > 0
            offsets = ops.where(is_real, offsets, 0)
        centres = ops.reindex(self.ordered(centre), sums.shape, lambda at: (at[0], 0, at[2]))
        shifts = sums - counts * centres
        return (offsets * offsets).sum(-1) + shifts * shifts / counts

    def combine(self, each: Tensor, kind: ReduceKind) -> Tensor:
        """The results, from those of the parts."""
        before, after = self.order[: self.run.start], self.order[self.run.stop :]
        sizes = [[self.digits[axis] for axis in axes] for axes in (before, after)]
        spelt = each.reshape((*sizes[0], self.count, *sizes[1]))
        axes = (*before, self.order[self.run.start], *after)
        kept = [axes.index(axis) for axis in range(self.kept)]
        reduced = [place for place in range(len(axes)) if place not in kept]
        return spelt.transpose(kept + reduced).reduce(kind, range(self.kept, len(axes)))


def _as_centred_squares(node: Tensor) -> tuple[Tensor, Tensor] | None:
    """For a sum of `(x - centre) ** 2` with one mean for each result, `x` and the centre.

    Only a mean saves a pass. Around any other centre, the parts' means would just add errors.
    """
    (squares,) = node.inputs
    if not isinstance(node.op, Reduce) or node.op.kind != "sum" or squares.mapping.mask:
        return None
    if squares.base.op != Map("mul") or not dtypes.is_float(node.dtype):
        return None
    offsets, again = squares.base.inputs
    if offsets is not again or offsets.base.op != Map("sub") or offsets.mapping.mask:
        return None
    x, centre = (each.view(squares.mapping.then(offsets.mapping)) for each in offsets.base.inputs)
    varies = any(map(centre.mapping.reads, range(node.rank, squares.rank)))
    is_mean = "sum" in _reductions_behind(centre, node.size)
    return (x, centre) if is_mean and not varies and not centre.mapping.mask else None


def _reductions_behind(x: Tensor, size: Size) -> set[ReduceKind]:
    """The kinds of the reductions with `size` results that `x` is an elementwise function of."""
    pending, seen, kinds = [x], set(), set()
    for each in pending:
        if isinstance(each.op, Reduce) and each.size == size:
            kinds.add(each.op.kind)
        if isinstance(each.op, Map | View) and each not in seen:
            seen.add(each)
            pending += each.inputs
    return kinds


def _normalises(graph: Graph, reduction: Tensor) -> bool:
    """Whether the result is broadcast back over its rows. One kernel can then do it all."""
    pending, seen = [reduction], {reduction}
    for node in pending:
        if node.max_size >= reduction.inputs[0].max_size:
            return True
        users = [x for x in graph.users[node] if x and isinstance(x.op, Map | View)]
        pending += [user for user in users if user not in seen]
        seen.update(users)
    return False
