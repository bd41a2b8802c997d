"""Recognising attention, however it was spelt.

By now views have moved out of the way, so every spelling is the same chain in the shape of the
scores: a contraction, any elementwise function, a softmax over rows, and a second contraction.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from gfxpack.ir import dtypes
from gfxpack.ir import index as ix
from gfxpack.ir.graph import Graph
from gfxpack.ir.indexmap import axes, unravel
from gfxpack.ir.primitives import Attention, Contract, Formula, Map, Reduce
from gfxpack.ir.tensor import Tensor, constant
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
    scalar_value,
    such_that,
)

MAX_HEAD_SIZE = 256
_MAX_FORMULA_SIZE = 32
_LEAST_SCALE = 1 / 256  # A smaller one may be what keeps an operand in range.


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
_SCALAR = both(such_that(lambda x: scalar_value(x) is not None), "by")
_SCALED = either(call("mul", "x", _SCALAR), call("div", "x", _SCALAR))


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


def scale_scores(graph: Graph) -> Graph:
    """A scale of the queries or keys that no weights absorbed moves to the scores.

    The operands can then be loaded as they are, straight from a cache.
    """

    def rule(node: Tensor, _: Tensor) -> Tensor | None:
        if not isinstance(node.op, Attention):
            return None
        operands, factor = list(node.inputs), 1.0
        for side, x in enumerate(node.inputs[:2]):
            while not x.mapping.mask and (found := match(_SCALED, x.base)):
                by = float(scalar_value(found["by"]) or 0)
                if not _LEAST_SCALE < abs(by) < 1 / _LEAST_SCALE:
                    break
                factor *= by if x.base.op == Map("mul") else 1 / by
                x = operands[side] = found["x"].view(x.mapping)
        if operands == list(node.inputs):
            return None
        scale = constant(factor, dtypes.f32).broadcast([*node.shape[:2], operands[1].shape[1]])
        scaled = Formula("mul", (0, len(operands) - 2), dtypes.f32)
        op = replace(node.op, score=_on_products(node.op.score, scaled))
        return Tensor(op, [*operands, scale], node.shape, node.dtype)

    return graph.rewrite(rule)


def _on_products(formula: Formula | int, products: Formula) -> Formula | int:
    if isinstance(formula, int):
        return formula or products
    return replace(formula, operands=tuple(_on_products(x, products) for x in formula.operands))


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
