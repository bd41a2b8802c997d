"""The pieces that transformers are made of. Activations are `[rows, width]`, in fp32."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter

from gfxpack._frontends.checkpoints.cache import Cached
from gfxpack._frontends.checkpoints.weights import Weights
from gfxpack._frontends.onnx.operators.activations import gelu as gelu
from gfxpack._frontends.onnx.operators.activations import relu, swish
from gfxpack._ir import dtypes, ops
from gfxpack._ir.folding import fold
from gfxpack._ir.graph import ancestors, attribute
from gfxpack._ir.key_range import formula_of
from gfxpack._ir.primitives import Attention, Map
from gfxpack._ir.tensor import Tensor, apply, placeholder

Function = Callable[[Tensor], Tensor]

MOST_LAYERS = 1024
MOST_HEAD_SIZE = 512  # Past this, the tiles of some GPUs cannot hold a row.


ACTIVATIONS: dict[str, Function] = {
    "silu": swish,
    "swish": swish,
    "gelu": gelu,
    "gelu_new": partial(gelu, approximate="tanh"),
    "gelu_pytorch_tanh": partial(gelu, approximate="tanh"),
    "relu": relu,
}


def named(name: str, x: Tensor) -> Tensor:
    """Gives the nodes behind `x` that have no name yet this one, for errors and `--keep-fp32`."""
    attribute([x], (name,))
    return x


def tables(embedding: Weights, head: Weights, is_tied: bool, *shape: int) -> tuple[Tensor, Tensor]:
    """The embedding's matrix and the head's. A file may hold a tied one under either name."""
    if is_tied:
        head = head if "weight" in head else embedding
        embedding = embedding if "weight" in embedding else head
    return embedding.get("weight", *shape), head.get("weight", *shape)


def look_up(table: Tensor, ids: Tensor) -> Tensor:
    """The rows of an embedding. A negative id fails the run, like one that is too large."""
    rows = ops.where(ids < 0, table.shape[0], ids).reshape((ids.size, 1))
    return ops.gather(table, [rows, ops.iota(table.shape[1:], itemgetter(0))])


def linear(x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    """`weights` are `[outputs, inputs]`."""
    product = ops.contract(x.reshape((1, *x.shape)), weights.reshape((1, *weights.shape)))
    return (product + bias if bias else product).reshape(product.shape[1:])


def inverse_rms(x: Tensor, epsilon: float) -> Tensor:
    return apply("rsqrt", (x * x).sum(-1, keepdims=True) / x.shape[-1] + epsilon)


def interleaved(parts: Sequence[Tensor], distance: int) -> Tensor:
    """The rows of some weights or biases, each followed by the one that was `distance` after it.

    One thread then computes both, and can gate one by the other or turn them as a pair.
    """
    return fold(ops.interleave(ops.concat(parts, 0), 0, distance))


def halves(x: Tensor) -> tuple[Tensor, Tensor]:
    """The even and the odd columns."""
    count = x.shape[-1] // 2
    return ops.narrow(x, -1, 0, count, 2), ops.narrow(x, -1, 1, count, 2)


def attend(queries: Tensor, keys: Tensor, values: Tensor, score: Function) -> Tensor:
    """On `[batch, heads, positions, size]`, where several heads of queries may share their keys.

    `score` is an elementwise function of the products, which are `[batch * heads, queries, keys]`.
    The result is `[batch * queries, heads * size]`.
    """
    batch, heads, count, _ = queries.shape

    def by_group(x: Tensor) -> Tensor:
        sharing = heads // x.shape[1]
        shape = batch * heads, *x.shape[2:]
        return ops.reindex(x, shape, lambda at: (at[0] // heads, at[0] % heads // sharing, *at[1:]))

    q, k, v = by_group(queries), by_group(keys), by_group(values).transpose((0, 2, 1))
    products = placeholder("products", (*q.shape[:2], k.shape[1]), dtypes.f32)
    scores, scored, arguments = score(products), {products}, [products]
    for node in ancestors([scores]):
        if isinstance(node.op, Map) and not scored.isdisjoint(node.inputs):
            scored.add(node)
    op = Attention(dtypes.f32, formula_of(scores, scored, arguments), zero_nan_rows=False)
    result = Tensor(op, [q, k, v, *arguments[1:]], (*q.shape[:2], v.shape[1]), dtypes.f32)
    result = result.reshape((batch, heads, count, v.shape[1])).transpose((0, 2, 1, 3))
    return result.reshape((batch * count, heads * v.shape[1]))


def attend_causally(
    queries: Tensor,
    cached: Cached,
    score: Function,
    window: int | None = None,
    sinks: Tensor | None = None,
) -> Tensor:
    """`queries` are `[rows, heads, size]`. Each sees the `window` of keys that ends with its own.

    A head's sink is one more score in its softmax. It stands before the keys, with a value of zero.
    """
    batch, (rows, heads, size), extra = cached.keys.shape[0], queries.shape, int(bool(sinks))
    keys, values = (
        ops.pad(x, [(0, 0), (0, 0), (extra, 0), (0, 0)]) for x in (cached.keys, cached.values)
    )

    def masked(products: Tensor) -> Tensor:
        shape = products.shape
        before = ops.reindex(cached.before, shape, lambda at: [at[0] // heads])
        lags = before + ops.iota(shape, lambda at: at[1] - at[2] + extra).cast(before.dtype)
        scores = score(products)
        if window:
            scores = ops.where(lags < window, scores, -math.inf)
        if sinks:
            own = ops.reindex(sinks, shape, lambda at: [at[0] % heads])
            scores = ops.where(ops.iota(shape, itemgetter(2)) < 1, own, scores)
        return ops.where(lags >= 0, scores, -math.inf)

    by_head = queries.reshape((batch, rows // batch, heads, size)).transpose((0, 2, 1, 3))
    return attend(by_head, keys, values, masked)
