"""Folding a layer norm or an RMS norm into the product that follows it.

A norm is `(x - mean) * scale * gamma + beta`, where the mean and the scale belong to a row and the
others to a column. So the product multiplies `x` as it is stored by `weights * gamma`, sums each
row of `x` on the way, and applies the rest in its epilogue. No activation is rounded on the way.

If the norm's result is also a residual, as in BERT, the product stores each row's mean and scale,
and the residual's reader computes the norm again from those.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gfxpack._fusion import Buffer, Call, Slot, Store
from gfxpack._ir import dtypes, ops
from gfxpack._ir import index as ix
from gfxpack._ir.folding import constant_of
from gfxpack._ir.graph import ancestors
from gfxpack._ir.indexmap import IndexMap, axes, inside
from gfxpack._ir.patterns import scalar_value
from gfxpack._ir.primitives import Constant, Contract, Input, Map, Reduce, View
from gfxpack._ir.tensor import Tensor, apply, broadcast_shape, constant, placeholder
from gfxpack._lowering.implementation import GroupLaunch, substitute

_ROW, _COLUMN = 1, 2
_LARGEST_WEIGHT = 256  # Scaled to this, weights neither overflow nor lose digits in fp16.
_PIVOT_SAMPLES = 3


class _NoNormError(Exception):
    """The first call is not of the form that can be folded."""


def fold_norm(calls: Sequence[Call], users: Sequence[Call] | None) -> dict[Call, Call]:
    """New calls for the norm and its `users`, if it can be folded. The norm's includes the product.

    `users` are the other calls that use the norm's result, or None if more than calls do.
    """
    try:
        return _Folding(*calls).replacements(users) if len(calls) == 2 else {}
    except _NoNormError:
        return {}


def _require(condition: object) -> None:
    if not condition:
        raise _NoNormError


@dataclass(frozen=True)
class _Norm:
    """`(wide - mean) * scale * gamma + beta`, where `wide` is `x * unit`."""

    x: Tensor
    wide: Tensor
    unit: float
    mean: Tensor | None
    scale: Tensor
    gamma: Tensor
    beta: Tensor


class _Folding:
    """The product's slots keep their numbers. The norm's follow, and then the new constants."""

    def __init__(self, norm: Call, product: Call) -> None:
        self.first, self.second, group = norm, product, product.group
        _require(norm.group.depth == 1 == len(norm.group.stores) and not norm.group.stores[0].check)
        anchor = group.anchor
        if anchor is None or not isinstance(anchor.op, Contract):
            raise _NoNormError
        self.anchor, self.operand_type = anchor, anchor.op.operand_type
        self.buffers = list(dict.fromkeys([*product.buffers, *norm.buffers]))
        self.operand, self.weights = anchor.inputs
        _require(self.operand_type in (dtypes.f16, dtypes.bf16) and anchor.shape[0] == 1)
        _require(self._buffer(self.operand) is norm.writes[0] and self.operand.mapping.inverse())
        _require(self._buffer(self.weights).values is not None and not group.checked_operands)
        _require(self._buffer(self.weights).slot.dtype == self.operand_type)
        _require(norm.group.space[-1] == self.operand.shape[_COLUMN])
        _require(set(product.writes).isdisjoint(norm.buffers))
        self._lifted: dict[tuple[Tensor, IndexMap], Tensor] = {}

    def replacements(self, users: Sequence[Call] | None) -> dict[Call, Call]:
        (store,), (link,) = self.first.group.stores, self.first.writes
        back = store.destination.inverse()
        if back is None:
            raise _NoNormError
        value = self._lift(store.value, self.operand.mapping.then(back).then(store.position))
        norm = self._take_apart(value)
        statistics = _OnePass(norm, value)
        anchor, result = self._product(norm, statistics)
        group = substitute(self.second.group, {self.anchor: result.cast(self.anchor.dtype)})
        stores, rewritten = group.stores, {}
        if users is None or not all(self._can_recompute(norm, x) for x in users):
            stores += (self._keep(statistics.of(value)),)
        elif users:
            kept = [self._keep_for_rows(statistics.of(x)) for x in (norm.scale, norm.mean) if x]
            stores += tuple(kept)
            rows = [self.buffers[store.slot] for store in kept]
            rewritten = {x: self._recomputing(x, norm, *rows) for x in users}
        slots = tuple(buffer.slot for buffer in self.buffers)
        group = replace(group, anchor=anchor, stores=stores, slots=slots)
        _require(all(self._buffer(x) is not link for x in group.nodes if isinstance(x.op, Input)))
        launch = GroupLaunch.of(group)
        sources = tuple(dict.fromkeys(self.first.sources + self.second.sources))
        buffers = tuple(self.buffers[n] for n in launch.arguments)
        return {self.first: Call(launch.group, buffers, sources, ()), **rewritten}

    def _lift(self, node: Tensor, at: IndexMap) -> Tensor:
        """A node of the norm in the operand's `[1, M, K]`, with size 1 where it does not vary."""
        if (node, at) in self._lifted:
            return self._lifted[node, at]
        _require(not at.mask and not at.is_unwieldy)
        match node.op:
            case View(mapping):
                result = self._lift(node.base, at.then(mapping))
            case Input() | Constant():
                shape = tuple(size if at.reads(n) else 1 for n, size in enumerate(at.shape))
                result = self._renumbered(node).view(IndexMap(shape, at.source, at.index))
            case Map():
                operands = [self._lift(x, at) for x in node.inputs]
                shape = broadcast_shape(*(x.shape for x in operands))
                result = Tensor(node.op, (x.broadcast(shape) for x in operands), shape, node.dtype)
            case Reduce("sum", 1) if node.dtype == dtypes.f32 and not at.reads(_COLUMN):
                (terms,), index = node.inputs, (*at.index, axes(at.shape)[_COLUMN])
                lifted = self._lift(terms, IndexMap(at.shape, terms.shape, index))
                result = lifted.sum(_COLUMN, keepdims=True)
            case _:
                raise _NoNormError
        self._lifted[node, at] = result
        return result

    def _renumbered(self, leaf: Tensor) -> Tensor:
        if not isinstance(leaf.op, Input):
            return leaf
        buffer = self.first.buffers[self.first.group.slot_of(leaf)]
        return placeholder(str(self.buffers.index(buffer)), leaf.shape, leaf.dtype)

    def _take_apart(self, node: Tensor) -> _Norm:
        """Finds gamma and beta in the last operations, and the scale and mean before those."""
        one = constant(1, dtypes.f32).broadcast((1, 1, 1))
        gamma, beta, scale, mean = one, one * 0, one, None
        while step := _peeled(node, _ROW):
            function, node, by = step
            by = self._known(by)
            if function in ("add", "sub"):
                beta = apply(function, beta, gamma * by)
            else:
                gamma = apply(function, gamma, by)
        while mean is None and (step := _peeled(node, _COLUMN)) and step[2].stage:
            function, node, by = step
            _require(function != "add" and by.dtype == dtypes.f32)
            if function == "sub":
                mean = by
            else:
                scale = by if scale is one and function == "mul" else apply(function, scale, by)
        x, unit = _without_casts(node), 1.0
        if x.op == Map("mul") and (factor := scalar_value(x.inputs[1])):
            x, unit = _without_casts(x.inputs[0]), factor
        _require(scale is not one and node.dtype == dtypes.f32 and x.shape == self.operand.shape)
        _require(self._buffer(x).slot.dtype == self.operand_type)
        return _Norm(x, node, unit, mean, scale, gamma, beta)

    def _product(self, norm: _Norm, statistics: _OnePass) -> tuple[Tensor, Tensor]:
        """The new anchor, and the old anchor's values as computed from it."""
        weights, gamma = self._known(self.weights), constant_of(norm.gamma)
        stored = self._buffer(self.weights).values
        assert stored is not None
        largest = gamma.largest * stored.largest
        _require(gamma.is_finite and stored.is_finite and 2.0**-64 < largest < 2.0**64)
        if gamma.size == 1:
            b, back, scaled = self.weights, float(gamma.array.item()), weights
        else:
            back = 2.0 ** math.ceil(math.log2(largest / _LARGEST_WEIGHT))
            factors = norm.gamma / back
            b = (self.weights.cast(dtypes.f32) * self._slot(factors)).cast(self.operand_type)
            scaled = (weights * factors).cast(self.operand_type).cast(dtypes.f32)
        anchor = Tensor(self.anchor.op, [norm.x, b], self.anchor.shape, dtypes.f32)
        result = anchor * self._slot(constant(back * norm.unit, dtypes.f32))
        if norm.mean is not None:
            # These sum the weights as they are rounded, so a large mean cancels exactly.
            sums = self._slot((scaled.sum(_COLUMN) * back).reshape((1, 1, -1)))
            result = statistics.centred(result, sums, norm.mean)
        result *= statistics.of(norm.scale)
        if _is_nonzero(norm.beta):
            result += self._slot((weights * norm.beta).sum(_COLUMN).reshape((1, 1, -1)))
        return anchor, result

    def _keep(self, value: Tensor) -> Store:
        """The norm's own result, which the product's first K columns write."""
        space, k = self.anchor.shape, value.shape[_COLUMN]
        _require(ix.at_most(k, space[_COLUMN]))
        position = IndexMap(space, value.shape, axes(space), inside(axes(space)[_COLUMN], k))
        slot = self.buffers.index(self.first.writes[0])
        return Store(value, position, slot, position.then(self.operand.mapping))

    def _keep_for_rows(self, statistic: Tensor) -> Store:
        """A new array of one number for each row, which the product's first column writes."""
        space = self.anchor.shape
        shape, (*row, column) = (*space[:_COLUMN], 1), axes(space)
        position = IndexMap(space, shape, (*row, 0), inside(column, 1))
        self.buffers.append(Buffer(Slot(shape, dtypes.f32)))
        return Store(statistic.broadcast(shape), position, len(self.buffers) - 1, position)

    def _can_recompute(self, norm: _Norm, user: Call) -> bool:
        """Only an epilogue or an elementwise kernel reads each element about once."""
        group, x, (link,) = user.group, self._buffer(norm.x), self.first.writes
        operands = ancestors(group.anchor.inputs) if group.anchor else []
        loaded = (user.buffers[group.slot_of(y)] for y in operands if isinstance(y.op, Input))
        is_alike = x.in_arena and norm.x.mapping == self.operand.mapping
        return is_alike and x not in user.buffers and link in user.reads and link not in loaded

    def _recomputing(
        self, user: Call, norm: _Norm, scale: Buffer, mean: Buffer | None = None
    ) -> Call:
        """The call, with the norm's input and statistics in place of its result."""
        group, x, (link,) = user.group, self._buffer(norm.x), self.first.writes
        buffers = list(user.buffers)

        def load(buffer: Buffer) -> Tensor:
            buffers.append(buffer)
            return placeholder(str(len(buffers) - 1), buffer.slot.shape, buffer.slot.dtype)

        wide = load(x).view(norm.x.mapping).cast(dtypes.f32)
        wide = wide * norm.unit if norm.unit != 1 else wide
        value = (wide - load(mean) if mean else wide) * load(scale) * load(_constant(norm.gamma))
        value = value + load(_constant(norm.beta)) if _is_nonzero(norm.beta) else value
        back = self.operand.mapping.inverse()
        assert back is not None
        loads = (y for y in group.nodes if isinstance(y.op, Input))
        reads = (y for y in loads if user.buffers[group.slot_of(y)] is link)
        group = substitute(group, dict.fromkeys(reads, value.cast(link.slot.dtype).view(back)))
        launch = GroupLaunch.of(replace(group, slots=tuple(buffer.slot for buffer in buffers)))
        overwrites = tuple((a, x if b is link else b) for a, b in user.overwrites)
        arguments = tuple(buffers[n] for n in launch.arguments)
        return Call(launch.group, arguments, user.sources, overwrites)

    def _buffer(self, x: Tensor) -> Buffer:
        """The buffer of which `x` is a view without a mask."""
        _require(isinstance(x.base.op, Input) and not x.mapping.mask)
        return self.buffers[self.second.group.slot_of(x.base)]

    def _known(self, x: Tensor) -> Tensor:
        """`x` in fp32, computed from constants in place of their slots."""
        new: dict[Tensor, Tensor] = {}
        for node in ancestors([x]):
            if not isinstance(node.op, Input):
                new[node] = node.with_inputs([new[operand] for operand in node.inputs])
            elif (values := self._buffer(node).values) is not None:
                new[node] = constant(values).cast(node.dtype)
            else:
                raise _NoNormError
        return new[x].cast(dtypes.f32)

    def _slot(self, x: Tensor) -> Tensor:
        self.buffers.append(_constant(x))
        return placeholder(str(len(self.buffers) - 1), x.shape, x.dtype)


