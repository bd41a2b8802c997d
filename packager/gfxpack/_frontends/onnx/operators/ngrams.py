"""TfIdfVectorizer, on integers."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from gfxpack._frontends.onnx.operators.formulas import equal, full, minimum
from gfxpack._frontends.onnx.operators.indexing import gather
from gfxpack._frontends.onnx.registry import UnsupportedError, check_choice, operator
from gfxpack._ir import dtypes, ops
from gfxpack._ir import index as ix
from gfxpack._ir.tensor import Tensor, constant


@operator("TfIdfVectorizer", limits="On integers. Every n-gram is compared with the whole pool.")
def tf_idf_vectorizer(
    x: Tensor,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Tensor:
    check_choice("mode", mode, ("TF", "IDF", "TFIDF"))
    if pool_strings:
        raise UnsupportedError("on strings")
    counts = []
    for length, pool in enumerate(np.split(np.array(pool_int64s), ngram_counts[1:]), start=1):
        grams = constant(pool.reshape(-1, length), x.dtype)
        total = full((*x.shape[:-1], grams.shape[0]), 0, dtypes.f32)
        skips = range(1 if length == 1 else min(max_skip_count + 1, ix.high(x.shape[-1])))
        for skip in skips if min_gram_length <= length <= max_gram_length else ():
            total += _occurrences(x, grams, skip + 1)
        counts.append(total)
    found = ops.concat(counts, -1)
    found = minimum(found, 1) if mode == "IDF" else found
    found = found * constant(weights, dtypes.f32) if weights and mode != "TF" else found
    return _by_index(found, ngram_indexes)


def _by_index(found: Tensor, indexes: Sequence[int]) -> Tensor:
    """Each column of the result is the sum of those of `found` that have its index."""
    members: list[list[int]] = [[] for _ in range(max(indexes) + 1)]
    for column, index in enumerate(indexes):
        members[index].append(column)
    with_zeros = ops.pad(found, [*[(0, 0)] * (found.rank - 1), (0, 1)])
    sources = list(zip_longest(*members, fillvalue=len(indexes)))
    return gather(with_zeros, constant(sources, dtypes.i64), axis=-1).sum(-2)


def _occurrences(x: Tensor, grams: Tensor, stride: int) -> Tensor:
    length = grams.shape[1]
    starts = ix.maximum(x.shape[-1] - (length - 1) * stride, 0)
    shape = (*x.shape[:-1], starts, 1, length)
    taps = ops.reindex(x, shape, lambda at: (*at[:-3], at[-3] + at[-1] * stride))
    return equal(taps, grams).cast(dtypes.f32).reduce("min", -1).sum(-2)
