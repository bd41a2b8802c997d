"""The generator for attention: an online softmax between two products, with no scores in memory.

Both products have the queries as their outer axis. The keys are the first one's inner axis and the
second one's k, so the weights go from one to the other without leaving their registers.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial, reduce

import numpy as np

from gfxpack.fusion import Group
from gfxpack.ir import dtypes
from gfxpack.ir import index as ix
from gfxpack.ir.index import Size
from gfxpack.ir.indexmap import Shape, inside, unravel
from gfxpack.ir.primitives import Attention, Formula
from gfxpack.ir.tensor import Tensor
from gfxpack.kernels.body import Body, arithmetic, lanes
from gfxpack.kernels.body.evaluator import in_step
from gfxpack.kernels.code.ir import Value
from gfxpack.kernels.code.thread import Thread
from gfxpack.kernels.contraction import wave_product
from gfxpack.kernels.epilogue import Run, store_runs
from gfxpack.kernels.generated import Generated
from gfxpack.kernels.tiles.instruction import INNER, OUTER, Instruction, instruction_for
from gfxpack.kernels.tiles.lds import LdsTile
from gfxpack.kernels.tiles.pipeline import run_pipeline
from gfxpack.kernels.tiles.product import Reader, WaveProduct, chunk_size, depth_run, depth_unit
from gfxpack.kernels.tiles.supply import Supply, copies_asynchronously
from gfxpack.passes.patterns import scalar_value
from gfxpack.targets import Target

Rows = dict[int, list[Value]]
"""A lane's values by query, as `WaveProduct.results` gives them."""