class _OnePass:
    """A norm's mean and variance from one pass over each row.

    The sums are taken about a pivot near the row's mean, so that a large mean does not cancel the
    variance. It is the median of the first three elements, which one outlier cannot move.
    """

    def __init__(self, norm: _Norm, value: Tensor) -> None:
        self._new: dict[Tensor, Tensor] = {}
        wide, count = norm.wide, norm.x.shape[_COLUMN]
        sums = [node for node in ancestors([value]) if isinstance(node.op, Reduce)]
        if norm.mean is None:
            _require(all(_squared(node.inputs[0]) is wide for node in sums))
            return
        _require(isinstance(count, int) and count >= _PIVOT_SAMPLES)
        # The kernel takes `x` from its tiles, and this copy of it from memory.
        copy = norm.x.base
        copy = Tensor(copy.op, (), copy.shape, copy.dtype).view(norm.x.mapping)
        a, b, c = (ops.narrow(copy, _COLUMN, n, 1).cast(dtypes.f32) for n in range(_PIVOT_SAMPLES))
        median = apply("max", apply("min", a, b), apply("min", apply("max", a, b), c))
        self.pivot = median * norm.unit
        offsets = wide - self.pivot
        total = offsets.sum(_COLUMN, keepdims=True)
        self.squares = (offsets * offsets).sum(_COLUMN, keepdims=True)
        for node in sums:
            (terms,), root = node.inputs, _squared(node.inputs[0])
            if terms is wide:
                result = total + self.pivot * count
            elif root and root.op == Map("sub") and root.inputs[0] is wide:
                shift = self.of(_unbroadcast(root.inputs[1], _COLUMN)) - self.pivot
                result = apply("max", self.squares + shift * (shift * count - total * 2), 0)
            else:
                raise _NoNormError
            self._new[node] = result.reshape(node.shape)

    def of(self, x: Tensor) -> Tensor:
        """`x`, with the one-pass sums in place of the norm's own."""
        for node in ancestors([x], self._new):
            self._new[node] = node.with_inputs([self._new[operand] for operand in node.inputs])
        return self._new[x]

    def centred(self, product: Tensor, weight_sums: Tensor, mean: Tensor) -> Tensor:
        """The product of the rows less their means. A flat row leaves no rounding error."""
        is_flat = apply("eq", self.squares, 0)
        about_pivot = ops.where(is_flat, 0, product - self.pivot * weight_sums)
        return about_pivot + (self.pivot - self.of(mean)) * weight_sums


