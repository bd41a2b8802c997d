"""The attention of language models that decode: grouped queries, and rotary embeddings."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from gfxpack._errors import Error
from gfxpack._frontends.onnx.operators.activations import softmax
from gfxpack._frontends.onnx.operators.attention import (
    after,
    capped,
    lags,
    masked,
    merge_heads,
    rotate,
    scaled_scores,
    split_heads,
    weigh,
)
from gfxpack._frontends.onnx.operators.formulas import (
    along,
    arange,
    coordinates,
    equal,
    full,
    maximum,
    minimum,
    pick,
    pieces,
    plus,
    remainder,
    widen,
    with_axis,
)
from gfxpack._frontends.onnx.operators.indexing import gather
from gfxpack._frontends.onnx.operators.normalization import rms_normalization
from gfxpack._frontends.onnx.operators.quantization import saturated
from gfxpack._frontends.onnx.operators.scatter import overwrite, require_room
from gfxpack._frontends.onnx.registry import (
    MICROSOFT,
    KeptCache,
    NodeCall,
    UnsupportedError,
    Value,
    check_choice,
    operator,
)
from gfxpack._frontends.onnx.sizes.run_time import RunTime
from gfxpack._ir import dtypes, ops
from gfxpack._ir import index as ix
from gfxpack._ir.index import Size
from gfxpack._ir.tensor import Tensor, as_tensor


@dataclass(frozen=True)
class _Cache:
    """Where the new tokens go."""

    starts: Size | Tensor
    """After the whole past, or else at a place for each sequence of the batch."""
    has_room: bool
    """Whether the past is a buffer that is long enough already."""
    evicted: tuple[Tensor, Tensor] | None = None
    """How many tokens a sliding cache has dropped, before the run and after it."""

    def places(self, count: Size) -> Tensor:
        starts = self.starts
        if isinstance(starts, Tensor):
            return plus(starts, self.evicted and self.evicted[0]).reshape((-1, 1)) + arange(count)
        return ops.iota((1, count), lambda at: starts + at[1])

    def write(self, past: Tensor | None, new: Tensor) -> Tensor:
        if past is None or not isinstance(self.starts, Tensor):
            return after(past, new)
        room = past if self.has_room else after(past, full(new.shape, 0, new.dtype))
        return overwrite(room, new, self.starts, 2)

    def kept(self, written: Tensor, past: Tensor | None) -> Tensor:
        """A sliding cache keeps its size, and moves its rows down over those that it drops."""
        if self.evicted is None or past is None:
            return written
        index = coordinates(past.shape)
        index[2] = minimum(index[2] + self.evicted[1] - self.evicted[0], written.shape[2] - 1)
        return ops.gather(written, index)


def _locate(
    run_time: RunTime, q: Tensor, past_key: Tensor | None, last_positions: Tensor, total: Tensor
) -> _Cache:
    """Each sequence of the batch has a past of its own length; a padded prompt has none."""
    batch, _, count, _ = q.shape
    past = past_key.shape[2] if past_key else 0
    if past == 0:
        return _Cache(0, has_room=False)
    ends = last_positions.cast(dtypes.i64).reshape([-1]) + 1
    starts = along(maximum(ends - count, 0), 0, 4)
    (length,) = run_time.elements(total)
    if not isinstance(length, Tensor) and ix.at_most(length, past):
        require_room(run_time, starts, count, past)
        return _Cache(starts, has_room=True)
    holds = equal(total.cast(dtypes.i64).reshape(()), past + count)
    if batch == 1:  # One sequence fills its whole cache, so this is a concatenation in place.
        holds &= equal(ends, past + count) | equal(as_tensor(past, dtypes.i64), 0)
    else:
        holds &= ends <= past + count
    run_time.require(holds, "its lengths are not those of its past and its new tokens")
    return _Cache(past if batch == 1 else starts, has_room=False)


def _locate_in_window(
    run_time: RunTime, q: Tensor, past_key: Tensor, last_positions: Tensor, window: int
) -> _Cache:
    """A full cache drops as many rows at once as leaves it the window."""
    count, capacity = q.shape[2], past_key.shape[2]
    fault = f"its sliding cache must have room for the window of {window}"
    run_time.require_zero(ix.maximum(window - capacity, 0), fault)
    stride = ix.maximum(capacity - window + 1, 1)
    ends = along(last_positions.cast(dtypes.i64).reshape([-1]) + 1, 0, 4)
    starts = maximum(ends - count, 0)
    before, after_ = (maximum(x - window, 0) / stride * stride for x in (starts, ends))
    return _Cache(starts - before, has_room=False, evicted=(before, after_))


@operator(
    "GroupQueryAttention",
    domain=MICROSOFT,
    limits="The cache grows by the new tokens, unless the total length is known to fit in it. "
    "A quantised cache is of int8. No `query_seqlens` or `qk_output`.",
)
def group_query_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | KeptCache | None,
    past_value: Tensor | None,
    last_positions: Tensor,
    total_length: Tensor,
    cosines: Tensor | None = None,
    sines: Tensor | None = None,
    positions: Tensor | None = None,
    attention_bias: Tensor | None = None,
    sinks: Tensor | None = None,
    key_scale: Tensor | None = None,
    value_scale: Tensor | None = None,
    query_gain: Tensor | None = None,
    key_gain: Tensor | None = None,
    query_lengths: Tensor | None = None,
    *,
    kv_num_heads: int,
    num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    k_norm_epsilon: float = 0.0,
    k_quant_type: str = "NONE",
    kv_cache_bit_width: int = 8,
    local_window_size: int = -1,
    q_norm_epsilon: float = 0.0,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
    call: NodeCall,
) -> tuple[Value, ...]:
    check_choice("qk_output", qk_output, [0])
    if query_lengths:
        raise UnsupportedError("with query_seqlens")
    if key is None or value is None:
        counts = [num_heads, kv_num_heads, kv_num_heads]
        q, k, v = pieces(split_heads(query, sum(counts)), 1, counts)
    else:
        q = split_heads(query, num_heads)
        k, v = split_heads(key, kv_num_heads), split_heads(value, kv_num_heads)
    if query_gain:
        q = rms_normalization(q, query_gain, epsilon=q_norm_epsilon or qk_norm_epsilon)[0]
    if key_gain:
        k = rms_normalization(k, key_gain, epsilon=k_norm_epsilon or qk_norm_epsilon)[0]
    if k_quant_type != "NONE" or v_quant_type != "NONE":
        check_choice("kv_cache_bit_width", kv_cache_bit_width, [8])
        is_int8 = isinstance(past_key, Tensor) and past_key.dtype == dtypes.i8
        if not (key_scale and value_scale and is_int8):
            raise UnsupportedError("with a quantised cache that is not of int8 with scales")
    window = local_window_size if local_window_size >= 0 else None

    def turned(x: Tensor, own: Tensor) -> Tensor:
        if not do_rotary:
            return x
        if not (cosines and sines):
            raise Error("do_rotary needs its cosines and sines")
        places = positions or own
        return rotate(x, gather(cosines, places), gather(sines, places), rotary_interleaved)

    def attend(q: Tensor, k: Tensor, v: Tensor, starts: Size | Tensor) -> Tensor:
        """A sink is one more score, which stands before the keys and has a value of zero."""
        own = sinks or (full([num_heads], 0, q.dtype) if smooth_softmax == 1 else None)
        extra = int(bool(own))
        k, v = (ops.pad(x, [(0, 0), (0, 0), (extra, 0), (0, 0)]) for x in (k, v))
        scores = capped(scaled_scores(q, k, scale or None), softcap)
        if attention_bias:
            scores += ops.pad(attention_bias, [(0, 0), (0, 0), (0, 0), (extra, 0)])
        behind, count = lags(scores, starts + extra), q.shape[2]
        scores = masked(scores, [] if window is None else [behind < window])
        if own:
            scores = ops.where(arange(k.shape[2]) < 1, along(own.cast(q.dtype), 1, 4), scores)
        is_seen = behind >= 0 if causal else behind + count > along(arange(count), 2, 4)
        return merge_heads(weigh(softmax(masked(scores, [is_seen])), v))

    if (sliding_window_cache or isinstance(past_key, KeptCache)) and window and attention_bias:
        raise UnsupportedError("with both a sliding cache and a bias")
    if isinstance(past_key, KeptCache):
        q, k = (turned(x, past_key.positions) for x in (q, k))
        k, v, before = past_key.extend(k, v, window)
        return attend(q, k, v, along(before.cast(dtypes.i64), 0, 4)), None, None
    if not sliding_window_cache:
        cache = _locate(call.run_time, q, past_key, last_positions, total_length)
    elif past_key and window:
        cache = _locate_in_window(call.run_time, q, past_key, last_positions, window)
    else:
        raise Error("its sliding cache needs a past and a local_window_size")
    places = cache.places(q.shape[2])
    keys, k = _stored(cache, past_key, turned(k, places), key_scale)
    values, v = _stored(cache, past_value, v, value_scale)
    result = attend(turned(q, places), k, v, cache.starts)
    return result, cache.kept(keys, past_key), cache.kept(values, past_value)


def _stored(
    cache: _Cache, past: Tensor | None, new: Tensor, scale: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The cache with the new rows, and the real numbers that it stands for."""
    if scale is None:
        return (written := cache.write(past, new)), written
    steps = scale.reshape((1, new.shape[1], 1, -1) if scale.size != 1 else ())
    written = cache.write(past, saturated(widen(new) / steps, None, dtypes.i8))
    return written, (written.cast(dtypes.f32) * steps).cast(new.dtype)


