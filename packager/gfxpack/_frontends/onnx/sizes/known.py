"""Values that are known at build time: numbers, or expressions over the symbolic sizes.

They are worked out from the primitives, so operators need no second definition for shapes.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import groupby
from typing import Annotated, Any, TypeAlias, cast

import numpy as np

from gfxpack._errors import Error
from gfxpack._frontends.onnx.registry import UnsupportedError, Value
from gfxpack._frontends.onnx.sizes import symbolic
from gfxpack._ir import dtypes, ops
from gfxpack._ir import index as ix
from gfxpack._ir.dtypes import Array
from gfxpack._ir.graph import ancestors
from gfxpack._ir.index import Size
from gfxpack._ir.interpreter import evaluate
from gfxpack._ir.primitives import Constant, If, Input, Iota, Loop
from gfxpack._ir.tensor import Tensor, constant

SHAPE_LIKE = 64
"""A tensor of at most this many elements may be a shape, and is followed element by element."""
_MOST_ELEMENTS = 2**28
_MOST_SETTLED_NODES = 256
_SET_IN_A_RUN = re.compile(r":(size|step)(#[0-9]+)?$")


class RunTimeValueError(Error):
    """A value that is needed at build time depends on the data of these inputs."""

    def __init__(self, message: str, inputs: Sequence[str], needs_bound: bool = False) -> None:
        super().__init__(message)
        self.inputs = inputs
        self.needs_bound = needs_bound
        """Whether a bound on the value would do."""


def needs_data(x: Tensor, subject: str, needs_bound: bool = False) -> RunTimeValueError:
    inputs = [node.op.name for node in ancestors([x]) if isinstance(node.op, Input)]
    listed = ", ".join(f"'{name}'" for name in inputs)
    cause, remedy = f"the data of {listed}", "fix it with --constant NAME=VALUE"
    if not inputs:
        values = (node.op.value for node in ancestors([x]) if isinstance(node.op, Iota))
        cause, remedy = "a varying size", pin_advice(*values)
    if needs_bound and not inputs:
        return RunTimeValueError(f"{subject} has no bound. Give --max-data-size N.", inputs, True)
    advice = " Bound it with --max-data-size N." if needs_bound else ""
    message = f"{subject} depends on {cause}.{advice} If that never changes, {remedy}."
    return RunTimeValueError(message, inputs, needs_bound)


def value(x: Tensor) -> Array:
    """The elements of `x`. If some depend on symbolic sizes, the array holds objects."""
    if isinstance(x.op, Constant):
        return x.op.array
    nodes = ancestors([x])
    if any(isinstance(node.op, Input | If | Loop) for node in nodes):
        raise needs_data(x, "a value that it needs at build time")
    values: dict[Tensor, Array] = {}
    for node in nodes:
        operands = [values[operand] for operand in node.inputs]
        if not isinstance(node.size, int) or node.size > _MOST_ELEMENTS:
            raise UnsupportedError(f"it needs a {node} at build time, which varies or is too large")
        if symbolic.is_needed(node, operands):
            values[node] = symbolic.evaluate(node, operands)
        else:
            values[node] = evaluate(node, operands)
    return values[x]


def array(x: Tensor) -> Array:
    """The elements of `x`, which are plain numbers."""
    values = value(x)
    if values.dtype == object:
        raise UnsupportedError(f"it needs fixed numbers; {pin_advice(*values.flat)}")
    return values


def maybe_array(x: Tensor) -> Array | None:
    try:
        return array(x)
    except (RunTimeValueError, UnsupportedError):
        return None


def maybe_int(x: Value) -> int | None:
    values = maybe_array(x) if isinstance(x, Tensor) else None
    return None if values is None else int(values.item())


def maybe_size(x: Tensor) -> Size | None:
    """An integer or a truth, if it follows from the sizes."""
    try:
        return sizes(x)[0] + 0
    except (RunTimeValueError, UnsupportedError):
        return None


def sizes(x: Tensor) -> list[Size]:
    values = value(x).ravel().tolist()
    if x.dtype.kind not in "iub" and values:
        raise Error(f"it needs integers, not {x}")
    return cast(list[Size], values)


def fixed(*given: Size) -> list[int]:
    """Sizes that an operator cannot leave symbolic."""
    if not all(isinstance(size, int) for size in given):
        raise UnsupportedError(f"it needs a fixed size; {pin_advice(*given)}")
    return cast(list[int], list(given))


def pin_advice(*values: object) -> str:
    symbols = ix.free_symbols(*(x for x in values if isinstance(x, ix.Expr | ix.Real)))
    names = [repr(x.name) for x in symbols if x.extent is None and not _SET_IN_A_RUN.search(x.name)]
    if not names:
        return "fix the inputs that decide it with --constant NAME=VALUE"
    return f"pin {' and '.join(names)} with --dim"


def _only(values: Sequence[Any]) -> Any:
    if len(values) != 1:
        raise Error(f"it needs one number, not {len(values)}")
    return values[0]


# Annotations for the inputs of operators.
Ints: TypeAlias = Annotated[Sequence[int], lambda x: fixed(*sizes(x))]
Int: TypeAlias = Annotated[int, lambda x: int(_only(array(x).ravel().tolist()))]


def from_sizes(values: Sequence[Size]) -> Tensor:
    """An int64 vector."""
    parts = [constant([], dtypes.i64)]
    for are_numbers, run in groupby(values, lambda size: isinstance(size, int)):
        if are_numbers:
            parts.append(constant(np.array(list(run)), dtypes.i64))
        else:
            parts += [Tensor(Iota(size), (), (1,), dtypes.i64) for size in run]
    return ops.concat(parts, 0)


def is_settled(x: Value) -> bool:
    """Whether `x` is absent, or takes a few operations on small constants and sizes."""
    if not isinstance(x, Tensor):
        return x is None
    seen, pending = {x}, [x]
    while pending and len(seen) <= _MOST_SETTLED_NODES:
        node = pending.pop()
        if isinstance(node.op, Input | If | Loop) or not _is_small(node):
            return False
        pending += set(node.inputs) - seen
        seen.update(node.inputs)
    return not pending


def settle(x: Value) -> Value:
    """Spell out a small result of settled values, so that shape subgraphs leave no trace."""
    if not isinstance(x, Tensor) or isinstance(x.op, Constant) or not _is_small(x):
        return x
    try:
        values = value(x)
    except (UnsupportedError, RunTimeValueError):
        return x
    if values.dtype != object:
        return constant(values)
    if dtypes.is_float(x.dtype):
        return x
    return from_sizes(values.ravel().tolist()).reshape(x.shape).cast(x.dtype)


def _is_small(x: Tensor) -> bool:
    return all(isinstance(size, int) for size in x.shape) and ix.high(x.size) <= SHAPE_LIKE
