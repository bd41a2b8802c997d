"""Mixtures of experts, with float or quantised weights."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from gfxpack._errors import Error
from gfxpack._frontends import experts
from gfxpack._frontends.onnx.operators import activations
from gfxpack._frontends.onnx.operators.formulas import (
    absolute,
    arange,
    clamp,
    equal,
    exp,
    maximum,
    minimum,
    pieces,
    repeat,
    widen,
)
from gfxpack._frontends.onnx.operators.microsoft.quantized import bit_fields
from gfxpack._frontends.onnx.registry import MICROSOFT, UnsupportedError, check_choice, operator
from gfxpack._frontends.onnx.small_types import decode
from gfxpack._ir import dtypes, ops
from gfxpack._ir import index as ix
from gfxpack._ir.index import Size
from gfxpack._ir.tensor import MismatchError, Tensor, constant

_TANH_GELU = partial(activations.gelu, approximate="tanh")
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "identity": lambda x: x,
    "relu": activations.relu,
    "relu2": lambda x: activations.relu(x) * activations.relu(x),
    "gelu": _TANH_GELU,
    "geglu": _TANH_GELU,
    "silu": activations.swish,
}
_MIXER_BAND = 0.02  # Twice the jitter with which Phi's sparse mixer was trained.
_FLOAT4_BLOCKS = {"fp4": 32, "nvfp4": 16}
_CUTLASS_TILE = 64


@dataclass(frozen=True)
class _Layer:
    """One of `fc1`, `fc2` and `fc3`."""

    weights: Tensor
    bias: Tensor | None


@operator("MoE", domain=MICROSOFT)
def moe(
    x: Tensor,
    logits: Tensor,
    first: Tensor,
    first_bias: Tensor | None,
    down: Tensor,
    down_bias: Tensor | None = None,
    up: Tensor | None = None,
    up_bias: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    layers = [_Layer(first, first_bias), _Layer(down, down_bias)]
    layers += [_Layer(up, up_bias)] if up else []
    return _mix(x, logits, None, layers, **attributes)


@operator(
    "QMoE",
    domain=MICROSOFT,
    small_types=True,
    limits="With integers of 2, 4 or 8 bits, MXFP4, NVFP4 or fp8. Activations stay floats. "
    "`normalize_routing_weights=0` holds, as on CUDA; ONNX Runtime's CPU kernel ignores it.",
)
def qmoe(
    x: Tensor,
    logits: Tensor,
    first: Tensor,
    first_scales: Tensor | None,
    first_bias: Tensor | None,
    down: Tensor,
    down_scales: Tensor | None = None,
    down_bias: Tensor | None = None,
    up: Tensor | None = None,
    up_scales: Tensor | None = None,
    up_bias: Tensor | None = None,
    first_zeros: Tensor | None = None,
    down_zeros: Tensor | None = None,
    up_zeros: Tensor | None = None,
    shares: Tensor | None = None,
    first_factors: Tensor | None = None,
    down_factors: Tensor | None = None,
    *activation_scales: Tensor | None,
    accuracy_level: int = 0,
    block_size: int = 0,
    expert_weight_bits: int = 4,
    fc1_expert_weight_bits: int = 0,
    fc2_expert_weight_bits: int = 0,
    fc3_expert_weight_bits: int = 0,
    quant_type: str = "int",
    weights_prepacked: int = -1,
    **attributes: Any,
) -> Tensor:
    check_choice("quant_type", quant_type, ("int", "fp8", *_FLOAT4_BLOCKS))
    check_choice("weights_prepacked", weights_prepacked, (-1, 0, 1))
    if any(activation_scales):
        raise UnsupportedError("with scales for its activations")
    if quant_type != "int" and (first_zeros or down_zeros or up_zeros):
        raise UnsupportedError(f"with zero points for {quant_type} weights")
    if quant_type == "int" and (first_factors or down_factors):
        raise UnsupportedError("with global scales for integer weights")
    given = fc1_expert_weight_bits, fc2_expert_weight_bits, fc3_expert_weight_bits
    bits = [{"int": x or expert_weight_bits, "fp8": 8}.get(quant_type, 4) for x in given]
    stacks = [
        _Quantised(first, bits[0], first_scales, first_zeros, first_factors, x.shape[-1], axis=2),
        _Quantised(down, bits[1], down_scales, down_zeros, down_factors, x.shape[-1], axis=1),
        *([_Quantised(up, bits[2], up_scales, up_zeros, None, x.shape[-1], axis=2)] if up else []),
    ]
    # Files for CUDA leave the layout unsaid, as those for CPUs do. Only their shapes tell.
    is_prepacked = weights_prepacked == 1 or (
        weights_prepacked == -1 and not all(each.lies_by_rows for each in stacks)
    )

    def real(stack: _Quantised) -> Tensor:
        if quant_type == "int":
            return stack.from_integers(block_size, is_prepacked)
        if quant_type == "fp8":
            return stack.from_float8(block_size)
        by_rows = quant_type == "nvfp4" and weights_prepacked == 1
        return stack.from_float4(_FLOAT4_BLOCKS[quant_type], by_rows)

    pairs = zip(stacks, (first_bias, down_bias, up_bias), strict=False)
    return _mix(x, logits, shares, [_Layer(real(a), b) for a, b in pairs], **attributes)


def _mix(
    x: Tensor,
    logits: Tensor,
    shares: Tensor | None,
    layers: Sequence[_Layer],
    /,
    *,
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    activation_type: str = "relu",
    k: int = 1,
    normalize_routing_weights: int = 0,
    swiglu_fusion: int = 0,
    swiglu_limit: float = math.inf,
    swiglu_limit_after_activation: int = 0,
    use_sparse_mixer: int = 0,
    **unknown: Any,
) -> Tensor:
    if unknown:
        raise UnsupportedError(f"its attribute '{min(unknown)}' is not known")
    check_choice("activation_type", activation_type, ("swiglu", *_ACTIVATIONS))
    check_choice("swiglu_fusion", swiglu_fusion, (0, 1, 2))
    first, down, up = layers[0], layers[1], layers[2] if len(layers) > 2 else None
    count, width, inner = logits.shape[-1], x.shape[-1], down.weights.shape[2]
    is_fused = activation_type.endswith("glu") and up is None
    _check_layer("fc1", first, (count, inner * (1 + is_fused), width))
    _check_layer("fc2", down, (count, width, inner))
    _check_layer("fc3", up, (count, inner, width))
    if (tokens := ix.product(x.shape[:-1])) != (routed := ix.product(logits.shape[:-1])):
        raise MismatchError(f"it routes {routed} tokens, but has {tokens}", [(tokens, routed)])

    def hidden(project: experts.Projection) -> Tensor:
        gate = widen(project(first.weights, first.bias))
        linear = widen(project(up.weights, up.bias)) if up else None
        if is_fused and swiglu_fusion == 2:
            gate, linear = pieces(gate, -1, [inner, inner])
        elif is_fused:
            gate, linear = (ops.narrow(gate, -1, start, inner, 2) for start in (0, 1))
        if activation_type != "swiglu":
            gate = _ACTIVATIONS[activation_type](gate)
            return gate * linear if linear else gate
        assert linear
        swish = partial(activations.swish, alpha=activation_alpha)
        if swiglu_limit == math.inf:
            return swish(gate) * (linear + activation_beta)
        linear = clamp(linear, -swiglu_limit, swiglu_limit) + activation_beta
        if swiglu_limit_after_activation:
            return minimum(swish(gate), swiglu_limit) * linear
        return swish(minimum(gate, swiglu_limit)) * linear

    if use_sparse_mixer:
        check_choice("k", k, [2])
        routing = _sparse_mixer(widen(logits).reshape((tokens, count)))
    elif shares:
        chosen = experts.top_experts(logits, k)
        own = widen(experts.of_experts(shares, chosen))
        total = own.sum(1, keepdims=True)
        is_scaled = normalize_routing_weights
        routing = experts.Routing(
            chosen, own / ops.where(total > 0, total, 1) if is_scaled else own
        )
    else:
        routing = experts.route(logits, k, bool(normalize_routing_weights))
    return experts.mixture(x, routing, hidden, down.weights, down.bias)


def _check_layer(name: str, layer: _Layer | None, shape: Sequence[Size]) -> None:
    if layer and layer.weights.shape != tuple(shape):
        raise Error(f"its {name} weights are {list(layer.weights.shape)}, not {list(shape)}")
    if layer and layer.bias and layer.bias.shape != tuple(shape[:2]):
        raise Error(f"its {name} bias is {list(layer.bias.shape)}, not {list(shape[:2])}")


def _sparse_mixer(logits: Tensor) -> experts.Routing:
    """Each of the two best is weighted by a softmax over the experts left that are close to it."""
    chosen = experts.top_experts(logits, 2)
    own, every = experts.of_experts(logits, chosen), logits.reshape((-1, 1, logits.shape[1]))
    best = own.reshape((*own.shape, 1))
    is_first = equal(arange(logits.shape[1]).cast(chosen.dtype), ops.narrow(chosen, 1, 0, 1))
    is_taken = ops.pad(is_first.reshape(every.shape), [(0, 0), (1, 0), (0, 0)], False)
    is_far = (best - every) / maximum(absolute(every), best) > _MIXER_BAND
    return experts.Routing(chosen, 1 / ops.where(is_taken | is_far, 0, exp(every - best)).sum(2))


@dataclass(frozen=True)
class _Quantised:
    """A stack of `[experts, N, K]` weights as it is stored. Its `axis` has the model's `width`."""

    stored: Tensor
    bits: int
    scales: Tensor | None
    zeros: Tensor | None
    factors: Tensor | None
    """One more scale for each expert."""
    width: Size
    axis: int

    @property
    def shape(self) -> tuple[Size, Size, Size]:
        check_choice("expert_weight_bits", self.bits, (2, 4, 8))
        count, rows, columns = self.stored.shape
        other = rows * columns * (8 // self.bits) // self.width
        return (count, self.width, other) if self.axis == 1 else (count, other, self.width)

    @property
    def lies_by_rows(self) -> bool:
        return self.stored.shape[1] == self.shape[1]

    def from_integers(self, block: int, is_prepacked: bool) -> Tensor:
        count, n, k = self.shape
        values = self._unpacked(self.stored)
        values = _from_cutlass(values, self.shape, self.bits) if is_prepacked else values
        blocks = ix.ceil_div(k, block) if block > 0 else 1
        zeros = constant(2 ** (self.bits - 1), dtypes.f32)
        if self.zeros:
            fields = bit_fields(self.zeros, self.bits, blocks if self.zeros.rank == 3 else n)
            zeros = self._spread(fields.cast(dtypes.f32).reshape((count, n, blocks)), block)
        return (values.cast(dtypes.f32) - zeros) * self._spread(self._scales(n, blocks), block)

    def from_float4(self, block: int, by_rows: bool) -> Tensor:
        count, n, k = self.shape
        fields = self._unpacked(self.stored)
        values = fields.reshape(self.shape) if by_rows else fields.transpose((0, 2, 1))
        scales = self._scales(n, ix.ceil_div(k, block))
        if self.factors:
            scales *= self.factors.reshape((count, 1, 1))
        return ops.bitcast(values, dtypes.f4).cast(dtypes.f32) * self._spread(scales, block)

    def from_float8(self, block: int) -> Tensor:
        count, n, k = self.shape
        if block > 0:
            squares = self._scales(ix.ceil_div(n, block), ix.ceil_div(k, block))
            return decode(self.stored) * self._spread(repeat(squares, 1, block, n), block)
        if self.factors is None:
            raise Error("its fp8 weights have neither blocks nor global scales")
        return decode(self.stored) * self.factors.reshape((count, 1, 1))

    def _unpacked(self, x: Tensor) -> Tensor:
        return bit_fields(x, self.bits, x.shape[-1] * (8 // self.bits))

    def _scales(self, rows: Size, blocks: Size) -> Tensor:
        if self.scales is None:
            raise Error("its weights have no scales")
        return decode(self.scales).cast(dtypes.f32).reshape((self.shape[0], rows, blocks))

    def _spread(self, parameter: Tensor, block: int) -> Tensor:
        return repeat(parameter, 2, block, self.shape[2]) if block > 0 else parameter


def _from_cutlass(values: Tensor, shape: tuple[Size, Size, Size], bits: int) -> Tensor:
    """Undoes the order of CUTLASS's mixed GEMM: rows interleaved by tile, and K in fragments."""
    count, n, k = shape
    rows = pairs = 16 // bits
    tiles = (count, n // rows, k // _CUTLASS_TILE, rows)
    spelt = values.reshape((*tiles, _CUTLASS_TILE // (8 * pairs), 4, 2, pairs))
    return spelt.transpose((0, 1, 3, 2, 4, 7, 5, 6)).reshape(shape)