@operator("RotaryEmbedding", domain=MICROSOFT, limits="Without packed batches or a `scale`.")
def rotary_embedding(
    x: Tensor,
    positions: Tensor,
    cosines: Tensor,
    sines: Tensor,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    check_choice("is_packed_batching", is_packed_batching, [0])
    check_choice("scale", scale, [1])
    heads = split_heads(x, num_heads or x.shape[-1] // (2 * cosines.shape[1]))
    if positions.rank < 2:  # Only the first position is given.
        positions = positions.reshape((1, 1)) + arange(heads.shape[2])
    pairs = ix.minimum(cosines.shape[1], rotary_embedding_dim // 2 or cosines.shape[1])
    cosines, sines = (gather(ops.narrow(x, 1, 0, pairs), positions) for x in (cosines, sines))
    result = rotate(heads, cosines, sines, interleaved)
    return merge_heads(result) if x.rank == 3 else result


@operator("MRotaryEmbedding", domain=MICROSOFT, limits="Without packed batches.")
def multimodal_rotary_embedding(
    x: Tensor,
    positions: Tensor,
    cosines: Tensor,
    sines: Tensor,
    *,
    mrope_section: Sequence[int],
    interleaved: int = 0,
    is_packed_batching: int = 0,
    mrope_layout: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    """Each pair turns by one of a token's three positions: its time, its row or its column."""
    check_choice("is_packed_batching", is_packed_batching, [0])
    check_choice("mrope_layout", mrope_layout, (0, 1))
    heads = split_heads(x, num_heads or x.shape[-1] // (2 * cosines.shape[1]))
    pairs, (times, rows, columns) = sum(mrope_section), mrope_section
    if 2 * pairs != (turned := rotary_embedding_dim or heads.shape[3]):
        raise Error(f"its mrope_section has {pairs} pairs for {turned} elements of each head")
    pair = arange(pairs)
    time, row, column = (with_axis(pick(positions, 0, n), 2) for n in range(3))
    if mrope_layout:
        is_row = equal(remainder(pair, 3), 1) & (pair < 3 * rows)
        is_column = equal(remainder(pair, 3), 2) & (pair < 3 * columns)
    else:
        is_row, is_column = pair >= times, pair >= times + rows
    places = ops.where(is_column, column, ops.where(is_row, row, time))
    cosines, sines = (
        widen(ops.gather(table, [places, pair])) * scale for table in (cosines, sines)
    )
    result = rotate(heads, cosines, sines, interleaved)
    return merge_heads(result) if x.rank == 3 else result
