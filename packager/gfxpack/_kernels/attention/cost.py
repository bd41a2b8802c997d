"""What each configuration of attention would cost."""

from __future__ import annotations

import math
from itertools import combinations
from statistics import mean

import numpy as np
from numpy.typing import NDArray

from gfxpack._codegen.operands import runs_along_rows
from gfxpack._codegen.tile.instruction import MmaInstruction, instructions_for
from gfxpack._codegen.tile.shared_tile import TransposedTile
from gfxpack._codegen.units import VECTOR_BYTES, WORD_BYTES
from gfxpack._fusion import Group
from gfxpack._ir import index as ix
from gfxpack._ir.interpreter.views import values_in
from gfxpack._ir.key_range import KeyRange, key_range, scores_shape
from gfxpack._ir.patterns import scalar_value
from gfxpack._ir.primitives import Attention, Input
from gfxpack._ir.tensor import Tensor
from gfxpack._kernels.attention.config import AttentionConfig, padded_head, search_space
from gfxpack._kernels.attention.partial import PartialAttention
from gfxpack._kernels.attention.schedules import SCHEDULES
from gfxpack._kernels.attention.softmax import least_lazy_steps, plain_scale, softmax_sharers
from gfxpack._kernels.cost_model import (
    UNFIT,
    Demand,
    FamilyRanking,
    Numbers,
    StepCounts,
    best_of_families,
    contenders,
    fields_of,
    follows_timeline,
    latency,
    load_clocks,
    margin_of,
    memory_seconds,
    overlapped,
    ranking,
    typical,
)
from gfxpack._kernels.interface import Candidate
from gfxpack._kernels.timeline_model import Estimate, MatrixKernel, Work, missing_l2
from gfxpack._targets import ProductFit, Target, Timing

_MOST_UNROLLED_PRODUCTS = 1024
_MOST_FEW_QUERIES, _MOST_FEW_KEYS = 64, 512
_SAMPLED_ROWS = 5
_SOFTMAX_INSTRUCTIONS = 5  # For each score.


def rank_attention(group: Group, target: Target, count: int | None) -> list[Candidate]:
    assert group.anchor is not None
    assert isinstance(group.anchor.op, Attention)
    families, window = [], key_range(group.anchor)
    seen, columns = seen_keys(window), ix.high(group.anchor.inputs[2].shape[1])
    instructions = list(instructions_for(target, group.anchor.op.operand_type).values())
    for instruction in instructions if count is None else contenders(target, instructions):
        head = padded_head(instruction, group.anchor.inputs[0].shape[2])
        for configs in search_space(target, instruction, head, columns):
            cost = _AttentionCost(group, window, seen, target, instruction, configs)
            margin = margin_of(target, instruction, instructions[0], cost.schedule)
            families.append(FamilyRanking(cost.ranking(count), margin))
    return best_of_families(group, target, families, count)


def may_decode(attention: Tensor) -> bool:
    """Whether a few queries can meet many keys, so that loading those is all that counts."""
    _, queries, keys = scores_shape(attention)
    is_long = ix.high(keys) > _MOST_FEW_KEYS or isinstance(attention.op, PartialAttention)
    return is_long and ix.low(queries) <= _MOST_FEW_QUERIES and keys != queries


def seen_keys(window: KeyRange) -> list[int]:
    """How many keys are in the range of a few queries, from first to last, at the typical sizes."""
    shape = scores_shape(window.inside)
    _, queries, keys = map(typical, shape)
    bounds = [x for x in window.bounds if ix.variables(x).isdisjoint(window.offsets)]
    symbols = (x for each in (*bounds, *shape) for x in ix.variables(each))
    sizes = {x: typical(ix.symbol(x.name, x.low, x.high)) for x in symbols if x.extent is None}
    rows = np.linspace(0, queries - 1, _SAMPLED_ROWS).astype(int).tolist()

    # Two bounds that move together make a window, even if the data says where it lies.
    widths = [x + y + 1 for x, y in combinations(window.bounds, 2)]

    def count(row: int) -> int:
        box = slice(0, 1), slice(row, row + 1), slice(0, keys)
        is_seen = np.ones(keys, bool)
        for bound in values_in(box, shape, bounds, sizes):
            is_seen &= bound.ravel() >= 0
        return min([int(is_seen.sum()), *(max(x, 0) for x in widths if isinstance(x, int))])

    return list(map(count, rows))


