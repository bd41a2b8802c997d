"""Adding an ONNX operator from Python, as a function over tensors. See docs/operators.md."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from gfxpack._errors import UsageError
from gfxpack._frontends.onnx import registry
from gfxpack._ir import tensor
from gfxpack._ir.ops import concat, gather, iota, matmul, reindex, where
from gfxpack._ir.primitives import FUNCTIONS
from gfxpack._ir.tensor import Operand, Tensor, constant

__all__ = [
    "Tensor",
    "apply",
    "concat",
    "constant",
    "gather",
    "iota",
    "matmul",
    "operator",
    "reindex",
    "where",
]

_Function = TypeVar("_Function", bound=Callable[..., Any])
_ELEMENTWISE = FUNCTIONS - {"cast", "bitcast"}


def operator(name: str, *, domain: str = "", since: int = 1) -> Callable[[_Function], _Function]:
    """Define the operator `name` of `domain`, from version `since` on, for all later builds.

    The node's inputs fill the function's positional parameters, and its attributes go by name.
    The function returns a tensor, or a tuple of them. It replaces a built-in of the same version.
    """
    if not isinstance(name, str):
        raise UsageError('give the operator\'s name, as in @operator("Name", domain="example").')
    return registry.operator(name, domain="" if domain == "ai.onnx" else domain, since=since)


def apply(function: str, *operands: Operand) -> Tensor:
    """An elementwise function such as "exp", "tanh" or "max". The operands broadcast."""
    if function not in _ELEMENTWISE:
        raise UsageError(f"{function!r} is not one of {', '.join(sorted(_ELEMENTWISE))}")
    return tensor.apply(function, *operands)
