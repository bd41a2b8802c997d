"""The graphs that choose a token from logits, as transformers does. docs/format.md describes them.

Each row is one sequence, with its own settings. Nothing is sorted: top-k and top-p search for the
lowest score that they keep, four bits at a time.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from gfxpack._bundle.manifest import SAMPLER_ENTRIES, SAMPLER_SETTINGS
from gfxpack._ir import index as ix
from gfxpack._ir import ops
from gfxpack._ir.dtypes import DType, Number, f32, i32, u32, u64
from gfxpack._ir.graph import Graph
from gfxpack._ir.tensor import Tensor, apply, as_tensor, placeholder

_PART = 2048  # Tokens for one block. A second launch combines the blocks' results.
_PIVOT_BITS = 4
_ZERO_KEY, _INFINITY_BITS, _GREATEST_KEY = 1 << 31, 0x7F800000, (1 << 32) - 1


def sampler_graphs(
    vocabulary: int, sequences: int, logit_type: DType, id_type: DType
) -> dict[str, Graph]:
    """By the name of each one's entry point."""
    rows = ix.symbol("batch", 1, sequences) if sequences > 1 else 1
    logits = placeholder("logits", (rows, vocabulary), logit_type)
    scores = placeholder("scores", (rows, vocabulary), f32)
    words = len(SAMPLER_SETTINGS) + -(-vocabulary // 32)
    settings = placeholder("settings", (rows, words), u32)

    def stage(function: Callable[[Tensor, Tensor], Tensor]) -> Graph:
        return Graph({"scores": scores, "settings": settings}, {"kept": function(scores, settings)})

    graphs = (
        Graph({"logits": logits}, {"ids": _best(logits.cast(f32), id_type)}),
        Graph({"logits": logits, "settings": settings}, {"scores": _penalise(logits, settings)}),
        stage(_top_k),
        stage(_top_p),
        Graph(
            {"scores": scores, "settings": settings},
            {"ids": _best(_with_noise(scores, settings), id_type)},
        ),
    )
    return dict(zip(SAMPLER_ENTRIES, graphs, strict=True))


def _setting(settings: Tensor, name: str, dtype: DType = f32) -> Tensor:
    word = ops.narrow(settings, 1, SAMPLER_SETTINGS.index(name), 1)
    return word if dtype == u32 else ops.bitcast(word, dtype)


def _ids(x: Tensor) -> Tensor:
    return ops.iota(x.shape, lambda at: at[-1]).cast(u32)


def _key(x: Tensor) -> Tensor:
    """A uint32 that rises with the float. Both zeros have the same, and NaN has the greatest."""
    bits = ops.bitcast(x, u32)
    size = bits & (_ZERO_KEY - 1)
    key = ops.where(bits >= _ZERO_KEY, _ZERO_KEY - size, _ZERO_KEY + size)
    return ops.where(size > _INFINITY_BITS, _GREATEST_KEY, key)


def _pair(high: Tensor, low: Tensor) -> Tensor:
    return apply("shl", high.cast(u64), 32) | low.cast(u64)


def _halves(pair: Tensor) -> tuple[Tensor, Tensor]:
    return apply("shr", pair, 32).cast(u32), pair.cast(u32)


def _reversed(x: Tensor) -> Tensor:
    return ops.narrow(x, 1, x.shape[1] - 1, x.shape[1], step=-1)


def _in_parts(x: Tensor, fill: Number) -> Tensor:
    rows, length = x.shape
    part = min(_PART, ix.high(length))
    shape = (rows, ix.ceil_div(length, part), part)
    return ops.reindex(x, shape, lambda at: (at[0], at[1] * part + at[2]), fill)


def _best(scores: Tensor, id_type: DType) -> Tensor:
    """The first id with the greatest score, or -1 if that score is NaN or infinite."""
    parts = _in_parts(scores, -math.inf)
    ids = ops.iota(parts.shape, lambda at: at[1] * parts.shape[2] + at[2]).cast(u32)
    key, rank = _halves(_pair(_key(parts), _GREATEST_KEY - ids).max(-1).max(-1, keepdims=True))
    is_finite = (key > _ZERO_KEY - _INFINITY_BITS) & (key < _ZERO_KEY + _INFINITY_BITS)
    return ops.where(is_finite, (_GREATEST_KEY - rank).cast(id_type), -1)


def _penalise(logits: Tensor, settings: Tensor) -> Tensor:
    x, penalty = logits.cast(f32), _setting(settings, "repetition_penalty")
    words = ops.reindex(settings, x.shape, lambda at: (at[0], len(SAMPLER_SETTINGS) + at[1] // 32))
    is_seen = (apply("shr", words, _ids(x) & 31) & 1) > 0
    return ops.where(is_seen, ops.where(x < 0, x * penalty, x / penalty), x)


def _threshold(
    scores: Tensor, weights: Tensor | None, wanted: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor]:
    """The highest cut-off key that keeps enough weight, and the weight that it keeps in excess.

    `wanted` gives what is enough from the total weight. Without weights, each token counts as 1.
    """
    rows, count = scores.shape[0], 1 << _PIVOT_BITS

    def beside_pivots(x: Tensor, fill: Number) -> Tensor:
        parts = _in_parts(x, fill)
        return parts.reshape((rows, 1, *parts.shape[1:]))

    keys = _key(beside_pivots(scores, -math.inf))
    digits = ops.iota((rows, count), lambda at: at[1]).cast(u32)
    # The lowest pivot and their spacing are data, so that the rounds share their kernels.
    search, goal = as_tensor(1 << 32 - _PIVOT_BITS, u64), None
    for _ in range(32 // _PIVOT_BITS):
        low, spacing = _halves(search)
        pivots = low + digits * spacing
        is_above = keys >= pivots.reshape((rows, count, 1, 1))
        terms = ops.where(is_above, beside_pivots(weights, 0), 0) if weights else is_above.cast(f32)
        totals = terms.sum(-1).sum(-1)
        goal = goal or wanted(totals.max(-1, keepdims=True))
        is_enough = (totals >= goal) | (digits < 1)
        narrower = _pair(pivots, apply("shr", spacing, _PIVOT_BITS))
        search = ops.where(is_enough, narrower, 0).max(-1, keepdims=True)
    assert goal is not None
    return _halves(search)[0], ops.where(is_enough, totals - goal, math.inf).reduce("min", -1, True)


def _top_k(scores: Tensor, settings: Tensor) -> Tensor:
    """Whatever ties with the kth score stays too."""
    least, _ = _threshold(scores, None, lambda _: _setting(settings, "top_k"))
    return ops.where(_key(scores) < least, -math.inf, scores)


def _top_p(scores: Tensor, settings: Tensor) -> Tensor:
    """The fewest likeliest tokens that reach `top_p`. Of equal ones, the lowest ids stay."""
    top_p = _setting(settings, "top_p")
    row_max = _in_parts(scores, -math.inf).max(-1).max(-1, True)
    weights = apply("exp", (scores - row_max) / _setting(settings, "temperature"))
    # The likeliest token weighs 1, and always stays.
    least, spare = _threshold(scores, weights, lambda total: apply("max", total * top_p, 0.5))
    is_tied = apply("eq", _key(scores), least)
    later_ties = _reversed(ops.scan(_reversed(is_tied.cast(i32))))
    is_spare = is_tied & (later_ties.cast(f32) * weights <= spare)
    return ops.where(((_key(scores) < least) | is_spare) & (top_p < 1), -math.inf, scores)


def _with_noise(scores: Tensor, settings: Tensor) -> Tensor:
    """The greatest score after adding Gumbel noise is a fair draw from their softmax."""
    bits = _ids(scores)
    for name in ("draw_low", "draw_high"):
        bits = ops.mix_bits(bits + _setting(settings, name, u32))
    uniform = apply("min", (bits.cast(f32) + 0.5) * 2.0**-32, 1 - 2.0**-24)
    # Unlikely tokens win with tiny values, which 1 - uniform would round away.
    series = uniform + uniform * uniform * 0.5
    exponential = ops.where(uniform < 2.0**-8, series, -apply("log", 1 - uniform))
    return scores - _setting(settings, "temperature") * apply("log", exponential)
