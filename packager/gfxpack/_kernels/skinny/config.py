"""The configuration of a skinny product, and its search space."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from gfxpack._codegen.operands import is_contiguous
from gfxpack._codegen.tile.instruction import MmaInstruction, instructions_for
from gfxpack._codegen.units import VECTOR_BYTES, WORD_BYTES, round_up
from gfxpack._fusion import Group
from gfxpack._fusion.group import LARGE_MATRIX
from gfxpack._ir import dtypes
from gfxpack._ir import index as ix
from gfxpack._ir.index import Size
from gfxpack._ir.primitives import Contract
from gfxpack._ir.tensor import Tensor
from gfxpack._kernels.discarded import use_condition
from gfxpack._kernels.gemm.operands import inputs_of
from gfxpack._kernels.gemm.row_sums import row_sums_of
from gfxpack._kernels.interface import Config
from gfxpack._targets import Target

_COLUMNS = (8, 16, 32, 64)
_WAVES = (2, 4, 8, 16)
_UNROLLS = (1, 2, 4, 8)
_MOST_LOADS = 16  # Of weights, by one lane in one step.
_NARROWEST_BITS = 4  # Narrower weights take shorter loads, to bound the activations' registers.
_LEAST_COLUMN_BYTES = 64  # Of a column's weights in a wave's step. Less wastes most of a line.
_ACTIVATION_REGISTERS = 32  # For those that are loaded ahead of their use.
_LEAST_USE = 0.7  # The share of a block's loads that lie within K.


@dataclass(frozen=True)
class SkinnyConfig(Config):
    """A block computes `n` columns of every row. Its waves split K."""

    n: int
    waves: int
    unroll: int
    """How many loads a lane makes of each of its columns' weights in one step."""

    def grid(self, group: Group) -> tuple[Size, Size]:
        return group.space[0], ix.ceil_div(group.space[2], self.n)

    def lds_bytes(self, rows: int) -> int:
        """For each wave's sums, in padded rows."""
        return self.waves * rows * (self.n * WORD_BYTES + VECTOR_BYTES)


@dataclass(frozen=True)
class SkinnyProduct:
    """`activations` are `[G, M, K]` and `weights` `[G, N, K]`. One instruction covers all of M."""

    activations: Tensor
    weights: Tensor
    instruction: MmaInstruction
    weight_slots: tuple[int, ...]
    weight_bits: int
    width: int
    """How many neighbours along K a lane loads at once, of both operands."""

    @staticmethod
    def of(group: Group, target: Target) -> SkinnyProduct | None:
        """None unless the target's matrix cores can stream the group's weights."""
        if not group.anchor or not isinstance(group.anchor.op, Contract) or row_sums_of(group):
            return None
        if use_condition(group) is not None:  # Only the tiled kernel skips a discarded group.
            return None
        (activations, weights), dtype = group.anchor.inputs, group.anchor.op.operand_type
        instruction = next(iter(instructions_for(target, dtype).values()))
        is_half = dtype in (dtypes.f16, dtypes.bf16) and instruction.is_matrix
        if not is_half or ix.high(group.space[1]) > instruction.shape[1]:
            return None
        inputs, total_k = inputs_of([weights]), weights.shape[2]
        if not isinstance(total_k, int) or all(x.max_size < LARGE_MATRIX for x in inputs):
            return None
        slots = tuple(map(group.slot_of, inputs))
        largest = max((group.slots[n] for n in slots), key=lambda slot: slot.max_bytes)
        bits = dtypes.bits(largest.dtype)
        per_load = 8 * VECTOR_BYTES // max(bits, _NARROWEST_BITS)
        width = max(math.gcd(total_k, per_load), instruction.chunk)
        if total_k % width or not all(is_contiguous(x, 2, width) for x in (activations, weights)):
            return None
        return SkinnyProduct(activations, weights, instruction, slots, bits, width)

    @property
    def total_k(self) -> int:
        return ix.high(self.weights.shape[2])

    @property
    def load_k(self) -> int:
        """What a wave covers of K when each lane makes one load."""
        return self.width * self.instruction.slice_k // self.instruction.chunk

    @property
    def activation_registers(self) -> float:
        """What a lane needs for the activations that match one load of weights."""
        return self.instruction.operand_registers(0, self.instruction.shape[1], self.load_k)

    @property
    def loads_ahead(self) -> int:
        """For how many loads of weights a lane asks for the activations in advance."""
        return max(int(_ACTIVATION_REGISTERS // self.activation_registers), 2)

    def search_space(self) -> Iterator[SkinnyConfig]:
        for n, waves, unroll in product(_COLUMNS, _WAVES, _UNROLLS):
            tiles, rest = divmod(n, self.instruction.shape[0])
            covered = round_up(self.total_k, waves * unroll * self.load_k)
            fits = tiles * unroll <= _MOST_LOADS and self.total_k >= _LEAST_USE * covered
            column_bytes = unroll * self.load_k * self.weight_bits // 8
            if fits and not rest and column_bytes >= _LEAST_COLUMN_BYTES:
                yield SkinnyConfig(n, waves, unroll)
