"""The generator for attention: an online softmax between two products, with no scores in memory.

Both products have the queries as their outer axis. The keys are the first one's inner axis and the
second one's k, so the weights go from one to the other without leaving their registers.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial, reduce

import numpy as np

from gfxpack._fusion import Group
from gfxpack._ir import dtypes
from gfxpack._ir import index as ix
from gfxpack._ir.index import Size
from gfxpack._ir.indexmap import Shape, unravel
from gfxpack._ir.primitives import Attention
from gfxpack._kernels import softmax
from gfxpack._kernels.body import Body, arithmetic
from gfxpack._kernels.code.ir import Value
from gfxpack._kernels.code.thread import Thread
from gfxpack._kernels.contraction import wave_product
from gfxpack._kernels.epilogue import Run, store_runs
from gfxpack._kernels.generated import Generated
from gfxpack._kernels.tiles.instruction import INNER, OUTER, Instruction, instruction_for
from gfxpack._kernels.tiles.lds import LdsTile
from gfxpack._kernels.tiles.pipeline import run_pipeline
from gfxpack._kernels.tiles.product import WaveProduct, depth_unit
from gfxpack._kernels.tiles.supply import Supply, copies_asynchronously
from gfxpack._kernels.units import round_up
from gfxpack._targets import Target

_LOWEST = float(np.finfo(np.float32).min)


@dataclass(frozen=True)
class AttentionConfig:
    """A block takes `queries` rows and `columns` of the result, and `keys` keys a step."""

    queries: int
    keys: int
    columns: int
    waves: int
    stages: int
    hold_queries: bool
    """Keep the queries in registers, rather than read them from LDS at every step."""

    def tiles(self, space: Shape) -> Shape:
        return space[0], ix.ceil_div(space[1], self.queries), ix.ceil_div(space[2], self.columns)

    def lds_bytes(self, instruction: Instruction, head_size: Size) -> int:
        depth = padded_depth(instruction, head_size)
        elements = self.queries * depth + self.stages * self.keys * (depth + self.columns)
        return elements * instruction.operand_type.itemsize


def padded_depth(instruction: Instruction, head_size: Size) -> int:
    return round_up(ix.high(head_size), depth_unit(instruction))


def key_unit(instruction: Instruction) -> int:
    """A step's keys are a multiple of this."""
    run = softmax.key_run(instruction) << len(instruction.inner_lane_bits)
    return math.lcm(run, instruction.shape[0], depth_unit(instruction))


def generate_attention(group: Group, target: Target, config: AttentionConfig) -> Generated:
    assert group.anchor is not None
    op, (q, k, v, *_) = group.anchor.op, group.anchor.inputs
    assert isinstance(op, Attention)
    instruction = instruction_for(target, op.operand_type)
    code = Thread(config.waves * target.wave_size, target, group.symbols)
    body = Body(code, group)
    rows, depth = config.queries // config.waves, padded_depth(instruction, q.shape[2])
    scoring = WaveProduct(instruction, config.keys, rows, softmax.key_run(instruction))
    mixing = wave_product(instruction, config.columns, rows)
    q_tile = LdsTile(code, target, scoring, OUTER, (config.queries, depth))
    k_tile = LdsTile(code, target, scoring, INNER, (config.keys, depth), config.stages)
    v_tile = LdsTile(code, target, mixing, INNER, (config.columns, config.keys), config.stages)
    tiles, scale = config.tiles(group.space), softmax.plain_scale(group.anchor)

    with code.each_block(ix.product(tiles)) as block:
        g, tile_q, tile_v = unravel(block, tiles)
        top, left = tile_q * config.queries, tile_v * config.columns
        lane_key, lane_row = scoring.lane_results(code.lane)
        first_row = top + code.wave * rows + lane_row
        queries = list(mixing.results(code, mixing.zeros(code)))
        read_q = q_tile.reader(0, code.wave * rows)
        read_q = cache(read_q) if config.hold_queries else read_q

        def attend(
            step: Size, stage: Size, state: list[Value], refill: Callable[[], None]
        ) -> list[Value]:
            peaks, totals, sums = _unflatten(state, queries)
            first = (g, first_row, step * config.keys + lane_key)
            extras = softmax.load_extras(body, scoring, queries, first)
            dots = scoring.accumulate(
                code, scoring.zeros(code), k_tile.reader(stage), read_q, depth, refill
            )
            mixed, weights = mixing.results(code, sums), {}
            for query, row in scoring.results(code, dots).items():
                scores = softmax.scores_of(
                    body, scoring, 0 if scale else op.score, row, extras[query], first[2]
                )
                peak, fade, weights[query] = softmax.exponentials(
                    code, scoring, scores, scale, peaks[query]
                )
                added = reduce(lambda x, y: code.infix(x, "+", y), weights[query])
                peaks[query] = peak
                totals[query] = arithmetic.multiply_add(code, totals[query], fade, added)
                mixed[query] = [code.infix(x, "*", fade) for x in mixed[query]]
            sums = mixing.from_results(code, mixed)
            read_weights = softmax.as_operand(code, scoring, weights)
            sums = mixing.accumulate(code, sums, v_tile.reader(stage), read_weights, config.keys)
            return [*peaks.values(), *totals.values(), *sums]

        copying = copies_asynchronously(target, config.stages)
        arriving = Supply(body, q, q_tile, lambda _: (g, top, 0), copying).start(0, 0)
        supplies = [
            Supply(body, k, k_tile, lambda step: (g, step * config.keys, 0), copying),
            Supply(body, v, v_tile, lambda step: (g, left, step * config.keys), copying),
        ]
        # Starting from the lowest finite peak, a fully masked row needs no case of its own.
        state = [code.literal(x, dtypes.f32) for x in (_LOWEST, 0) for _ in queries]
        steps = ix.ceil_div(k.shape[1], config.keys)
        hold = partial(scoring.read_outer, code, read_q, depth)
        state = run_pipeline(
            body,
            supplies,
            steps,
            config.stages,
            state + mixing.zeros(code),
            attend,
            while_filling=partial(body.write, arriving),
            once_filled=hold if config.hold_queries else None,
        )

        _, totals, sums = _unflatten(state, queries)
        mixing.settle(code, sums)
        totals = {
            query: softmax.across_keys(code, scoring, "+", [x]) for query, x in totals.items()
        }
        results = {
            query: list(map(softmax.normaliser(code, group.anchor, totals[query]), row))
            for query, row in mixing.results(code, sums).items()
        }
        first_column = left + mixing.lane_results(code.lane)[0]
        runs = mixing.runs(code, mixing.from_results(code, results))
        store_runs(body, [Run(g, first_row + i, first_column + j, x) for j, i, x in runs])

    sizes = "x".join(str(ix.high(size)) for size in (*q.shape[:2], *k.shape[1:]))
    return Generated(f"attention_{sizes}", body.finish(), ix.product(tiles), instruction.is_matrix)


def _unflatten(
    state: list[Value], queries: list[int]
) -> tuple[dict[int, Value], dict[int, Value], list[Value]]:
    peaks, totals = (dict(zip(queries, state[n:], strict=False)) for n in (0, len(queries)))
    return peaks, totals, state[2 * len(queries) :]
