"""The softmax of attention, on scores that stay in the registers of a product's results."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from gfxpack._codegen.body import Body, arithmetic
from gfxpack._codegen.elements import element_index, for_all_elements
from gfxpack._codegen.ir import Value
from gfxpack._codegen.thread import Thread
from gfxpack._codegen.tile.instruction import OUTER, MmaInstruction, count
from gfxpack._codegen.tile.mma import Reader, WaveMma
from gfxpack._codegen.units import WORD_BYTES
from gfxpack._ir import dtypes
from gfxpack._ir.index import Size
from gfxpack._ir.indexmap import inside
from gfxpack._ir.patterns import scalar_value
from gfxpack._ir.primitives import Attention, Formula
from gfxpack._ir.tensor import Tensor
from gfxpack._targets import Target

Rows = dict[int, list[Value]]
"""A lane's values by query, as `WaveMma.results` gives them."""

FIRST_ROW_MAX = float(np.finfo(np.float32).min)
"""With a finite start, a fully masked row never computes infinity minus infinity."""

LOG2_E = math.log2(math.e)
_GREATER = "__builtin_fmaxf"
# Where subnormal fp16 weights would be flushed, the row max is understated by this power of two.
# That lifts every weight and their sum alike, and the smallest that fp16 holds becomes normal.
_LIFT = 10
# A lazy row max may fall behind by this power of two. Even with the lift, weights then fit fp16.
_SLACK = 5


def least_lazy_steps(target: Target) -> float:
    """From how many steps on it pays to rescale the results only when a row max has risen far.

    In waves of 64 the rescaling hides behind the products, which a branch would prevent.
    """
    return 5 if target.wave_size == 32 else math.inf


def plain_scale(anchor: Tensor) -> float | None:
    """The factor, if the scores are just products of half floats times a positive number.

    Scaling, subtracting the row max and changing base then take one multiply-add.
    """
    assert isinstance(anchor.op, Attention)
    if anchor.op.operand_type != dtypes.f16:
        return None

    def factor(formula: Formula | int) -> float:
        match formula:
            case 0:
                return 1.0
            case Formula("cast", (x,), dtype) if dtypes.is_float(dtype):
                return factor(x)
            case Formula("mul", (x, int(n))) if n:
                return factor(x) * number(n)
            case Formula("mul", (int(n), x)) if n:
                return factor(x) * number(n)
            case Formula("div", (x, int(n))) if n:
                return factor(x) / number(n)
        return math.nan

    def number(argument: int) -> float:
        return scalar_value(anchor.inputs[2 + argument]) or math.nan

    scale = factor(anchor.op.score)
    return scale if 2**-16 < scale < 2**16 else None


def _repeated_lane_bits(instruction: MmaInstruction) -> list[int]:
    """Lane bits across which scores differ, while the second product wants the same weights."""
    return [bit for bit in instruction.inner_lane_bits if instruction.outer.lane[bit] is None]


def key_run(instruction: MmaInstruction) -> int:
    """How many neighbouring keys a lane must score, so that its weights suit the second product."""
    return max(instruction.k_run >> len(_repeated_lane_bits(instruction)), 1)


def load_masks(
    body: Body, anchor: Tensor, qk: WaveMma, queries: Sequence[int], first: tuple[Size, Size, Size]
) -> dict[int, list[list[Value]]]:
    """The masks and biases of a lane's scores, by query and argument. Their loads start now."""
    code, (g, first_row, first_key) = body.code, first
    registers = qk.inner >> len(qk.instruction.inner_lane_bits)
    masks: dict[int, list[list[Value]]] = {query: [] for query in queries}
    # When decoding, most lanes have no query at all.
    has_rows = inside(first_row, anchor.shape[1])
    for mask in anchor.inputs[3:]:
        for query in queries:
            row, values = code.clamped(first_row + query, mask.shape[1]), []
            for register in range(0, registers, qk.run):
                key = first_key + qk.inner_position(register) + element_index(qk.run)
                run = body.values(mask, (g, row, key), inside(key, mask.shape[2]) + has_rows)
                values += for_all_elements(run, qk.run)
            code.start_loads(values)
            masks[query].append(values)
    return masks


def evaluate(code: Thread, formula: Formula | int, arguments: Sequence[Value]) -> Value:
    if isinstance(formula, int):
        return arguments[formula]
    operands = [evaluate(code, operand, arguments) for operand in formula.operands]
    return arithmetic.apply(code, formula.function, operands, formula.dtype)


