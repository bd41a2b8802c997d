"""A tile of an operand in LDS, swizzled so that neither writes nor reads have bank conflicts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from gfxpack._codegen.ir import Value
from gfxpack._codegen.operands import is_contiguous
from gfxpack._codegen.thread import Thread
from gfxpack._codegen.tile.instruction import MmaInstruction
from gfxpack._codegen.tile.mma import Reader, WaveMma
from gfxpack._codegen.units import VECTOR_BYTES, WORD_BYTES, round_up
from gfxpack._ir import dtypes
from gfxpack._ir import index as ix
from gfxpack._ir.dtypes import DType
from gfxpack._ir.index import Size
from gfxpack._ir.indexmap import unravel
from gfxpack._ir.tensor import Tensor

_LDMATRIX_ROWS, _LDMATRIX_WORDS = 8, 4  # The shape of each matrix that `ldmatrix` reads.


class SharedTile:
    """`rows` by `k` elements, `stages` times over, for one operand of `mma` to read."""

    is_transposed = False

    def __init__(
        self,
        code: Thread,
        mma: WaveMma,
        axis: str,
        shape: tuple[int, int],
        stages: int = 1,
        swizzled: bool = True,
    ) -> None:
        self.code, self.mma, self.axis = code, mma, axis
        self.rows, self.k = shape
        self.dtype: DType = mma.instruction.operand_type
        self.line = line = code.target.lds_banks * WORD_BYTES
        self.stage_bytes = round_up(self.rows * self.k * self.dtype.itemsize, line)
        self.start = code.allocate(stages * self.stage_bytes)
        # Long rows are cut into slabs of one line of banks, so that every stride is a power of two.
        self.slab = math.gcd(shape[not self.is_transposed], line // self.dtype.itemsize)
        self.swizzle = Swizzle(line if swizzled else 0)
        self.separate([self._start_of(lanes) for lanes in code.target.lds_phase])

    def separate(self, places: Sequence[tuple[Size, Size]]) -> None:
        """Avoid conflicts between lanes whose (row, k) differ by exclusive ors of `places`.

        Call this before `address`. If two calls want different swizzles, the earlier one wins.
        """
        self.swizzle = self.swizzle.separating([ix.low(self._linear(*x)) for x in places])

    def reader(self, stage: Size, row: Size = 0, k: Size = 0) -> Reader:
        """Reads for a wave whose share of the tile starts at `row` and `k`."""
        code, per_vector = self.code, VECTOR_BYTES // self.dtype.itemsize
        own_row, own_k = row + self._own_start[0], k + self._own_start[1]

        def read_vectors(rows: tuple[int, ...], further_k: int) -> list[list[Value]]:
            starts = range(further_k, further_k + self.mma.instruction.chunk, per_vector)

            def vector(row: int, start: int) -> list[Value]:
                address = self.read_address(stage, own_row + row, own_k + start)
                return code.unpack(code.read(address, self.dtype, per_vector))

            return [[x for start in starts for x in vector(row, start)] for row in rows]

        def read_with_ldmatrix(rows: tuple[int, ...], further_k: int) -> list[list[Value]]:
            """A fragment's words alternate between its rows, so the lanes' addresses do too."""
            part, count = code.lane // _LDMATRIX_ROWS, len(rows)
            lane_row = own_row + rows[0] + part % count * (rows[-1] - rows[0])
            elements: list[Value] = []
            for first in range(0, _LDMATRIX_WORDS, _LDMATRIX_WORDS // count):
                lane_k = own_k + further_k + (first + part // count) * per_vector
                address = self.read_address(stage, lane_row, lane_k)
                words = Value("call", dtypes.u32, (address,), "load_matrices", _LDMATRIX_WORDS)
                elements += code.unpack(code.bitcast(code.pinned(words), self.dtype))
            per_word = per_vector // _LDMATRIX_WORDS
            return [
                [x for n, x in enumerate(elements) if n // per_word % count == turn]
                for turn in range(count)
            ]

        return read_with_ldmatrix if self.mma.instruction.uses_ldmatrix else read_vectors

    def read_address(self, stage: Size, row: Size, k: Size) -> Value:
        return self.address(stage, row, k)

    def address(self, stage: Size, row: Size, k: Size) -> Value:
        """The swizzle is linear in bits, so most of a constant offset can stay an immediate."""
        code, linear = self.code, self._linear(row, k)
        constant = max(ix.terms(linear).get((), 0), 0)
        reach = max((2 * source - 1 for source, _ in self.swizzle.pairs), default=0)
        if constant & reach & _possible_bits(linear - constant):
            constant &= ~reach
        offset = self._swizzled(linear - constant)
        flips = sum({flipped for _, flipped in self.swizzle.pairs})
        constant = self.swizzle(constant)
        if constant & flips:
            offset = code.infix(offset, "^", constant & flips)
        if isinstance(stage, int):
            constant += stage * self.stage_bytes
        else:
            offset = code.infix(offset, "+", code.lower(stage * self.stage_bytes, dtypes.u32))
        immediate = self.start + (constant & ~flips)
        return code.value("address", None, code.lds, offset, detail=immediate)

    def place_of(self, piece: Size, first: int, size: int) -> tuple[Size, Size]:
        """The row and the k of piece `first + piece` of a stage, where a piece has `size` bytes.

        The two must have no bit in common. The swizzle undoes itself, and keeps to a line.
        """
        code, per_line = self.code, self.line // size
        flips = self.swizzle(first * size) % self.line
        swizzled = code.infix(code.infix(self._swizzled(piece * size), "^", flips), "/", size)
        in_line = code.bind(code.infix(swizzled, "%", per_line), per_line)
        element = ((first + piece) // per_line * per_line + in_line) * (size // self.dtype.itemsize)
        slab, row, k = unravel(element, (self.k // self.slab + 1, self.rows, self.slab))
        return row, slab * self.slab + k

    def _swizzled(self, linear: Size) -> Value:
        code = self.code
        offset = moving = code.lower(linear)
        for source, flipped in self.swizzle.pairs:
            bit = code.infix(code.infix(moving, "&", source), "/", source // flipped)
            offset = code.infix(offset, "^", bit)
        return offset

    @cached_property
    def _own_start(self) -> tuple[Size, Size]:
        return self._start_of(self.code.lane)

    def _start_of(self, lane: Size) -> tuple[Size, Size]:
        """The row and k of the address that a lane gives to a read."""
        if self.mma.instruction.uses_ldmatrix:
            lane = lane % _LDMATRIX_ROWS * _LDMATRIX_WORDS
        return self.mma.lane_operand(self.axis, lane)

    def _linear(self, row: Size, k: Size) -> Size:
        element = (k // self.slab * self.rows + row) * self.slab + k % self.slab
        return element * self.dtype.itemsize


class TransposedTile(SharedTile):
    """An inner operand whose rows are neighbours in LDS, as they are in global memory.

    It is transposed as it is read, so it can be copied in whole vectors. Each lane then holds
    only `RUN` neighbouring results.
    """

    is_transposed = True
    RUN = 2

    @staticmethod
    def suits(instruction: MmaInstruction, operand: Tensor) -> bool:
        is_readable = instruction.uses_ldmatrix and instruction.operand_type.itemsize == 2
        return is_readable and is_contiguous(operand, 1, _LDMATRIX_ROWS)

    def reader(self, stage: Size, row: Size = 0, k: Size = 0) -> Reader:
        assert self.mma.run == self.RUN
        code = self.code

        def read(rows: tuple[int, ...], further_k: int) -> list[list[Value]]:
            (first,) = rows
            address = self.address(stage, row + first, k + further_k + code.lane)
            words = Value(
                "call", dtypes.u32, (address,), "load_transposed_matrices", _LDMATRIX_WORDS
            )
            return [code.unpack(code.bitcast(code.pinned(words), self.dtype))]

        return read

    def _start_of(self, lane: Size) -> tuple[Size, Size]:
        return 0, lane

    def _linear(self, row: Size, k: Size) -> Size:
        element = (row // self.slab * self.k + k) * self.slab + row % self.slab
        return element * self.dtype.itemsize


def _possible_bits(x: Size) -> int:
    """A mask that covers every bit that can be set in `x`."""
    possible = 0
    for monomial, coefficient in sorted(ix.terms(x).items(), key=lambda term: term[1]):
        lowest = coefficient & -coefficient
        greatest = coefficient * math.prod(atom.high for atom in monomial)
        bits = (1 << greatest.bit_length()) - lowest
        if coefficient < 0 or bits & possible:  # A carry could go anywhere above.
            bits = -lowest
        possible |= bits
    return possible


@dataclass(frozen=True)
class Swizzle:
    """Permutes 16-byte vectors within each `line` of banks. A line of 0 turns it off."""

    line: int
    pairs: tuple[tuple[int, int], ...] = ()
    """An address bit, and the bank bit that it flips."""
    settled: int = 0
    """Address bits that must flip nothing more, because an earlier access pattern varies them."""

    def __call__(self, address: int) -> int:
        for source, flipped in self.pairs:
            address ^= flipped if address & source else 0
        return address

    def separating(self, steps: Sequence[int]) -> Swizzle:
        """Also separate the lanes whose addresses differ by exclusive ors of `steps`."""
        result, reached = self, {0}
        banks = [bit for bit in _bits(self.line - 1) if bit >= VECTOR_BYTES]
        for step in sorted(filter(None, steps)) if self.line else ():
            bank = result(step) % self.line
            free = [bit for bit in _bits(step & ~result.settled) if bit >= self.line]
            flips = [bit for bit in banks if bank ^ bit not in reached]
            if bank in reached and free and flips:
                result = replace(result, pairs=(*result.pairs, (free[-1], flips[0])))
                bank ^= flips[0]
            result = replace(result, settled=result.settled | step)
            reached |= {other ^ bank for other in reached}
        return result


def _bits(number: int) -> list[int]:
    return [1 << n for n in range(number.bit_length()) if number >> n & 1]
