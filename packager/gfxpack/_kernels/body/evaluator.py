"""Evaluates a group's tensors at an index: a generator's load and store functions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from gfxpack._fusion import Group, Store
from gfxpack._ir import dtypes
from gfxpack._ir import index as ix
from gfxpack._ir.dtypes import Number
from gfxpack._ir.index import Size, Variable
from gfxpack._ir.indexmap import Index, Mask, bind, ravel, simplify_mask
from gfxpack._ir.primitives import Concat, Constant, Gather, Input, Iota, Map, ReadSize, View
from gfxpack._ir.tensor import Tensor
from gfxpack._kernels.body import arithmetic
from gfxpack._kernels.body.memory import Memory, at_lane, find_lanes, lanes, without_lanes
from gfxpack._kernels.body.packed import PackedMemory
from gfxpack._kernels.body.rounding import bound_for_half
from gfxpack._kernels.code.ir import Function, Value
from gfxpack._kernels.code.thread import Thread

_MAX_INDEX_COMPLEXITY = 3000


@dataclass(frozen=True)
class PendingStore:
    condition: Value | None
    address: Value
    value: Value


@dataclass(frozen=True)
class _Lanes:
    """Neighbouring points of one store: the elements of its value, and where they go."""

    index: Index
    guard: Mask
    position: Size
    mask: Mask
    width: int

    def by_parity(self) -> Iterator[_Lanes]:
        """The even points, and the odd ones."""
        (lane,) = ix.variables(lanes(self.width))
        for parity in (0, 1):
            index, guard, (position,), mask = (
                at_lane(expressions, lane, 2 * lanes(self.width // 2) + parity)
                for expressions in (self.index, self.guard, (self.position,), self.mask)
            )
            yield _Lanes(
                index, simplify_mask(guard), position, simplify_mask(mask), self.width // 2
            )


class Body:
    """Results are lists: one value for each lane of the index, or a single one for them all.

    A `guard` says where the index is valid. Elsewhere nothing is read and the result is garbage.
    """

    def __init__(self, code: Thread, group: Group) -> None:
        self.code, self.group = code, group
        self._memories = [
            (PackedMemory if slot.dtype in dtypes.PACKED else Memory)(code, number, slot)
            for number, slot in enumerate(group.slots)
        ]
        self._given: dict[Tensor, list[Value]] = {}
        self._known: dict[tuple[Tensor, Index, Mask], list[Value]] = {}
        self._rough = bound_for_half(group)
        self._uses = Counter(operand for node in group.nodes for operand in node.inputs)
        self._uses.update(store.value for store in group.stores)

    def finish(self) -> Function:
        return self.code.finish([memory.base for memory in self._memories])

    def provide(self, anchor: Tensor, values: Sequence[Value]) -> None:
        """Say what an anchor or a reduction is at the point of the space that comes next."""
        self._given[anchor] = list(values)
        self._known = {key: x for key, x in self._known.items() if key[0].stage < anchor.stage}

    def values(self, node: Tensor, index: Index, guard: Mask = ()) -> list[Value]:
        if node in self._given:
            given = self._given[node]
            if self.group.paired:
                return self._choose((-(index[-1] % 2),), given[::2], given[1::2])
            return given
        key = (node, index, guard)
        if key not in self._known:
            self._known[key] = self._evaluate(node, index, guard)
        return self._known[key]

    def masked(
        self, node: Tensor, index: Index, mask: Mask, fill: Number, guard: Mask = ()
    ) -> list[Value]:
        """The values where `mask` holds, and `fill` elsewhere."""
        filler = [self.code.literal(fill, node.dtype)]
        if mask == (-1,):
            return filler
        values = self.values(node, index, simplify_mask(guard + mask))
        if not mask or (fill == 0 and _is_zero_unless_read(node)):
            return values
        return self._choose(mask, values, filler)

    def stores(
        self, stores: Iterable[Store], at: Index, width: int, guard: Mask = (), only: Mask = ()
    ) -> list[PendingStore]:
        """What to write at a point of the space. `only` further limits who does the writing."""
        pending = []
        for store in stores:
            memory = self._memories[store.slot]
            needed = simplify_mask(guard + store.destination.mask_at(at))
            position = ravel(store.destination(at), memory.slot.shape)
            whole = _Lanes(
                store.position(at), needed, position, simplify_mask(needed + only), width
            )
            parts = [
                (part, self.values(store.value, part.index, part.guard))
                for part in (whole.by_parity() if self.group.paired else [whole])
                if part.guard != (-1,)
            ]
            parts = [(part, values * (part.width // len(values))) for part, values in parts]
            if len(parts) == 2 and parts[1][0].position - parts[0][0].position == 1:
                parts = [(whole, [x for pair in in_step(parts[0][1], parts[1][1]) for x in pair])]
            for part, values in parts:
                pending += [
                    PendingStore(*x) for x in memory.writes(part.position, part.mask, values)
                ]
        return pending

    def write(self, pending: Sequence[PendingStore]) -> None:
        """All loads go first: they overlap, and a store may overwrite what they read."""
        self.code.start_loads(store.value for store in pending)
        for condition in dict.fromkeys(store.condition for store in pending):
            with self.code.when(condition):
                for store in pending:
                    if store.condition is condition:
                        self.code.write(store.address, store.value)

    def factors(self, node: Tensor) -> tuple[Tensor, Tensor, Tensor] | None:
        """A product that nothing else uses and its two factors, which an addition can absorb."""
        product = node.base
        alone = self._uses[node] == 1 == self._uses[product] and not node.mapping.mask
        if alone and product.op == Map("mul") and dtypes.is_float(product.dtype):
            return product, product.inputs[0], product.inputs[1]
        return None

    def _evaluate(self, node: Tensor, index: Index, guard: Mask) -> list[Value]:
        match node.op:
            case Input():
                memory = self._memories[self.group.slot_of(node)]
                return memory.load(ravel(index, node.shape), guard)
            case Constant(array):
                return [self.code.literal(array.item(), node.dtype)]
            case Iota(value):
                each = _each_lane((ix.substitute(value, bind(node.shape, index)),))
                return [self._signed(position, node.dtype) for (position,) in each]
            case View(mapping, fill):
                if sum(map(ix.complexity, index)) > _MAX_INDEX_COMPLEXITY:
                    return self._evaluate_opaquely(node, index, guard)
                return self.masked(node.base, mapping(index), mapping.mask_at(index), fill, guard)
            case Map(function):
                return self._map(node, function, index, guard)
            case Concat(axis):
                return self._concat(node, axis, index, guard)
            case Gather():
                return self._gather(node, index, guard)
            case ReadSize(symbol):
                return [self._size(node, symbol, guard)]
        raise AssertionError(f"no value was provided for {node.op}")

    def _map(self, node: Tensor, function: str, index: Index, guard: Mask) -> list[Value]:
        code = self.code
        for operand, addend in (node.inputs, node.inputs[::-1]) if function == "add" else ():
            if operand.base is operand and (found := self.factors(operand)):
                columns = [self.values(x, index, guard) for x in (*found[1:], addend)]
                return [arithmetic.multiply_add(code, *row) for row in in_step(*columns)]
        columns = [self.values(operand, index, guard) for operand in node.inputs]
        if node in self._rough:
            function = arithmetic.ROUGHLY.get(function, function)
        if function == "bitcast":
            columns = [[code.convert(x, node.inputs[0].dtype) for x in columns[0]]]
        return [arithmetic.apply(code, function, row, node.dtype) for row in in_step(*columns)]

    def _concat(self, node: Tensor, axis: int, index: Index, guard: Mask) -> list[Value]:
        result: list[Value] = []
        offset = index[axis]
        for part in node.inputs:
            mask = simplify_mask((offset, part.shape[axis] - 1 - offset))
            if mask != (-1,):
                at = (*index[:axis], offset, *index[axis + 1 :])
                values = self.values(part, at, simplify_mask(guard + mask))
                reached = simplify_mask([offset])
                result = self._choose(reached, values, result) if result else values
            offset -= part.shape[axis]
        return result or [self.code.literal(0, node.dtype)]

    def _gather(self, node: Tensor, index: Index, guard: Mask) -> list[Value]:
        data, *operands = node.inputs
        coordinates = []
        for operand, extent in zip(operands, data.shape, strict=True):
            if isinstance(operand.op, Iota) and _is_in_range(operand.op.value, extent):
                coordinates.append(ix.substitute(operand.op.value, bind(node.shape, index)))
                continue
            values = self.values(operand, index, guard)
            if len(values) > 1 or find_lanes(without_lanes(guard)):
                return self._lane_by_lane(node, index, guard)
            coordinates.append(self._checked(node, values[0], extent, without_lanes(guard)))
        return self.values(data, tuple(coordinates), guard)

    def _checked(self, gather: Tensor, raw: Value, extent: Size, guard: Mask) -> Size:
        """An index from the data, counted from the front. A bad one is reported and reads 0."""
        code = self.code
        size = self._signed(extent, dtypes.i64)
        wide = code.convert(raw, dtypes.i64)
        wrapped = code.select(code.infix(wide, "<", 0), code.infix(wide, "+", size), wide)
        position = code.convert(wrapped, dtypes.u64)
        bad = code.infix(position, ">=", code.convert(size, dtypes.u64))
        self._report(gather, bad, guard)
        safe = code.convert(position, code.lower(extent).type)
        return code.bind(code.select(bad, code.literal(0, safe.type), safe), extent)

    def _size(self, node: Tensor, symbol: Variable, guard: Mask) -> Value:
        """One that is out of bounds is reported, and becomes -1 so that the host stops too."""
        code, (size,) = self.code, self.values(node.inputs[0], (), guard)
        bad = code.infix(code.infix(size, "<", symbol.low), "|", code.infix(size, ">", symbol.high))
        self._report(node, bad, guard)
        return code.select(bad, code.literal(-1, size.type), size)

    def _report(self, node: Tensor, bad: Value, guard: Mask) -> None:
        code = self.code
        with code.when(code.all_of([bad, code.holds(guard)])):
            error = code.literal(self.group.error_codes[node], dtypes.u32)
            code.write(code.address(code.status, 0), error)

    def _evaluate_opaquely(self, node: Tensor, index: Index, guard: Mask) -> list[Value]:
        """Forget how the index came about, since each view in a stack can double its size."""
        if find_lanes(index):
            return self._lane_by_lane(node, index, guard)
        pairs = zip(index, node.shape, strict=True)
        return self.values(
            node, tuple(self.code.bind(self.code.lower(x), n) for x, n in pairs), guard
        )

    def _lane_by_lane(self, node: Tensor, index: Index, guard: Mask) -> list[Value]:
        lanes = _each_lane(index + guard)
        given, result = self._given, []
        for number, parts in enumerate(lanes):
            self._given = {x: [values[number % len(values)]] for x, values in given.items()}
            result += self.values(node, parts[: node.rank], simplify_mask(parts[node.rank :]))
        self._given = given
        return result

    def _choose(self, mask: Mask, then: list[Value], otherwise: list[Value]) -> list[Value]:
        if simplify_mask(mask) == (-1,):
            return otherwise
        code = self.code
        conditions = [code.holds(each) for each in _each_lane(without_lanes(mask))]
        if then[0].type != otherwise[0].type:
            wide = dtypes.widened(then[0].type)
            then, otherwise = ([code.convert(x, wide) for x in xs] for xs in (then, otherwise))
        return [
            a if (test := conditions[number % len(conditions)]) is None else code.select(test, a, b)
            for number, (a, b) in enumerate(in_step(then, otherwise, width=len(conditions)))
        ]

    def _signed(self, index: Size, dtype: dtypes.DType) -> Value:
        return self.code.convert(self.code.lower(index, dtypes.u64), dtype)


def in_step(*columns: Sequence[Value], width: int = 1) -> Iterator[tuple[Value, ...]]:
    """Zip results, repeating those that have one value for all lanes."""
    for lane in range(max(width, *map(len, columns))):
        yield tuple(column[lane % len(column)] for column in columns)


def _each_lane(expressions: tuple[Size, ...]) -> list[tuple[Size, ...]]:
    lane = find_lanes(expressions)
    if lane is None:
        return [expressions]
    return [at_lane(expressions, lane, number) for number in range(lane.high + 1)]


def _is_in_range(index: Size, extent: Size) -> bool:
    return ix.at_most(0, index) and ix.at_most(index + 1, extent)


def _is_zero_unless_read(node: Tensor) -> bool:
    """Whether the node is only a load, which gives zero where its guard fails."""
    while node.op == Map("cast") or (isinstance(node.op, View) and node.op.fill == 0):
        (node,) = node.inputs
    return isinstance(node.op, Input)
