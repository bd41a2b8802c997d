"""A user's function as an entry in the table of operators."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from gfxpack._errors import UsageError
from gfxpack._frontends.onnx import registry
from gfxpack._frontends.onnx.registry import Operator
from gfxpack._ir import tensor as ir
from gfxpack.operators._tensor import Tensor, node_of

_Function = TypeVar("_Function", bound=Callable[..., Any])


def operator(name: str, *, domain: str = "", since: int = 1) -> Callable[[_Function], _Function]:
    """Define the operator `name` of `domain`, from version `since` on, for all later builds.

    The node's inputs fill the function's positional parameters, and its attributes go by name.
    An input that may be absent needs a default. The function returns a tensor, or a tuple of them.
    In those versions it takes the place of a built-in operator.
    """
    if not isinstance(name, str):
        raise UsageError('give the operator\'s name, as in @operator("Name", domain="example").')
    domain = "" if domain == "ai.onnx" else domain

    def register(function: _Function) -> _Function:
        registry.add(registry.USER_OPERATORS, domain, name, Operator(_on_nodes(function), since))
        return function

    return register


def _on_nodes(function: Callable[..., Any]) -> Callable[..., Any]:
    def adapted(*inputs: Any, **attributes: Any) -> Any:
        results = function(*map(_as_tensors, inputs), **attributes)
        return tuple(map(_as_nodes, results)) if isinstance(results, tuple) else _as_nodes(results)

    signature = inspect.signature(function)
    if "call" in signature.parameters:
        raise UsageError("an operator cannot have a parameter named 'call'.")
    # The registry sees the parameters, but does not evaluate the user's annotations.
    vars(adapted)["__signature__"] = signature
    return adapted


def _as_tensors(value: Any) -> Any:
    """A sequence is a list. An attribute that stands in for an input stays as it is."""
    if isinstance(value, list):
        return [_as_tensors(item) for item in value]
    return Tensor(value) if isinstance(value, ir.Tensor) else value


def _as_nodes(value: Any) -> Any:
    if isinstance(value, list):
        return [node_of(item) for item in value]
    return None if value is None else node_of(value)
