"""Evaluates a group's tensors at an index: an emitter's load functions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from gfxpack._codegen.body import arithmetic
from gfxpack._codegen.body.memory import Memory
from gfxpack._codegen.body.overflow import OverflowWatch
from gfxpack._codegen.body.packed import PackedMemory
from gfxpack._codegen.body.rounding import rounded_to_fp16
from gfxpack._codegen.elements import each_element, element_count, without_elements, zip_elements
from gfxpack._codegen.ir import Value
from gfxpack._codegen.thread import Thread
from gfxpack._fusion import Group
from gfxpack._ir import dtypes
from gfxpack._ir import index as ix
from gfxpack._ir.dequantize import spelt_out
from gfxpack._ir.dtypes import Number
from gfxpack._ir.formats import OverflowCheck
from gfxpack._ir.index import Size, Variable
from gfxpack._ir.indexmap import Index, Mask, bind, ravel, simplify_mask
from gfxpack._ir.patterns import scalar_value
from gfxpack._ir.primitives import (
    ClampedGather,
    Concat,
    Constant,
    Dequantize,
    Gather,
    Input,
    Iota,
    Map,
    ReadSize,
    View,
)
from gfxpack._ir.tensor import Tensor

_MAX_INDEX_COMPLEXITY = 3000


class Evaluator:
    """Results are lists: one value for each element of the index, or a single one for them all.

    A `guard` says where the index is valid. Elsewhere nothing is read and the result is garbage.
    """

    def __init__(self, code: Thread, group: Group) -> None:
        self.code, self.group = code, group
        self.memories = [
            (PackedMemory if slot.dtype in dtypes.PACKED else Memory)(code, number, slot)
            for number, slot in enumerate(group.slots)
        ]
        self._given: dict[Tensor, list[Value]] = {}
        self._known: dict[tuple[Tensor, Index, Mask], list[Value]] = {}
        self._rough = rounded_to_fp16(group)
        self._uses = Counter(operand for node in group.nodes for operand in node.inputs)
        self._uses.update(store.value for store in group.stores)
        self._steps = {x: spelt_out(x) for x in group.nodes if isinstance(x.op, Dequantize)}
        self._uses.update(step for steps in self._steps.values() for step in steps)
        self.watch = OverflowWatch(code)
        operands = group.anchor.inputs if group.anchor else ()
        self._checked = {operands[number] for number in group.checked_operands}

    def provide(self, anchor: Tensor, values: Sequence[Value]) -> None:
        """Set the value of an anchor or a reduction at the point that is evaluated next."""
        self._given[anchor] = list(values)
        self._known = {key: x for key, x in self._known.items() if key[0].stage < anchor.stage}

    def values(self, node: Tensor, index: Index, guard: Mask = ()) -> list[Value]:
        if node in self._given:
            given = self._given[node]
            if self.group.paired:  # Each element wants the even or the odd column of its pair.
                return self._choose((-(index[-1] % 2),), given[::2], given[1::2])
            return given
        key = (node, index, guard)
        if key not in self._known:
            values = self._evaluate(node, index, guard)
            if node in self._checked:
                if guard and not _is_zero_unless_read(node):  # Garbage must raise no alarm.
                    values = self._choose(guard, values, [self.code.literal(0, node.dtype)])
                values = self.watch.watched(OverflowCheck.FINITE_SOURCE, values)
            self._known[key] = values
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

    def factors(self, node: Tensor) -> Sequence[Tensor] | None:
        """The factors of a product that nothing else uses, so that a multiply-add can absorb it."""
        product = node.base
        alone = self._uses[node] == 1 == self._uses[product] and not node.mapping.mask
        product = self._steps.get(product, [product])[-1]
        if alone and product.op == Map("mul") and dtypes.is_float(product.dtype):
            return product.inputs
        return None

    def _evaluate(self, node: Tensor, index: Index, guard: Mask) -> list[Value]:
        match node.op:
            case Input():
                memory = self.memories[self.group.slot_of(node)]
                return memory.load(ravel(index, node.shape), guard)
            case Constant() as scalar:
                return [self.code.literal(scalar.array.item(), node.dtype)]
            case Iota(value):
                each = each_element((ix.substitute(value, bind(node.shape, index)),))
                return [self._signed(position, node.dtype) for (position,) in each]
            case View(mapping, fill):
                if sum(map(ix.complexity, index)) > _MAX_INDEX_COMPLEXITY:
                    return self._evaluate_opaquely(node, index, guard)
                return self.masked(node.base, mapping(index), mapping.mask_at(index), fill, guard)
            case Map(function):
                return self._map(node, function, index, guard)
            case Dequantize():
                return self.values(self._steps[node][-1], index, guard)
            case Concat(axis):
                return self._concat(node, axis, index, guard)
            case Gather():
                return self._gather(node, index, guard)
            case ReadSize(symbol):
                return [self._size(node, symbol, guard)]
        raise AssertionError(f"no value was provided for {node.op}")

    def _map(self, node: Tensor, function: str, index: Index, guard: Mask) -> list[Value]:
        code = self.code
        if function == "add":
            for operand, addend in (node.inputs, node.inputs[::-1]):
                if node in self._rough and (whole := self._plus_one(operand, addend)):
                    arguments = self.values(operand.inputs[0], index, guard)
                    return [arithmetic.apply(code, whole, [x], node.dtype) for x in arguments]
                if operand.base is operand and (factors := self.factors(operand)):
                    columns = [self.values(x, index, guard) for x in (*factors, addend)]
                    return [arithmetic.multiply_add(code, *row) for row in zip_elements(*columns)]
        columns = [self.values(operand, index, guard) for operand in node.inputs]
        if node in self._rough:
            function = arithmetic.ROUGHLY.get(function, function)
        if function == "bitcast":
            columns = [[code.convert(x, node.inputs[0].dtype) for x in columns[0]]]
        return [arithmetic.apply(code, function, row, node.dtype) for row in zip_elements(*columns)]

    def _plus_one(self, operand: Tensor, addend: Tensor) -> str | None:
        """The function that approximates this sum as a whole, if there is one."""
        if isinstance(operand.op, Map) and self._uses[operand] == 1 and scalar_value(addend) == 1:
            return arithmetic.ROUGHLY_PLUS_ONE.get(operand.op.function)
        return None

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
        coordinates, not_empty = [], []
        for operand, extent in zip(operands, data.shape, strict=True):
            if isinstance(operand.op, Iota) and _is_in_range(operand.op.value, extent):
                coordinates.append(ix.substitute(operand.op.value, bind(node.shape, index)))
                continue
            values = self.values(operand, index, guard)
            if len(values) > 1 or element_count(without_elements(guard)) > 1:
                return self._element_by_element(node, index, guard)
            coordinates.append(
                self._checked_index(node, values[0], extent, without_elements(guard))
            )
            not_empty.append(extent - 1)  # A bad index reads element 0, if there is one.
        return self.values(data, tuple(coordinates), simplify_mask((*guard, *not_empty)))

    def _checked_index(self, gather: Tensor, raw: Value, extent: Size, guard: Mask) -> Size:
        """An index from the data, counted from the front. A bad one is reported and reads 0."""
        code = self.code
        if isinstance(gather.op, ClampedGather):
            last = code.lower(
                ix.maximum(extent - 1, 0), dtypes.u64 if raw.type.itemsize > 4 else None
            )
            position = code.convert(raw, last.type)
            least = code.select(code.infix(position, "<", last), position, last)
            return code.bind(code.convert(least, code.lower(extent).type), extent)
        size = self._signed(extent, dtypes.i64)
        wide = code.convert(raw, dtypes.i64)
        wrapped = code.select(code.infix(wide, "<", 0), code.infix(wide, "+", size), wide)
        position = code.convert(wrapped, dtypes.u64)
        bad = code.infix(position, ">=", code.convert(size, dtypes.u64))
        self._report(gather, bad, guard)
        safe = code.convert(position, code.lower(extent).type)
        return code.bind(code.select(bad, code.literal(0, safe.type), safe), extent)

    def _size(self, node: Tensor, symbol: Variable, guard: Mask) -> Value:
        """A size from the data. A bad one is reported, and becomes -1 so that the host stops."""
        code, (size,) = self.code, self.values(node.inputs[0], (), guard)
        bad = code.infix(code.infix(size, "<", symbol.low), "|", code.infix(size, ">", symbol.high))
        self._report(node, bad, guard)
        return code.select(bad, code.literal(-1, size.type), size)

    def _report(self, node: Tensor, bad: Value, guard: Mask) -> None:
        code = self.code
        with code.when(code.all_of([bad, code.holds(guard)])):
            self.fail(code.literal(self.group.error_codes[node], dtypes.u32))

    def fail(self, error: Value) -> None:
        """Set the error word, unless it is set: later kernels often fail from the first fault."""
        code, word = self.code, self.code.address(self.code.status, 0)
        with code.when(code.infix(code.read(word, dtypes.u32), "==", 0)):
            code.write(word, error)

    def _evaluate_opaquely(self, node: Tensor, index: Index, guard: Mask) -> list[Value]:
        """Replace the index by plain variables, since each view in a stack can double its size."""
        if element_count(index) > 1:
            return self._element_by_element(node, index, guard)
        pairs = zip(index, node.shape, strict=True)
        opaque = tuple(self.code.bind(self.code.lower(x), extent) for x, extent in pairs)
        return self.values(node, opaque, guard)

    def _element_by_element(self, node: Tensor, index: Index, guard: Mask) -> list[Value]:
        given, result = self._given, []
        for number, parts in enumerate(each_element(index + guard)):
            self._given = {x: [values[number % len(values)]] for x, values in given.items()}
            result += self.values(node, parts[: node.rank], simplify_mask(parts[node.rank :]))
        self._given = given
        return result

    def _choose(self, mask: Mask, then: list[Value], otherwise: list[Value]) -> list[Value]:
        if simplify_mask(mask) == (-1,):
            return otherwise
        code = self.code
        conditions = [code.holds(each) for each in each_element(without_elements(mask))]
        if then[0].type != otherwise[0].type:
            wide = dtypes.widened(then[0].type)
            then, otherwise = ([code.convert(x, wide) for x in xs] for xs in (then, otherwise))
        return [
            a if (test := conditions[number % len(conditions)]) is None else code.select(test, a, b)
            for number, (a, b) in enumerate(zip_elements(then, otherwise, width=len(conditions)))
        ]

    def _signed(self, index: Size, dtype: dtypes.DType) -> Value:
        return self.code.convert(self.code.lower(index, dtypes.u64), dtype)


def _is_in_range(index: Size, extent: Size) -> bool:
    return ix.at_most(0, index) and ix.at_most(index + 1, extent)


def _is_zero_unless_read(node: Tensor) -> bool:
    """Whether the node is only a load, which gives zero where its guard fails."""
    while node.op in (Map("cast"), Dequantize()) or (
        isinstance(node.op, View) and node.op.fill == 0
    ):
        (node,) = node.inputs
    return isinstance(node.op, Input)
