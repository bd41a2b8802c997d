"""Recognising attention, however it was spelt.

By now views have moved out of the way, so every spelling is the same chain in the shape of the
scores: a contraction, any elementwise function, a softmax over rows, and a second contraction.
"""

from __future__ import annotations

from collections.abc import Iterator

from gfxpack.ir import dtypes
from gfxpack.ir import index as ix
from gfxpack.ir.graph import Graph
from gfxpack.ir.indexmap import axes, unravel
from gfxpack.ir.primitives import Attention, Contract, Formula, Map, Reduce
from gfxpack.ir.tensor import Tensor
from gfxpack.passes.patterns import (
    Captures,
    Matcher,
    both,
    call,
    either,
    match,
    maybe_cast,
    number,
    primitive,
)

MAX_HEAD_SIZE = 256
_MAX_FORMULA_SIZE = 32


def _over_rows(kind: str, name: str) -> Matcher:
    """The reduction of the captured tensor over its last axis, broadcast back."""

    def matcher(node: Tensor, captures: Captures) -> Iterator[Captures]:
        reduced, x = node.base, captures[name]
        if not isinstance(reduced.op, Reduce) or reduced.op.kind != kind or node.mapping.mask:
            return
        (operand,) = reduced.inputs
        columns = operand.shape[reduced.rank :]
        if operand.base is x and ix.product(columns) == x.shape[-1] and not operand.mapping.mask:
            at = axes(x.shape)
            if operand.mapping((*node.mapping.index, *unravel(at[-1], columns))) == at:
                yield captures

    return matcher


_POWERS = both(call("exp", call("sub", "scores", _over_rows("max", "scores"))), "powers")
_SOFTMAX = both(maybe_cast(call("div", _POWERS, _over_rows("sum", "powers"))), "softmax")
_NAN_AS_ZERO = both(call("select", "is_nan", number(0), _SOFTMAX), "guarded")
_ATTENTION = primitive(Contract, both(maybe_cast(either(_NAN_AS_ZERO, _SOFTMAX)), "weights"), "v")


def recognise_attention(graph: Graph) -> Graph:
    def rule(node: Tensor, original: Tensor) -> Tensor | None:
        found = match(_ATTENTION, node)
        if found is None or len(graph.users[original.inputs[0]]) > 1:
            return None
        if "guarded" in found and not _tests_for_nan(found["is_nan"], found["softmax"]):
            return None
        chain = _score_chain(found["scores"])
        if chain is None or not dtypes.is_float(node.dtype) or node.dtype == dtypes.f64:
            return None
        q, k = chain[0].inputs
        if ix.high(q.shape[2]) > MAX_HEAD_SIZE or q.dtype != node.dtype:
            return None
        arguments = [chain[0]]
        score = _formula(found["scores"], set(chain[1:]), arguments)
        op = Attention(node.dtype, score, zero_nan_rows="guarded" in found)
        result = Tensor(op, [q, k, found["v"], *arguments[1:]], node.shape, node.dtype)
        parts = [*chain, found["softmax"], node]
        result.sources = tuple(dict.fromkeys(name for part in parts for name in part.sources))
        return result

    return graph.rewrite(rule)


def _tests_for_nan(test: Tensor, x: Tensor) -> bool:
    found = match(call("ne", "x", "x"), test)
    return found is not None and found["x"] is x


def _score_chain(scores: Tensor) -> list[Tensor] | None:
    """The nearest contraction behind `scores`, then the maps that lead from it to them."""
    reached, levels = {scores: None}, [scores]
    for node in levels:
        if isinstance(node.op, Map) and len(levels) < _MAX_FORMULA_SIZE:
            levels += [x for x in dict.fromkeys(node.inputs) if x not in reached]
            reached |= dict.fromkeys(node.inputs)
    chain = [node for node in levels if isinstance(node.op, Contract)][:1]
    for link in chain:
        chain += [
            node
            for node in levels
            if isinstance(node.op, Map) and link in node.inputs and node not in chain
        ]
    return chain if scores in chain else None


def _formula(node: Tensor, inner: set[Tensor], arguments: list[Tensor]) -> Formula | int:
    if node in inner and isinstance(node.op, Map):
        operands = tuple(_formula(operand, inner, arguments) for operand in node.inputs)
        return Formula(node.op.function, operands, node.dtype)
    if node not in arguments:
        arguments.append(node)
    return arguments.index(node)