def _constant(x: Tensor) -> Buffer:
    """A buffer rather than a literal, so that equal layers share a kernel."""
    return Buffer(Slot(x.shape, x.dtype), values=constant_of(x))


def _is_nonzero(known: Tensor) -> bool:
    return not constant_of(known).is_uniform or bool(constant_of(known).head.item())


def _peeled(node: Tensor, axis: int) -> tuple[str, Tensor, Tensor] | None:
    """`node` as `function(inner, by)`, where `by` is the same all along `axis`."""
    node = _without_casts(node)
    if not isinstance(node.op, Map) or node.op.function not in ("add", "sub", "mul", "div"):
        return None
    steps = (1, -1) if node.op.function in ("add", "mul") else (1,)
    for inner, by in (node.inputs[::step] for step in steps):
        if not by.mapping.reads(axis) and inner.mapping.reads(axis):
            return node.op.function, inner, _unbroadcast(by, axis)
    return None


def _unbroadcast(x: Tensor, axis: int) -> Tensor:
    _require(not x.mapping.reads(axis))
    shape = tuple(size if x.mapping.reads(n) else 1 for n, size in enumerate(x.shape))
    return x.base.view(IndexMap(shape, x.base.shape, x.mapping.index))


def _without_casts(x: Tensor) -> Tensor:
    """`x` before any casts from one float type to another."""
    while x.op == Map("cast") and all(each.dtype in dtypes.FLOATS for each in (x, *x.inputs)):
        (x,) = x.inputs
    return x


def _squared(x: Tensor) -> Tensor | None:
    return x.inputs[0] if x.op == Map("mul") and x.inputs[0] is x.inputs[1] else None
