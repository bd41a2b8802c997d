"""The layers of language models that keep a state of a fixed size, in place of a cache."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from gfxpack._errors import Error
from gfxpack._frontends.onnx.operators import activations
from gfxpack._frontends.onnx.operators.formulas import (
    exp,
    full,
    move_axis,
    pick,
    pieces,
    plus,
    repeat,
    sigmoid,
    widen,
    widening,
    with_axis,
)
from gfxpack._frontends.onnx.operators.normalization import rms_normalization
from gfxpack._frontends.onnx.registry import (
    MICROSOFT,
    NodeCall,
    UnsupportedError,
    check_choice,
    operator,
)
from gfxpack._frontends.onnx.sizes import known, nesting
from gfxpack._ir import dtypes, ops
from gfxpack._ir import index as ix
from gfxpack._ir.index import Size
from gfxpack._ir.tensor import Tensor, apply

_RULES = ("linear", "gated", "delta", "gated_delta")
_SWISH = ("silu", "swish")
_SOFTPLUS_GATES, _SIGMOID_GATES = ("softplus", "qwen"), ("sigmoid", "kda")
_L2_EPSILON = 1e-12


@operator(
    "CausalConvWithState",
    domain=MICROSOFT,
    limits="In one dimension, with the state of the last position only.",
)
def causal_conv_with_state(
    x: Tensor,
    filters: Tensor,
    bias: Tensor | None = None,
    past: Tensor | None = None,
    *,
    activation: str = "none",
    channels_last: int = 0,
    dilation: int = 1,
    ndim: int = 1,
    state_update_capacity: int = 0,
    state_window: int = 0,
) -> tuple[Tensor, Tensor]:
    check_choice("activation", activation, ("none", *_SWISH))
    check_choice("ndim", ndim, [1])
    check_choice("state_update_capacity", state_update_capacity, [0])
    check_choice("state_window", state_window, [0])
    axis, (taps,) = 1 if channels_last else 2, known.fixed(filters.shape[2])
    length, kept = x.shape[axis], (taps - 1) * dilation
    shape = (*x.shape[:axis], kept, *x.shape[axis + 1 :])
    if past and past.shape[1:] != shape[1:]:
        raise Error(f"its state is {list(past.shape)}, not {list(shape)}")
    joined = ops.concat([past or full(shape, 0, x.dtype), x], axis)

    def per_channel(values: Tensor) -> Tensor:
        return widen(values).reshape(x.shape[2:] if channels_last else (x.shape[1], 1))

    terms = (
        widen(ops.narrow(joined, axis, tap * dilation, length)) * per_channel(pick(filters, 2, tap))
        for tap in range(taps)
    )
    total = plus(reduce(Tensor.__add__, terms), bias and per_channel(bias))
    result = activations.swish(total) if activation in _SWISH else total
    return result.cast(x.dtype), ops.narrow(joined, axis, length, kept)


@operator("LinearAttentionGate", domain=MICROSOFT)
@widening
def linear_attention_gate(
    a: Tensor, bias: Tensor, scale: Tensor, b: Tensor | None = None
) -> tuple[Tensor, ...]:
    return scale * activations.softplus(a + bias), *([sigmoid(b)] if b else [])


@operator("GatedRMSNorm", domain=MICROSOFT)
@widening
def gated_rms_norm(
    x: Tensor, scale: Tensor, gate: Tensor, *, activation: str = "silu", epsilon: float = 1e-5
) -> Tensor:
    check_choice("activation", activation, ("sigmoid", *_SWISH))
    heads = x.reshape((*x.shape[:-1], x.shape[-1] // scale.size, scale.size))
    normal = rms_normalization(heads, scale, epsilon=epsilon)[0].reshape(x.shape)
    return normal * (activations.swish(gate) if activation in _SWISH else sigmoid(gate))


@operator(
    "LinearAttention",
    domain=MICROSOFT,
    limits="It takes the tokens one after another, and keeps only the last state.",
)
def linear_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    past: Tensor | None = None,
    decay: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    kv_num_heads: int,
    q_num_heads: int,
    chunk_size: int = 64,
    scale: float = 0.0,
    state_window: int = 0,
    update_rule: str = "gated_delta",
    call: NodeCall,
) -> tuple[Tensor, Tensor]:
    check_choice("state_window", state_window, [0])
    batch, length, _ = query.shape
    size = query.shape[2] // q_num_heads

    def split(x: Tensor, heads: Size) -> Tensor:
        return widen(x).reshape((batch, length, heads, x.shape[2] // heads))

    q, k, v = (
        split(query, q_num_heads),
        split(key, key.shape[2] // size),
        split(value, kv_num_heads),
    )
    decay, beta = decay and split(decay, kv_num_heads), beta and split(beta, beta.shape[2])
    state = past and widen(past)
    result, state = _recur(call, update_rule, (q, k, v), state, decay, beta, scale)
    result = result.reshape((batch, length, result.shape[2] * result.shape[3]))
    return result.cast(query.dtype), state.cast((past or query).dtype)


@operator(
    "GatedDeltaNet",
    domain=MICROSOFT,
    limits="As LinearAttention, for sequences of one length.",
)
def gated_delta_net(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    offsets: Tensor | None,
    decay: Tensor | None,
    beta: Tensor | None,
    past: Tensor,
    log_rates: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    beta_activation: str = "none",
    chunk_size: int = 64,
    gate_activation: str = "none",
    gate_lower_bound: float = -5.0,
    qk_l2_norm: int = 0,
    scale: float = 0.0,
    state_update_capacity: int = 0,
    update_rule: str = "gated_delta",
    call: NodeCall,
) -> tuple[Tensor, Tensor]:
    check_choice("beta_activation", beta_activation, ("none", "sigmoid"))
    check_choice("gate_activation", gate_activation, ("none", *_SOFTPLUS_GATES, *_SIGMOID_GATES))
    check_choice("state_update_capacity", state_update_capacity, [0])
    if offsets:
        raise UnsupportedError("with cu_seqlens")
    batch, heads, value_size, size = past.shape
    if key is None or value is None:
        width = (query.shape[-1] - heads * value_size) // 2
        lead = query.shape[:-1]
        query, key, value = pieces(query, -1, [width, width, heads * value_size])
    else:
        lead = query.shape[:-2]
    length = ix.product(lead) // batch
    q, k = (widen(x).reshape((batch, length, -1, size)) for x in (query, key))
    v, decay, beta = (
        x and widen(x).reshape((batch, length, heads, -1)) for x in (value, decay, beta)
    )
    assert v
    if qk_l2_norm:
        q, k = (x * apply("rsqrt", (x * x).sum(3, keepdims=True) + _L2_EPSILON) for x in (q, k))
    if decay and gate_activation != "none":
        if not (log_rates and bias):
            raise Error("its gate_activation needs a_log and dt_bias")
        rates, decay = exp(log_rates).reshape((heads, 1)), decay + bias.reshape((heads, -1))
        if gate_activation in _SOFTPLUS_GATES:
            decay = -rates * activations.softplus(decay)
        else:
            decay = gate_lower_bound * sigmoid(rates * decay)
    beta = sigmoid(beta) if beta and beta_activation == "sigmoid" else beta
    result, state = _recur(call, update_rule, (q, k, v), move_axis(past, 2, 3), decay, beta, scale)
    return result.reshape((*lead, heads, value_size)).cast(query.dtype), move_axis(state, 2, 3)


def _recur(
    call: NodeCall,
    rule: str,
    qkv: Sequence[Tensor],
    past: Tensor | None,
    decay: Tensor | None,
    beta: Tensor | None,
    scale: float,
) -> tuple[Tensor, Tensor]:
    """Operands are `[batch, length, heads, size]`. A state is `[batch, heads, keys, values]`."""
    check_choice("update_rule", rule, _RULES)
    if ("gated" in rule and not decay) or ("delta" in rule and not beta):
        raise Error(f"its update_rule '{rule}' lacks its decay or its beta")
    q, k, v = qkv
    (batch, length, heads, value_size), size = v.shape, q.shape[3]
    readers = ix.maximum(q.shape[2], heads)
    q = _shared(q, readers, 2) * (scale or known.fixed(size)[0] ** -0.5)
    k = _shared(k, heads, 2)
    decays = exp(decay) if decay and "gated" in rule else None
    rate = beta if "delta" in rule else None

    def step(number: Size, carried: Sequence[Tensor]) -> list[Tensor]:
        (state,), key, change = carried, with_axis(pick(k, 1, number), 3), pick(v, 1, number)
        if decays:
            state *= with_axis(pick(decays, 1, number), 3)
        if rate:
            change = pick(rate, 1, number) * (change - (state * key).sum(2))
        state += key * with_axis(change, 2)
        return [state, (_shared(state, readers, 1) * with_axis(pick(q, 1, number), 3)).sum(2)]

    first = past or full((batch, heads, size, value_size), 0, dtypes.f32)
    if length == 1:
        state, row = step(0, [first])
        return with_axis(row, 1), state
    outer = [x for x in (q, k, v, decays, rate) if x]
    state, rows = nesting.iterate(call.run_time, step, [first], length, outer)
    return move_axis(rows, 0, 1), state


def _shared(x: Tensor, heads: Size, axis: int) -> Tensor:
    if heads % x.shape[axis] != 0:
        raise Error(f"{heads} heads cannot share {x.shape[axis]} evenly")
    return repeat(x, axis, heads // x.shape[axis])