_LOWEST = float(np.finfo(np.float32).min)
_LOG2_E = math.log2(math.e)
_GREATER = "__builtin_fmaxf"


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
    return -(-ix.high(head_size) // depth_unit(instruction)) * depth_unit(instruction)


def key_unit(instruction: Instruction) -> int:
    """A step's keys are a multiple of this."""
    run = _key_run(instruction) << len(instruction.inner_lane_bits)
    return math.lcm(run, instruction.shape[0], depth_unit(instruction))


def plain_scale(anchor: Tensor) -> float | None:
    """The factor, if the scores are just products of half floats times a positive number.

    Scaling, subtracting the peak and changing base then take one multiply-add.
    """
    assert isinstance(anchor.op, Attention)
    if anchor.op.operand_type != dtypes.f16:
        return None
    match anchor.op.score:
        case 0:
            return 1.0
        case Formula("mul", (0, 1) | (1, 0)) | Formula("div", (0, 1)) as formula:
            number = scalar_value(anchor.inputs[3])
            if number is not None and 2**-16 < number < 2**16:
                return number if formula.function == "mul" else 1 / number
    return None


def generate_attention(group: Group, target: Target, config: AttentionConfig) -> Generated:
    assert group.anchor is not None
    op, (q, k, v, *_) = group.anchor.op, group.anchor.inputs
    assert isinstance(op, Attention)
    instruction = instruction_for(target, op.operand_type)
    code = Thread(config.waves * target.wave_size, target, group.symbols)
    body = Body(code, group)
    rows, depth = config.queries // config.waves, padded_depth(instruction, q.shape[2])
    scoring = WaveProduct(instruction, config.keys, rows, _key_run(instruction))
    mixing = wave_product(instruction, config.columns, rows)
    q_tile = LdsTile(code, target, scoring, OUTER, (config.queries, depth))
    k_tile = LdsTile(code, target, scoring, INNER, (config.keys, depth), config.stages)
    v_tile = LdsTile(code, target, mixing, INNER, (config.columns, config.keys), config.stages)
    tiles, scale = config.tiles(group.space), plain_scale(group.anchor)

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
            extras = _extras(body, scoring, queries, first)
            dots = scoring.accumulate(
                code, scoring.zeros(code), k_tile.reader(stage), read_q, depth, refill
            )
            mixed, weights = mixing.results(code, sums), {}
            for query, row in scoring.results(code, dots).items():
                scores = _scores(
                    body, scoring, 0 if scale else op.score, row, extras[query], first[2]
                )
                peak, fade, weights[query] = _exponentials(
                    code, scoring, scores, scale, peaks[query]
                )
                added = reduce(lambda x, y: code.infix(x, "+", y), weights[query])
                peaks[query] = peak
                totals[query] = arithmetic.multiply_add(code, totals[query], fade, added)
                mixed[query] = [code.infix(x, "*", fade) for x in mixed[query]]
            sums = mixing.from_results(code, mixed)
            read_weights = _as_operand(code, scoring, weights)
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
        state = run_pipeline(
            body,
            supplies,
            steps,
            config.stages,
            state + mixing.zeros(code),
            attend,
            while_filling=partial(body.write, arriving),
            once_filled=partial(scoring.read_outer, code, read_q, depth)
            if config.hold_queries
            else None,
        )

        _, totals, sums = _unflatten(state, queries)
        mixing.settle(code, sums)
        results = {
            query: _normalised(code, op, row, _across_keys(code, scoring, "+", [totals[query]]))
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


def _repeated_lane_bits(instruction: Instruction) -> list[int]:
    """Lane bits that hold different scores, but must supply the same weights."""
    return [bit for bit in instruction.inner_lane_bits if instruction.outer.lane[bit] is None]


def _key_run(instruction: Instruction) -> int:
    """As many neighbouring keys as the second product wants in a lane, once lanes have shared."""
    return max(depth_run(instruction) >> len(_repeated_lane_bits(instruction)), 1)


def _extras(
    body: Body, scoring: WaveProduct, queries: list[int], first: tuple[Size, Size, Size]
) -> dict[int, list[list[Value]]]:
    """The masks and biases of a lane's scores, by query and argument. Their loads start now."""
    assert body.group.anchor is not None
    code, (g, first_row, first_key) = body.code, first
    registers = scoring.inner >> len(scoring.instruction.inner_lane_bits)
    extras: dict[int, list[list[Value]]] = {query: [] for query in queries}
    for extra in body.group.anchor.inputs[3:]:
        for query in queries:
            row, values = code.clamped(first_row + query, extra.shape[1]), []
            for register in range(0, registers, scoring.run):
                key = first_key + scoring.inner_position(register) + lanes(scoring.run)
                run = body.values(extra, (g, row, key), inside(key, extra.shape[2]))
                values += run * (scoring.run // len(run))
            code.start_loads(values)
            extras[query].append(values)
    return extras


def _scores(
    body: Body,
    scoring: WaveProduct,
    formula: Formula | int,
    dots: list[Value],
    extras: list[list[Value]],
    first_key: Size,
) -> list[Value]:
    """One query's scores. Keys past the end get minus infinity."""
    assert body.group.anchor is not None
    code, keys, scores = body.code, body.group.anchor.inputs[1].shape[1], []
    for register, arguments in enumerate(in_step(dots, *extras)):
        score = code.convert(evaluate(code, formula, arguments), dtypes.f32)
        real = code.holds(inside(first_key + scoring.inner_position(register), keys))
        nothing = code.literal(-math.inf, dtypes.f32)
        scores.append(score if real is None else code.select(real, score, nothing))
    return scores


def evaluate(code: Thread, formula: Formula | int, arguments: Sequence[Value]) -> Value:
    if isinstance(formula, int):
        return arguments[formula]
    operands = [evaluate(code, operand, arguments) for operand in formula.operands]
    return arithmetic.apply(code, formula.function, operands, formula.dtype)


def _exponentials(
    code: Thread, scoring: WaveProduct, scores: list[Value], scale: float | None, old_peak: Value
) -> tuple[Value, Value, list[Value]]:
    """A query's new peak, the factor by which its earlier weights fade, and its new weights."""
    if scale is None:
        # Subtracting first keeps huge mask values from overflowing.
        peak = _across_keys(code, scoring, _GREATER, [old_peak, *scores])
        powers = [code.infix(code.infix(x, "-", peak), "*", _LOG2_E) for x in (old_peak, *scores)]
    else:
        factor = code.literal(scale * _LOG2_E, dtypes.f32)
        highest = code.infix(_across_keys(code, scoring, _GREATER, scores), "*", factor)
        peak = code.call(_GREATER, old_peak, highest)
        scaled = (arithmetic.multiply_add(code, x, factor, code.prefix("-", peak)) for x in scores)
        powers = [code.infix(old_peak, "-", peak), *scaled]
    fade, *weights = (code.call("math::exp2_approx", x) for x in powers)
    return peak, fade, weights


def _across_keys(code: Thread, scoring: WaveProduct, operation: str, values: list[Value]) -> Value:
    """Combine a lane's values, then those of all lanes that hold the same query."""

    def combine(x: Value, y: Value) -> Value:
        return code.infix(x, "+", y) if operation == "+" else code.call(operation, x, y)

    result = reduce(combine, values)
    for bit in scoring.instruction.inner_lane_bits:
        result = combine(result, code.shuffle(result, 1 << bit))
    return result


def _as_operand(code: Thread, scoring: WaveProduct, weights: Rows) -> Reader:
    """The weights as the outer operand of the second product."""
    instruction = scoring.instruction
    dtype, chunk = instruction.operand_type, chunk_size(instruction)
    rows: Rows = {}
    for query, row in weights.items():
        rows[query] = []
        for first in range(0, len(row), scoring.run):
            run = code.pack([code.convert(x, dtype) for x in row[first : first + scoring.run]])
            words = code.unpack(code.bitcast(run, dtypes.u32))
            for bit in _repeated_lane_bits(instruction):
                upper = code.infix(code.lower(code.lane // (1 << bit) % 2), "!=", 0)
                pairs = [(word, code.shuffle(word, 1 << bit)) for word in words]
                words = [code.select(upper, theirs, mine) for mine, theirs in pairs]
                words += [code.select(upper, mine, theirs) for mine, theirs in pairs]
            rows[query] += code.unpack(code.bitcast(code.pack(words), dtype))
    unit = depth_unit(instruction)
    return lambda queries, key: [rows[query][key // unit * chunk :][:chunk] for query in queries]


def _normalised(code: Thread, op: Attention, row: list[Value], total: Value) -> list[Value]:
    inverse = code.call("math::divide", code.literal(1, dtypes.f32), total)
    values = [code.infix(x, "*", inverse) for x in row]
    if op.zero_nan_rows:
        sound, zero = code.infix(total, ">", 0), code.literal(0, dtypes.f32)
        return [code.select(sound, x, zero) for x in values]
    return values
