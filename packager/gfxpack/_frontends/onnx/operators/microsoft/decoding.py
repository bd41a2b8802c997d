"""The attention of language models that decode: grouped queries, and rotary embeddings."""

from __future__ import annotations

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
    equal,
    maximum,
    pieces,
    plus,
)
from gfxpack._frontends.onnx.operators.indexing import gather
from gfxpack._frontends.onnx.operators.scatter import overwrite
from gfxpack._frontends.onnx.registry import (
    MICROSOFT,
    Call,
    UnsupportedError,
    check_choice,
    operator,
)
from gfxpack._ir import dtypes, ops
from gfxpack._ir import index as ix
from gfxpack._ir.tensor import Operand, Tensor, as_tensor


@operator(
    "GroupQueryAttention",
    domain=MICROSOFT,
    limits="The cache grows by the new tokens, unless the total length is known to fit in it. "
    "No sinks or quantised cache.",
)
def group_query_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last_positions: Tensor,
    total_length: Tensor,
    cosines: Tensor | None = None,
    sines: Tensor | None = None,
    positions: Tensor | None = None,
    attention_bias: Tensor | None = None,
    *more: Tensor | None,
    kv_num_heads: int,
    num_heads: int,
    do_rotary: int = 0,
    local_window_size: int = -1,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
    call: Call,
) -> tuple[Tensor, Tensor, Tensor]:
    if any(more) or smooth_softmax == 1:
        raise UnsupportedError("with sinks, a smooth softmax or a quantised cache")
    if key is None or value is None:
        counts = [num_heads, kv_num_heads, kv_num_heads]
        q, k, v = pieces(split_heads(query, sum(counts)), 1, counts)
    else:
        q = split_heads(query, num_heads)
        k, v = split_heads(key, kv_num_heads), split_heads(value, kv_num_heads)
    # Each sequence of the batch has a past of its own length; a padded prompt has none.
    length, ends = q.shape[2], last_positions.cast(dtypes.i64).reshape([-1]) + 1
    past = past_key.shape[2] if past_key else 0
    (total,) = call.run_time.elements(total_length)
    is_shared = past != 0 and not isinstance(total, Tensor) and ix.at_most(total, past)
    # One sequence fills its cache, so that is a plain concatenation, which can be done in place.
    appends = past == 0 or (q.shape[0] == 1 and not is_shared)
    starts: Operand = past if appends else along(maximum(ends - length, 0), 0, 4)
    if past != 0 and not is_shared:
        holds = equal(total_length.cast(dtypes.i64).reshape(()), past + length)
        if appends:
            holds &= equal(ends, past + length) | equal(as_tensor(past, dtypes.i64), 0)
        call.run_time.require(holds, "its lengths are not those of its past and its new tokens")
    if do_rotary and cosines and sines:
        if isinstance(starts, Tensor):
            places = starts.reshape((-1, 1)) + arange(length)
        else:
            places = ops.iota((1, length), lambda at: past + at[1])
        angles = gather(cosines, positions or places), gather(sines, positions or places)
        q, k = (rotate(x, *angles, rotary_interleaved) for x in (q, k))
    if isinstance(starts, Tensor) and past_key and past_value:
        room = [(0, 0), (0, 0), (0, 0 if is_shared else length), (0, 0)]
        k = overwrite(ops.pad(past_key, room), k, starts, 2)
        v = overwrite(ops.pad(past_value, room), v, starts, 2)
    else:
        k, v = after(past_key, k), after(past_value, v)
    scores = plus(capped(scaled_scores(q, k, scale or None), softcap), attention_bias)
    behind = lags(scores, starts)
    allowed = [behind >= 0, *([behind < local_window_size] if local_window_size >= 0 else [])]
    return merge_heads(weigh(softmax(masked(scores, allowed)), v)), k, v


@operator("RotaryEmbedding", domain=MICROSOFT, limits="Without packed batches.")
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
