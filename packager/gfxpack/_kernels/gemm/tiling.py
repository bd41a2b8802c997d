"""How configurations divide a matrix product among blocks, waves and steps."""

from __future__ import annotations

from collections.abc import Set

import numpy as np

from gfxpack._codegen.epilogue import PREFETCH_REGISTERS, VALUES_IN_FLIGHT
from gfxpack._codegen.units import VECTOR_BYTES, WORD_BYTES
from gfxpack._fusion import Group
from gfxpack._kernels.cost_model import typical
from gfxpack._kernels.gemm.config import HALO_ROWS
from gfxpack._kernels.gemm.operands import EpilogueCost, LoaderCost
from gfxpack._kernels.gemm.row_sums import row_statistics_of, row_sums_of
from gfxpack._kernels.gemm.space import Family
from gfxpack._targets import Target


class Tiling:
    """The counts that both cost models start from, at the product's typical sizes.

    An array has an entry for each configuration of the family. In a pair, M's operand comes first.
    """

    def __init__(
        self,
        group: Group,
        target: Target,
        family: Family,
        loaders: list[LoaderCost],
        in_lds: Set[int] = frozenset(),
    ) -> None:
        assert group.anchor is not None
        self.group, self.target, self.family, self.loaders = group, target, family, loaders
        self.epilogue = EpilogueCost.of(group, frozenset(in_lds))
        self.row_sums = len(row_sums_of(group))
        instruction, taps = family.instruction, family.taps
        self.itemsize = instruction.operand_type.itemsize
        (m, n, k), (waves_m, waves_n, waves_k) = family.tile, family.waves

        # The grid, and one block.
        groups, *self.sides = map(typical, group.space)
        self.total_k = typical(group.anchor.inputs[0].shape[2])
        self.tiles = np.ceil(self.sides[0] / m), np.ceil(self.sides[1] / n)
        self.blocks = groups * self.tiles[0] * self.tiles[1]
        self.waves = waves_m * waves_n * waves_k
        self.threads = self.waves * target.wave_size
        self.lds_bytes = family.lds_bytes_with(len(row_statistics_of(group)))
        self.steps = np.ceil(self.total_k / k / taps)
        self.has_idle_stages = self.steps + 1 < family.step.stages

        # One step of one wave: its M, N and K, and the vectors of each operand that a thread moves
        # to LDS and multiplies.
        self.wave = wave_m, wave_n, wave_k = m / waves_m, n / waves_n, taps * k / waves_k
        self.slices = wave_k / instruction.slice_k
        vectors = k * self.itemsize / VECTOR_BYTES
        self.moved = (
            np.ceil((m + HALO_ROWS * (taps > 1)) * vectors / self.threads),
            taps * np.ceil(n * vectors / self.threads),
        )
        self.fragments = (
            instruction.operand_registers(0 * k, wave_m, wave_k) * WORD_BYTES / VECTOR_BYTES,
            instruction.operand_registers(wave_n, 0 * k, wave_k) * WORD_BYTES / VECTOR_BYTES,
        )

        # For row sums, a thread reads its vectors of M's tile again, and keeps sums for each.
        self.reread = bool(self.row_sums) * self.moved[0]
        self.row_sum_registers = (1 + self.row_sums) * self.reread
        self.row_sum_instructions = self.row_sum_registers * VECTOR_BYTES / self.itemsize

        # The results that a thread sums, and those that it stores once waves have added their sums.
        self.results = wave_m * wave_n / target.wave_size
        self.accumulators = self.results * instruction.accumulator_type.itemsize / WORD_BYTES
        self.splits_k, self.stored = waves_k > 1, self.results / waves_k

        # The epilogue's operands are loaded before the main loop if few, and else batch by batch.
        batches = np.ceil(self.stored / VALUES_IN_FLIGHT)
        self.prefetched = np.minimum(self.stored, PREFETCH_REGISTERS) * (batches <= 1)
        self.residual_trips = batches * (batches > 1) * self.epilogue.has_residual
