"""What each tensor is for: some uses turn a small rounding error into a wrong result.

A sine, a rounding to an integer or the logarithm of a power passes its need back to all that it is
computed from, through branches and loops too. The need ends at a product deep in a network. That
product's operands bear the rounding of every layer before it, so fp32 there would mend nothing.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gfxpack._ir import dtypes
from gfxpack._ir import index as ix
from gfxpack._ir import primitives as prim
from gfxpack._ir.control import nested_graphs
from gfxpack._ir.formats import Need
from gfxpack._ir.graph import Graph
from gfxpack._ir.tensor import Tensor

_PERIODIC = frozenset(["sin", "cos", "tan", "rem"])
_STEPS = frozenset(["floor", "ceil", "round", "trunc", "bitcast"])
_ADDITIVE = frozenset(["add", "sub", "neg", "cast", "select"])

_SHALLOW = 3
"""The greatest `_Origin.depth` of an operand that is no deep feature: one hidden layer."""
_SMALL_WORK = 1 << 27
"""Multiply-adds that take some tens of microseconds in fp32, even on a small GPU."""
_TINY_WORK = 1 << 22
_WORK_PER_WEIGHT = 64  # Loading a weight takes about as long as this many multiply-adds.


@dataclass(frozen=True)
class _Origin:
    """What a tensor is computed from."""

    depth: int = 0
    """Along the longest path, a layer counts 1 for its product and 1 for its activation."""
    work: int = 0
    """The multiply-adds along the costliest path."""
    is_power: bool = False
    """Whether it is made of squares or magnitudes, as a spectrogram is."""
    adds_input: bool = False
    """Whether an input of the model is a term of it. That may be a mask, and so any size."""


def find_needs(graph: Graph) -> dict[Tensor, Need]:
    """The need of each node, in nested graphs too. The outputs keep any that they already have."""
    operands = _operands(graph)
    origins: dict[Tensor, _Origin] = {}
    for node, own in operands.items():
        origins[node] = _origin(node, [origins[x] for x in own if x in origins])
    # A quantised model rounds on purpose, and was made to bear errors of a step.
    saturated = [node.inputs[0] for node in operands if node.op == prim.Map("saturate")]
    quantising = {y.base for x in saturated for y in (x, *x.base.inputs)}
    pending = [x for node in operands if node not in quantising for x in _demands(node, origins)]
    for output in graph.outputs.values():
        if not dtypes.is_float(output.dtype):
            pending.append((output, Need.STORED))
        if known := graph.formats.get(output):
            pending.append((output, known.need))

    needs: dict[Tensor, Need] = defaultdict(lambda: Need.NONE)
    while pending:
        node, need = pending.pop()
        ends = _is_product(node) and (need < Need.EXACT or _is_deep(node, origins))
        need = min(need, Need.STORED) if ends or _only_orders(node, origins) else need
        if need > needs[node]:
            needs[node] = need
            pending += [] if ends else [(x, need) for x in operands[node]]
    return needs


def _operands(graph: Graph) -> dict[Tensor, list[Tensor]]:
    """Every node in order, with those whose values it takes, across the edges of nested graphs."""
    found: dict[Tensor, list[Tensor]] = {}
    for node in graph.nodes:
        found[node] = list(node.inputs)
        for inner in nested_graphs(node):
            found |= _operands(inner)
            inputs, outputs = list(inner.inputs.values()), list(inner.outputs.values())
            carried = outputs[: node.op.carried] if isinstance(node.op, prim.Loop) else []
            given = zip(reversed(inputs), reversed(node.inputs), strict=False)
            for own, source in (*given, *zip(inputs, carried, strict=False)):
                found.setdefault(own, []).append(source)
        if isinstance(node.op, prim.Result):
            (control,), number = node.inputs, node.op.number
            found[node] = [list(x.outputs.values())[number] for x in nested_graphs(control)]
            if isinstance(control.op, prim.Loop) and number < control.op.carried:
                found[node].append(control.inputs[number])  # The loop may take no step.
    return found


def _origin(node: Tensor, parts: Sequence[_Origin]) -> _Origin:
    if not parts:
        return _Origin(adds_input=isinstance(node.op, prim.Input) and dtypes.is_float(node.dtype))
    depth, work = max(x.depth for x in parts), max(x.work for x in parts)
    is_power, adds_input = any(x.is_power for x in parts), any(x.adds_input for x in parts)
    variables = sum(not isinstance(x.base.op, prim.Constant) for x in node.inputs)
    match node.op:
        case prim.Contract():
            return _Origin(depth | 1, work + _work(node), is_power and variables == 1)
        case prim.Attention():
            return _Origin((depth | 1) + 2, work + _work(node))
        case prim.Scan():  # A running sum outgrows the errors of its terms.
            return _Origin(0, work, is_power)
        case prim.Map(function) if function in _ADDITIVE:
            return _Origin(depth, work, is_power and function != "sub", adds_input)
        case prim.Map("mul" | "div") if variables == 1:
            return _Origin(depth, work, is_power, adds_input)
        case prim.Map(function):
            is_square = function == "mul" and node.inputs[0] is node.inputs[1]
            stays = is_power and function in ("min", "max", "sqrt", "pow")
            is_scaled = function == "div" and parts[0].is_power
            return _Origin(
                depth + depth % 2, work, is_square or function == "abs" or stays or is_scaled
            )
    return _Origin(depth, work, is_power, adds_input and not isinstance(node.op, prim.Reduce))


def _work(product: Tensor) -> int:
    a, b, *_ = product.inputs
    weights = sum(x.base.max_size for x in (a, b) if isinstance(x.base.op, prim.Constant))
    return max(a.max_size * ix.high(b.shape[1]), _WORK_PER_WEIGHT * weights)


def _demands(node: Tensor, origins: dict[Tensor, _Origin]) -> Iterator[tuple[Tensor, Need]]:
    """What a node asks of its operands, whoever uses its result."""
    match node.op:
        case prim.Map(function) if dtypes.is_float((x := node.inputs[0]).dtype):
            is_step = function in _STEPS or (function == "cast" and dtypes.is_integer(node.dtype))
            if is_step or function in _PERIODIC:
                yield from ((operand, Need.EXACT) for operand in node.inputs)
            elif function in ("log", "pow") and origins[x].is_power:
                yield x, Need.EXACT
            elif function == "log" or (function == "exp" and origins[x].adds_input):
                yield x, Need.STORED
        case prim.Gather() if not isinstance(node.op, prim.ClampedGather):
            yield from ((index, Need.EXACT) for index in node.inputs[1:])
        case prim.Scatter():
            yield node.inputs[1], Need.EXACT
        case prim.Sort() | prim.ReadSize() | prim.If():  # Rounding would make ties.
            yield node.inputs[0], Need.STORED
        case prim.Reduce("max" | "min") if origins[node.inputs[0]].adds_input:
            yield node.inputs[0], Need.STORED
        case prim.Reduce(kind) if kind.startswith("arg"):
            yield node.inputs[0], Need.STORED
        case prim.Loop(body, conditional=True):
            yield node.inputs[0], Need.STORED
            yield next(iter(body.outputs.values())), Need.STORED


def _is_product(node: Tensor) -> bool:
    return isinstance(node.op, prim.Contract | prim.Attention)


def _is_deep(product: Tensor, origins: dict[Tensor, _Origin]) -> bool:
    operands = [origins[x] for x in product.inputs]
    is_shallow = all(x.depth <= _SHALLOW or x.is_power for x in operands)
    return not is_shallow and origins[product].work > _SMALL_WORK


def _only_orders(node: Tensor, origins: dict[Tensor, _Origin]) -> bool:
    """Whether it only compares costly results. Rounding could just swap nearly equal ones."""
    match node.op:
        case prim.Map(function):
            orders = function in prim.COMPARISONS
        case prim.Reduce(kind):
            orders = kind not in ("sum", "prod")
        case _:
            orders = isinstance(node.op, prim.Sort)
    return orders and dtypes.is_float(node.inputs[0].dtype) and origins[node].work > _TINY_WORK
