"""Activation functions, and the softmax family."""

from __future__ import annotations

import math
from collections.abc import Callable

from gfxpack._frontends.onnx.operators.elementwise import log1p
from gfxpack._frontends.onnx.operators.formulas import (
    absolute,
    along,
    arange,
    as_float,
    clamp,
    equal,
    exp,
    log,
    maximum,
    minimum,
    sigmoid,
    tanh,
    widen,
    widening,
)
from gfxpack._frontends.onnx.operators.shapes import flatten
from gfxpack._frontends.onnx.registry import MICROSOFT, check_choice, operator
from gfxpack._ir import index as ix
from gfxpack._ir.ops import where
from gfxpack._ir.tensor import Tensor, apply

_LARGEST_FLOAT16 = 65504


@operator("Relu")
def relu(x: Tensor) -> Tensor:
    return maximum(x, 0)


@operator("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return where(x < 0, x * alpha, x)


@operator("PRelu", broadcasts=True)
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return where(x < 0, x * slope, x)


@operator("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return where(x > alpha, x, 0)


@operator("Shrink")
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    real = as_float(x)
    return where(real < -lambd, real + bias, where(real > lambd, real - bias, 0)).cast(x.dtype)


@operator("Elu")
@widening
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return where(x < 0, alpha * (exp(x) - 1), x)


@operator("Selu")
@widening
def selu(
    x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Tensor:
    return gamma * elu(x, alpha=alpha)


@operator("Celu")
@widening
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return maximum(x, 0) + minimum(alpha * (exp(x / alpha) - 1), 0)


@operator("Gelu")
@operator("Gelu", domain=MICROSOFT)
@widening
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    check_choice("approximate", approximate, ("none", "tanh"))
    if approximate == "tanh":
        return x * 0.5 * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return x * 0.5 * (1 + apply("erf", x * math.sqrt(0.5)))


@operator("HardSigmoid")
@widening
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return clamp(x * alpha + beta, 0, 1)


@operator("HardSwish")
@widening
def hard_swish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x, alpha=1 / 6)


@operator("Swish")
@widening
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return x * sigmoid(x if alpha == 1 else x * alpha)


@operator("Softplus")
@widening
def softplus(x: Tensor) -> Tensor:
    return maximum(x, 0) + log1p(exp(-absolute(x)))


@operator("Mish")
@widening
def mish(x: Tensor) -> Tensor:
    return x * tanh(softplus(x))


@operator("Softsign")
@widening
def softsign(x: Tensor) -> Tensor:
    return x / (1 + absolute(x))


@operator("Softmax", since=13)
def softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    could_overflow = ix.high(x.shape[x.axis(axis)]) > _LARGEST_FLOAT16
    scores = widen(x) if could_overflow else x
    shifted = exp(scores - scores.max(axis, keepdims=True))
    return (shifted / shifted.sum(axis, keepdims=True)).cast(x.dtype)


@operator("LogSoftmax", since=13)
@widening
def log_softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    shifted = x - x.max(axis, keepdims=True)
    return shifted - log(exp(shifted).sum(axis, keepdims=True))


@operator("Hardmax", since=13)
def hardmax(x: Tensor, *, axis: int = -1) -> Tensor:
    positions = along(arange(x.shape[x.axis(axis)]), axis, x.rank)
    return equal(positions, x.reduce("argmax", axis, keepdims=True)).cast(x.dtype)


def _over_trailing_axes(function: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    """Before opset 13, these took all the axes from `axis` on as one."""

    def flattening(x: Tensor, *, axis: int = 1) -> Tensor:
        if x.axis(axis) == x.rank - 1:
            return function(x)
        return function(flatten(x, axis=axis)).reshape(x.shape)

    return flattening


operator("Softmax")(_over_trailing_axes(softmax))
operator("LogSoftmax")(_over_trailing_axes(log_softmax))
operator("Hardmax")(_over_trailing_axes(hardmax))
