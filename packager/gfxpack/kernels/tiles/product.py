"""One wave's share of a matrix product: which lane holds what, and the instructions to issue.

Two freedoms make every access a 16-byte one on every GPU. The order of k does not matter as long
as both operands agree, so a lane reads a contiguous chunk and spends it over several instructions.
And the rows of the inner operand can be dealt out at will, so that a lane ends up with a
contiguous run of results.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from gfxpack.ir import index as ix
from gfxpack.ir.index import Size
from gfxpack.kernels.body import VECTOR_BYTES
from gfxpack.kernels.body.arithmetic import multiply_add
from gfxpack.kernels.code.ir import Value
from gfxpack.kernels.code.thread import Thread
from gfxpack.kernels.tiles.instruction import INNER, OUTER, Instruction, K, count
from gfxpack.targets import Bit, Layout

Reader: TypeAlias = Callable[[int, int], Sequence[Value]]
"""A lane's chunk of an operand, by the part of its row and its k that is the same in all lanes."""

_FUNCTION = "multiply"


def chunk_size(instruction: Instruction) -> int:
    """How many neighbours along k a lane reads at once."""
    per_instruction = count(instruction.inner.element, K)
    return max(per_instruction, VECTOR_BYTES // instruction.operand_type.itemsize)


def depth_unit(instruction: Instruction) -> int:
    """The k that one chunk in every lane covers. A product's depth is a multiple of it."""
    return chunk_size(instruction) * count(instruction.inner.lane, K)


@dataclass(frozen=True)
class WaveProduct:
    """`inner` by `outer` results, of which each lane holds `run` neighbours at a time."""

    instruction: Instruction
    inner: int
    outer: int
    run: int

    @cached_property
    def repeats(self) -> tuple[int, int]:
        return self.inner // self.instruction.shape[0], self.outer // self.instruction.shape[1]

    def inner_position(self, register: int) -> int:
        """Where a lane's `register`th result for one outer position lies, from the lane's first."""
        runs, rest = divmod(register, self.run)
        return (runs * self.run << len(self.instruction.inner_lane_bits)) + rest

    def lane_results(self, lane: Size) -> tuple[Size, Size]:
        """The inner and outer position of a lane's first result."""
        bits = self.instruction.accumulator.lane
        return self._coordinate(bits, INNER, lane), self._coordinate(bits, OUTER, lane)

    def lane_operand(self, axis: str, lane: Size) -> tuple[Size, Size]:
        """The row and the k at which a lane's share of the INNER or OUTER operand starts."""
        bits = self._operand(axis).lane
        k = _gathered(bits, K, lane, lambda bit: 1 << _rank(bit, bits))
        return self._coordinate(bits, axis, lane), k * chunk_size(self.instruction)

    def zeros(self, code: Thread) -> list[Value]:
        instruction = self.instruction
        zero = code.literal(0, instruction.accumulator_type, instruction.accumulator.elements)
        return [zero] * (self.repeats[0] * self.repeats[1])

    def accumulate(
        self, code: Thread, sums: Sequence[Value], inner: Reader, outer: Reader, depth: int
    ) -> list[Value]:
        sums = list(sums)
        for k in range(0, depth, depth_unit(self.instruction)):
            columns = [self._fragments(code, OUTER, outer, n, k) for n in range(self.repeats[1])]
            rows = [self._fragments(code, INNER, inner, n, k) for n in range(self.repeats[0])]
            for step in range(len(rows[0])):
                pairs = ((row[step], column[step]) for column in columns for row in rows)
                sums = [self._multiply(code, *pair, x) for pair, x in zip(pairs, sums, strict=True)]
        return sums

    def read_outer(self, code: Thread, outer: Reader, depth: int) -> None:
        """Make the reads that `accumulate` would, for a reader that remembers them."""
        for k in range(0, depth, depth_unit(self.instruction)):
            for repeat in range(self.repeats[1]):
                self._fragments(code, OUTER, outer, repeat, k)

    def results(self, code: Thread, sums: Sequence[Value]) -> dict[int, list[Value]]:
        """A lane's results by outer position, from its first; each list is by register."""
        elements = [x for vector in sums for x in code.unpack(vector)]
        by_outer: dict[int, dict[int, Value]] = {}
        for (outer, register), x in zip(self._places(), elements, strict=True):
            by_outer.setdefault(outer, {})[register] = x
        return {outer: [row[n] for n in sorted(row)] for outer, row in by_outer.items()}

    def from_results(self, code: Thread, results: dict[int, list[Value]]) -> list[Value]:
        elements = [results[outer][register] for outer, register in self._places()]
        size = self.instruction.accumulator.elements
        return [code.pack(elements[n : n + size]) for n in range(0, len(elements), size)]

    def runs(self, code: Thread, sums: Sequence[Value]) -> Iterator[tuple[int, int, list[Value]]]:
        """Each run of neighbouring results, after its inner and outer position."""
        for outer, row in self.results(code, sums).items():
            for register in range(0, len(row), self.run):
                yield self.inner_position(register), outer, row[register : register + self.run]

    def _places(self) -> Iterator[tuple[int, int]]:
        """The outer position and the register of each element of the sums, in their order."""
        layout = self.instruction.accumulator
        for outer in range(0, self.outer, self.instruction.shape[1]):
            for repeat in range(self.repeats[0]):
                for element in range(layout.elements):
                    register = _gathered(
                        layout.element, INNER, element, lambda b: 1 << _rank(b, layout.element)
                    )
                    first = repeat * count(layout.element, INNER)
                    yield outer + layout.coordinate(OUTER, 0, element), first + ix.low(register)

    def _fragments(self, code: Thread, axis: str, read: Reader, repeat: int, k: int) -> list[Value]:
        """An operand for each of the instructions that one chunk feeds."""
        layout, per_step = self._operand(axis), count(self._operand(axis).element, K)
        first = repeat * self.instruction.shape[1]
        if axis == INNER:
            first = self.inner_position(repeat * count(self.instruction.accumulator.element, INNER))
        elements = range(layout.elements)
        rows = [first + ix.low(self._coordinate(layout.element, axis, n)) for n in elements]
        chunks = {row: read(row, k) for row in dict.fromkeys(rows)}
        offsets = [
            ix.low(_gathered(layout.element, K, n, lambda bit: 1 << _rank(bit, layout.element)))
            for n in elements
        ]
        return [
            code.pack(
                [chunks[row][step + offset] for row, offset in zip(rows, offsets, strict=True)]
            )
            for step in range(0, chunk_size(self.instruction), per_step)
        ]

    def _multiply(self, code: Thread, inner: Value, outer: Value, addend: Value) -> Value:
        record = self.instruction.record
        if record is None:
            return multiply_add(code, inner, outer, addend)
        if not code.definitions:
            code.definitions.append(record.definition(_FUNCTION))
        a, b = (outer, inner) if self.instruction.swapped else (inner, outer)
        call = Value("call", addend.type, (a, b, addend), _FUNCTION, addend.lanes)
        return code.pinned(call)

    def _operand(self, axis: str) -> Layout:
        return self.instruction.inner if axis == INNER else self.instruction.outer

    def _coordinate(self, bits: Sequence[Bit | None], axis: str, number: Size) -> Size:
        return _gathered(bits, axis, number, self._weight)

    def _weight(self, bit: Bit) -> int:
        """How far a bit of the instruction's inner or outer axis moves in the wave's tile."""
        layout = self.instruction.accumulator
        if bit.axis == OUTER:
            return 1 << bit.position
        if bit in layout.lane:
            return self.run << _rank(bit, layout.lane)
        return self.inner_position(1 << _rank(bit, layout.element))


def _gathered(
    bits: Sequence[Bit | None], axis: str, number: Size, weight: Callable[[Bit], int]
) -> Size:
    """The sum of the weights of those bits of `number` that belong to `axis` and are set."""
    return ix.total(
        number // (1 << n) % 2 * weight(bit)
        for n, bit in enumerate(bits)
        if bit and bit.axis == axis
    )


def _rank(bit: Bit, among: Sequence[Bit | None]) -> int:
    return sum(x is not None and x.axis == bit.axis and x.position < bit.position for x in among)