class _AttentionCost:
    """Its arrays have an entry for each configuration, all of one instruction and one schedule."""

    def __init__(
        self,
        group: Group,
        window: KeyRange,
        seen: list[int],
        target: Target,
        instruction: MmaInstruction,
        configs: list[AttentionConfig],
    ) -> None:
        self.group, self.window, self.target = group, window, target
        self.instruction, self.configs = instruction, configs
        self.schedule = SCHEDULES[configs[0].schedule]
        q, _, v, *extras = window.inside.inputs
        self.masks = sum(scalar_value(x) is None for x in extras)
        groups, all_queries, all_keys = map(typical, scores_shape(window.inside))
        all_columns, head = ix.high(v.shape[1]), padded_head(instruction, q.shape[2])
        queries, keys, columns, rows = fields_of(configs, "queries", "keys", "columns", "rows")
        self.waves, self.hold, sharers = fields_of(configs, "waves", "hold_queries", "waves_head")
        self.head, self.keys, self.columns, self.rows = head, keys, columns, rows
        self.step = StepCounts.of([config.step(instruction, head) for config in configs])
        self.lds_bytes = np.array([config.lds_bytes(instruction, head) for config in configs])
        self.size = size = instruction.operand_type.itemsize
        self.sharers, self.wave_head, self.wave_columns = sharers, head / sharers, columns / sharers
        self.blocks = groups * np.ceil(all_queries / queries) * np.ceil(all_columns / columns)
        steps = longest = all_steps = np.ceil(all_keys / keys)
        if min(seen) < all_keys:  # A block also visits the tiles that the window's edges cut.
            edges = (np.minimum(queries, all_queries) + keys) / 2
            steps, longest = (
                np.minimum((x + edges) / keys, all_steps) for x in (mean(seen), max(seen))
            )
        self.steps, self.longest, self.all_steps = steps, longest, all_steps
        self.tile_bytes = keys * (head + columns) * size

        # One step of one thread.
        self.scores, self.results = (x * rows / target.wave_size for x in (keys, self.wave_columns))
        self.work = rows * keys * (self.wave_head + self.wave_columns)
        words = instruction.operand_registers(keys, rows * (1 - self.hold), self.wave_head)
        words += instruction.operand_registers(self.wave_columns, 0 * keys, keys)
        pairs = ((x.rows, x.waves_head) for x in configs)
        self.parts = np.array(
            [softmax_sharers(instruction, *x) for x in pairs] if sharers.max() > 1 else 1
        )
        passed = (self.parts > 1) * (1 + 1 / self.parts) / 2  # The weights, in half the words.
        words += (sharers > 1) * (1 + sharers / self.parts + passed) * self.scores
        self.read = words * WORD_BYTES / VECTOR_BYTES
        self.per_score = self.masks + (plain_scale(window.inside) is None) + sharers - 1
        is_eager = all_steps < least_lazy_steps(target)
        self.rescaled = self.results * np.where(is_eager, 1, 1 / np.maximum(steps, 1))

        unrolled = self.work / math.prod(instruction.shape)
        too_long = unrolled > max(_MOST_UNROLLED_PRODUCTS, 2 * unrolled.min())
        self.unfit = UNFIT * (too_long | (self.step.stages > all_steps + 1))
        # Decoding is bound by its keys, which each block of columns would load again.
        reloads = (np.ceil(all_columns / columns) * head + all_columns) / (head + all_columns)
        self.reloads = reloads if may_decode(window.inside) else np.ones_like(reloads)
        share = 1 if all_queries > max(seen) else max(seen) / max(all_keys, 1)
        self.fetches = self.reloads * share
        self.traffic = self.blocks * (queries * head + steps * keys * (head + columns)) * size / 2
        self.operand_bytes = groups * max(seen) * (head + all_columns) * size

    def ranking(self, count: int | None) -> list[Candidate]:
        group, target = self.group, self.target
        if not follows_timeline(target, self.instruction):
            return ranking(group, target, self._demand(), self.configs, count)
        return Estimate(self.kernel(), target).ranking(self.configs, count)

    def kernel(self) -> MatrixKernel:
        """For the timeline's model."""
        target, instruction, scores = self.target, self.instruction, self.scores
        timing = target.timing
        assert timing is not None
        interleaves, is_cut = self.schedule.interleaves, self.steps < self.all_steps
        vectors = self.keys * self.size / VECTOR_BYTES / (self.waves * target.wave_size)
        of_keys, of_values = np.ceil(vectors * self.head), np.ceil(vectors * self.columns)
        writes, transposed = of_keys + of_values, 0 * of_values
        if runs_along_rows(self.window.inside.inputs[2], VECTOR_BYTES // self.size):
            # A thread transposes at least two vectors, and writes each of their rows apart.
            transposed = of_values = np.maximum(of_values, 2)
            writes = of_keys + 1.7 * of_values + 2.7
        loads, tile_bytes = of_keys + of_values, self.tile_bytes / self.waves
        waits = 2.3 + 2 * (self.sharers > 1)
        waits += 0.15 * (self.wave_head + self.keys) / instruction.slice_k * (not interleaves)
        barriers = self.step.barriers * target.costs.barrier * (self.waves > 1)
        step = Work(
            products=self.work / math.prod(instruction.shape),
            vector=self._softmax(timing, is_cut) + 2 * loads + 4 * transposed + self.read / 2,
            scalar=15,
            lds_reads=self.read,
            lds_writes=writes,
            loads=loads + self.masks * scores / 8,
            l1_clocks=tile_bytes / timing.l1_bytes_per_clock,
            l2_bytes=tile_bytes,
            stalls=barriers + waits * timing.lds_latency,
            trips=0.62,
        )

        of_queries = self.rows * self.wave_head * self.size / VECTOR_BYTES / target.wave_size
        through_lds, first_tiles = of_queries * (1 - self.hold * interleaves), 1 + interleaves
        rest = Work(
            vector=72
            + 2 * self.results
            + 1.5 * (loads + of_queries)
            + 4 * transposed * first_tiles,
            lds_reads=through_lds * self.hold,
            lds_writes=through_lds + writes * interleaves,
            loads=of_queries + loads * first_tiles,
            l2_bytes=self.rows * (self.wave_head + self.wave_columns) * self.size,
            trips=1,
        )

        registers = 26 + 4 * interleaves + 5 * loads + 1.5 * transposed + 1.3 * self.results
        registers += 0.9 * self._held_queries() + scores * (1.2 + self.masks + is_cut / 2)
        registers += 0.6 * self._slice_registers(self.rows * (1 - self.hold))
        return MatrixKernel(
            self.blocks,
            self.waves,
            registers + self.unfit,
            self.lds_bytes,
            instruction,
            steps=self.steps * self.reloads,
            most_steps=self.longest * self.reloads,
            step=step,
            rest=rest,
            interleaves=interleaves,
            hides_issue=False,  # Most of a step's other instructions are the softmax.
            operand_bytes=self.operand_bytes,
            beyond_l2=self.reloads * self.operand_bytes * missing_l2(timing, self.operand_bytes),
            memory_seconds=self.fetches * memory_seconds(self.group, target),
        )

    def _softmax(self, timing: Timing, is_cut: NDArray[np.bool_]) -> Numbers:
        """The vector instructions of a step's softmax, with an exponential as several."""
        exponential = timing.transcendental_clocks / self.target.costs.vector
        per_score = 4.3 + self.per_score + (1 if timing.transcendental_overlaps else exponential)
        per_score += None in self.instruction.outer.lane  # Lanes that repeat weights swap them.
        masking = 6 * is_cut / np.maximum(self.steps, 1)
        queries = self.rows / self.instruction.shape[1]
        return np.asarray(self.scores * (per_score + masking) + 40 * queries + self.rescaled / 2)

    def _held_queries(self) -> Numbers:
        return self.hold * self.instruction.operand_registers(
            0 * self.rows, self.rows, self.wave_head
        )

    def _slice_registers(self, rows: Numbers) -> Numbers:
        inner = np.maximum(self.keys, self.wave_columns)
        return self.instruction.operand_registers(inner, rows, 0 * rows + self.instruction.slice_k)

    def _demand(self) -> Demand:
        """For the model that was fitted to measurements."""
        target, step, waves, issue = self.target, self.step, self.waves, self.target.costs.vector
        _, k, v, *_ = self.window.inside.inputs
        threads, tile_bytes = waves * target.wave_size, self.tile_bytes
        fit = target.product_fit if self.instruction.is_matrix else ProductFit()
        # The longest blocks set the time, unless many others follow them.
        rounds = np.maximum(self.blocks / target.compute_units / 2, 1)
        longest = self.steps + (self.longest - self.steps) / rounds

        # The clocks for which a step occupies each part of the machine.
        moved = np.ceil(tile_bytes / VECTOR_BYTES / threads)
        is_copied = (step.stages > 1) & _can_be_copied(self.group, target, self.instruction, k, v)
        softmax = (
            self.scores / self.parts * (_SOFTMAX_INSTRUCTIONS + self.per_score) + self.rescaled
        )
        instructions = 40 + self.read + np.where(is_copied, 1, 8) * moved + softmax
        products = self.work / (self.instruction.rate / target.simds_per_unit)
        lds = (
            (self.read + (2 - is_copied) * moved)
            * threads
            * VECTOR_BYTES
            / target.lds_bytes_per_clock
        )
        loads = load_clocks(target, tile_bytes, self.blocks)
        # A unit's SIMDs take its waves in turn, and the one with the most sets the time.
        per_unit = np.ceil(self.blocks / target.compute_units)
        simd_share = waves / target.simds_per_unit
        if self.instruction.is_matrix:
            simd_share = np.ceil(per_unit * simd_share) / np.maximum(per_unit, 1)
        step_busy = overlapped(simd_share * products, simd_share * instructions * issue, lds, loads)
        in_turn = np.ceil(simd_share) * (products + instructions * issue) + lds / 2
        stalls = 3 + (self.sharers > 1) + (self.parts > 1)  # Products, softmax and exchanges.
        in_turn += fit.stalls * stalls * step.stall_clocks(target)
        wait = latency(target) / 2 / np.where(is_copied, step.tiles_ahead, 1) + loads
        alone = longest * overlapped(in_turn, wait) + fit.latency * (
            1 + 2 * step.tiles_ahead
        ) * latency(target)
        return Demand(
            self.blocks,
            waves,
            registers=self._registers(moved, is_copied) + self.unfit,
            lds_bytes=self.lds_bytes,
            busy=self.steps * step_busy + simd_share * (200 + 4 * self.results) * issue,
            alone=alone * self.reloads,
            fetches=self.fetches,
            traffic=self.traffic,
            queueing=fit.queueing,
        )

    def _registers(self, moved: Numbers, is_copied: NDArray[np.bool_]) -> Numbers:
        scores, masks = self.scores, self.masks
        kept = self._held_queries() + self.results + scores
        fragments = self.step.live_slices * self._slice_registers(self.rows)
        arguments = len(self.window.inside.inputs) - 2
        registers = 36 + kept + scores * arguments + fragments + 6 * moved
        if self.target.backend != "nvptx":
            return registers
        # Its assembler likes 76 registers beyond those kept, but orders its reads to need fewer.
        kept += 6 * moved * ~is_copied + masks * scores / 4
        spare = np.where(self.parts > 1, 28, 43 + 0.3 * scores) + masks * scores / self.parts
        least = kept + spare + 16 * (self.window.outside > -math.inf)
        limit = self.target.registers_per_lane
        return np.where(least <= limit, np.minimum(kept + 76, limit), registers)


def _can_be_copied(
    group: Group, target: Target, instruction: MmaInstruction, k: Tensor, v: Tensor
) -> bool:
    """Whether the keys and values can go to LDS without passing through registers."""
    lies_ready = all(
        isinstance(x.root.op, Input)
        and group.slots[group.slot_of(x.root)].dtype == instruction.operand_type
        for x in (k, v)
    )
    return target.async_copy and lies_ready and TransposedTile.suits(instruction, v)
