"""Activations, products and normalisations, each fused with its neighbours."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from gfxpack._frontends.onnx.operators import activations
from gfxpack._frontends.onnx.operators.convolution import conv
from gfxpack._frontends.onnx.operators.formulas import (
    arange,
    clamp,
    equal,
    full,
    move_axis,
    pieces,
    plus,
    sigmoid,
    tanh,
    widening,
)
from gfxpack._frontends.onnx.operators.indexing import gather
from gfxpack._frontends.onnx.operators.linear import gemm
from gfxpack._frontends.onnx.operators.normalization import (
    group_normalization,
    layer_normalization,
    rms_normalization,
)
from gfxpack._frontends.onnx.registry import MICROSOFT, NodeCall, check_choice, operator
from gfxpack._ir import dtypes, ops
from gfxpack._ir.tensor import Tensor

_FUSED_ACTIVATIONS: dict[str, Callable[..., Tensor]] = {
    "": lambda x: x,
    "Relu": activations.relu,
    "Sigmoid": sigmoid,
    "Tanh": tanh,
    "Clip": lambda x, alpha, beta: clamp(x, alpha, beta),
    "LeakyRelu": activations.leaky_relu,
    "HardSigmoid": activations.hard_sigmoid,
}
_WHICH_ACTIVATIONS = f"The activation is one of {', '.join(filter(None, _FUSED_ACTIVATIONS))}."


def _activate(x: Tensor, name: str, parameters: Sequence[float | None]) -> Tensor:
    check_choice("activation", name, _FUSED_ACTIVATIONS)
    named = zip(("alpha", "beta"), parameters, strict=False)
    return _FUSED_ACTIVATIONS[name](x, **{key: n for key, n in named if n is not None})


@operator("FastGelu", domain=MICROSOFT)
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return activations.gelu(plus(x, bias), approximate="tanh")


@operator("BiasGelu", domain=MICROSOFT)
def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    return activations.gelu(x + bias)


@operator("QuickGelu", domain=MICROSOFT)
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return activations.swish(x, alpha=alpha)


@operator("FusedMatMul", domain=MICROSOFT)
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,  # noqa: N803
    transB: int = 0,  # noqa: N803
    transBatchA: int = 0,  # noqa: N803
    transBatchB: int = 0,  # noqa: N803
) -> Tensor:
    def arranged(x: Tensor, rows_come_first: int, transposed: int) -> Tensor:
        x = move_axis(x, 0, -2) if rows_come_first else x
        return move_axis(x, -1, -2) if transposed and x.rank > 1 else x

    product = ops.matmul(arranged(a, transBatchA, transA), arranged(b, transBatchB, transB))
    return product if alpha == 1 else product * alpha


@operator("FusedGemm", domain=MICROSOFT, limits=_WHICH_ACTIVATIONS)
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    call: NodeCall,
    **attributes: Any,
) -> Tensor:
    parameters = activation_alpha, activation_beta
    return _activate(gemm(a, b, c, call=call, **attributes), activation, parameters)


@operator("FusedConv", domain=MICROSOFT, limits=_WHICH_ACTIVATIONS)
def fused_conv(
    x: Tensor,
    filters: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **window: Any,
) -> Tensor:
    result = plus(conv(x, filters, bias, **window), residual)
    return _activate(result, activation, activation_params)


@widening
def _total(x: Tensor, skip: Tensor, bias: Tensor | None) -> Tensor:
    return plus(x + skip, bias)


@operator("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_normalization(
    x: Tensor,
    skip: Tensor,
    gain: Tensor,
    shift: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, ...]:
    total = _total(x, skip, bias)
    return *layer_normalization(total, gain, shift, epsilon=epsilon), total


@operator("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_simplified_layer_normalization(
    x: Tensor, skip: Tensor, gain: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> tuple[Tensor, ...]:
    total = _total(x, skip, bias)
    result, factor = rms_normalization(total, gain, epsilon=epsilon)
    return result, full(factor.shape, 0, factor.dtype), factor, total


@operator("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_normalization(
    tokens: Tensor,
    segments: Tensor | None,
    word_table: Tensor,
    position_table: Tensor,
    segment_table: Tensor | None,
    gain: Tensor,
    shift: Tensor,
    mask: Tensor | None = None,
    positions: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    batch, length = tokens.shape
    total = gather(word_table, tokens) + gather(position_table, positions or arange(length))
    if segments and segment_table:
        total += gather(segment_table, segments)
    counts = equal(mask, 1).cast(dtypes.i32).sum(1) if mask else full([batch], 0, dtypes.i32)
    return layer_normalization(total, gain, shift, epsilon=epsilon)[0], counts, total


@operator("BiasAdd", domain=MICROSOFT)
def bias_add(x: Tensor, bias: Tensor, skip: Tensor) -> Tensor:
    return x + bias + skip


@operator("GatedAdd", domain=MICROSOFT)
def gated_add(x: Tensor, y: Tensor, gate: Tensor, weights: Tensor | None = None) -> Tensor:
    return x + y * (sigmoid(ops.matmul(gate, weights)) if weights else gate)


@operator("BiasSplitGelu", domain=MICROSOFT)
def bias_split_gelu(x: Tensor, bias: Tensor) -> Tensor:
    values, gates = pieces(x + bias, -1, [x.shape[-1] // 2] * 2)
    return values * activations.gelu(gates)


@operator("GemmFastGelu", domain=MICROSOFT)
def gemm_fast_gelu(x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    return fast_gelu(ops.matmul(x, weights), bias)


@operator("NhwcConv", domain=MICROSOFT)
def nhwc_conv(x: Tensor, filters: Tensor, bias: Tensor | None = None, **window: Any) -> Tensor:
    return move_axis(conv(move_axis(x, -1, 1), move_axis(filters, -1, 1), bias, **window), 1, -1)


@operator("GroupNorm", domain=MICROSOFT)
def group_norm(
    x: Tensor,
    gain: Tensor,
    shift: Tensor,
    *,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Tensor:
    planar = move_axis(x, -1, 1) if channels_last else x
    result = group_normalization(planar, gain, shift, num_groups=groups, epsilon=epsilon)
    result = activations.swish(result) if activation else result
    return move_axis(result, 1, -1) if channels_last else result