def exponentials(
    code: Thread, qk: WaveMma, scores: list[Value], scale: float | None, old_max: Value, lazy: bool
) -> tuple[Value, Value, list[Value]]:
    """A query's new row max, the factor that rescales its earlier weights, and its new weights.

    With a `scale`, the row max is an exponent of two, not of e. If `lazy`, it ignores a small rise.
    """
    unit = 1 / LOG2_E if scale is None else 1
    factor = code.literal((scale or 1) * LOG2_E, dtypes.f32)
    highest = across_keys(code, qk, _GREATER, scores)
    if scale is not None:
        highest = code.infix(highest, "*", factor)
    flushes = "flushes_subnormal_factors" in code.target.features
    if flushes and qk.instruction.operand_type == dtypes.f16:
        highest = code.infix(highest, "-", _LIFT * unit)
    if lazy:
        has_risen = code.infix(code.infix(highest, "-", old_max), ">", _SLACK * unit)
        row_max = code.select(has_risen, highest, old_max)
    else:
        row_max = code.call(_GREATER, old_max, highest)
    if scale is None:
        # Subtracting first keeps huge mask values from overflowing.
        powers = [code.infix(code.infix(x, "-", row_max), "*", factor) for x in (old_max, *scores)]
    else:
        scaled = (
            arithmetic.multiply_add(code, x, factor, code.prefix("-", row_max)) for x in scores
        )
        powers = [code.infix(old_max, "-", row_max), *scaled]
    rescale, *weights = (code.call("math::exp2_approx", x) for x in powers)
    return row_max, rescale, weights


def total(code: Thread, values: Sequence[Value]) -> Value:
    return reduce(lambda x, y: code.infix(x, "+", y), values)


def across_keys(code: Thread, qk: WaveMma, operation: str, values: list[Value]) -> Value:
    """Combine a lane's values, then those of all lanes that hold the same query."""

    def combine(x: Value, y: Value) -> Value:
        return code.infix(x, "+", y) if operation == "+" else code.call(operation, x, y)

    result = reduce(combine, values)
    for bit in qk.instruction.inner_lane_bits:
        result = combine(result, code.shuffle(result, 1 << bit))
    return result


def softmax_sharers(instruction: MmaInstruction, rows: int, waves: int) -> int:
    """Of the `waves` that share a head and `rows` queries, how many divide the softmax.

    A lane's queries must divide evenly, and their weights must fit where their scores were.
    """
    is_packed = instruction.operand_type.itemsize < WORD_BYTES
    queries = rows // count(instruction.accumulator.lane, OUTER)
    can_deal = is_packed and not _repeated_lane_bits(instruction) and queries % waves == 0
    return waves if can_deal else 1


def as_words(code: Thread, qk: WaveMma, weights: Sequence[Value]) -> list[Value]:
    """One query's weights, packed for the second product. Lanes that must agree swap theirs."""
    all_words, dtype = [], qk.instruction.operand_type
    for first in range(0, len(weights), qk.run):
        run = code.pack([code.convert(x, dtype) for x in weights[first : first + qk.run]])
        words = code.unpack(code.bitcast(run, dtypes.u32))
        for bit in _repeated_lane_bits(qk.instruction):
            upper = code.infix(code.lower(code.lane // (1 << bit) % 2), "!=", 0)
            pairs = [(word, code.shuffle(word, 1 << bit)) for word in words]
            words = [code.select(upper, theirs, mine) for mine, theirs in pairs]
            words += [code.select(upper, mine, theirs) for mine, theirs in pairs]
        all_words += words
    return all_words


def as_operand(code: Thread, instruction: MmaInstruction, words: Rows) -> Reader:
    """Reads those words as the second product's outer operand."""
    length = instruction.chunk * instruction.operand_type.itemsize // WORD_BYTES

    def read(queries: tuple[int, ...], key: int) -> list[list[Value]]:
        chunks = (words[x][key // instruction.slice_k * length :][:length] for x in queries)
        return [code.unpack(code.bitcast(code.pack(x), instruction.operand_type)) for x in chunks]

    return read


def normaliser(code: Thread, anchor: Tensor, row_sum: Value) -> Callable[[Value], Value]:
    """Divides a query's results by its total weight. With no keys at all, they are zero."""
    assert isinstance(anchor.op, Attention)
    inverse = code.call("math::divide", code.literal(1, dtypes.f32), row_sum)
    code.place(inverse)
    has_keys = code.holds((anchor.inputs[1].shape[1] - 1,))
    sound = code.infix(row_sum, ">", 0) if anchor.op.zero_nan_rows else has_keys

    def normalised(x: Value) -> Value:
        x = code.infix(x, "*", inverse)
        return x if sound is None else code.select(sound, x, code.literal(0, dtypes.f32))

    return normalised
