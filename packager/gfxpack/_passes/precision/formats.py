"""Deciding each fp32 tensor's format from what it is for, and from how large or small it can be."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from gfxpack._ir import dtypes
from gfxpack._ir.control import nested_graphs
from gfxpack._ir.formats import Format, HalfStorage, Need, OverflowCheck
from gfxpack._ir.graph import Graph
from gfxpack._ir.primitives import (
    TRANSCENDENTALS,
    Attention,
    Contract,
    If,
    Loop,
    Map,
    Reduce,
    Result,
    Scan,
    Scatter,
    View,
)
from gfxpack._ir.tensor import Tensor
from gfxpack._options import Options
from gfxpack._passes.contractions import is_thin
from gfxpack._passes.precision.needs import find_needs
from gfxpack._passes.precision.ranges import HIGHEST, LEAST_TYPICAL, Range, find_ranges

_SMALL_SIZE = 1024  # Statistics and scalars. Narrowing them would save next to nothing.
_EXPONENT_STEP = 4  # Few distinct scales, so that equal layers still share a kernel.
_MOST_EXPONENT = 40  # The scales of a product's operands multiply, and must fit in fp32.
_MOST_STORED_EXPONENT = 8
"""A larger scale relies on the estimated typical size, so only a product's operand gets one."""
_TYPICAL_SIZES = 2.0**-11, 2.0**11
"""A tensor keeps fp32 if its scaled values are smaller than these, or larger and unbounded."""


def choose_formats(graph: Graph, options: Options) -> Graph:
    """Note how far each tensor may be narrowed, and tell branches and loops what they are for."""
    needs = find_needs(graph)
    graph = replace(graph, formats=_formats(graph, needs, options, reads_weights=True))

    def told(inner: Graph) -> Graph:
        wanted = {x: Format(None, need=needs[x]) for x in inner.outputs.values() if needs[x]}
        is_known = all(x in inner.formats for x in wanted)
        return inner if is_known else replace(inner, formats=wanted)

    def rule(node: Tensor, _: Tensor) -> Tensor | None:
        before = nested_graphs(node)
        after = [told(inner) for inner in before]
        if all(new is old for new, old in zip(after, before, strict=True)):
            return None
        op = replace(node.op, body=after[0]) if isinstance(node.op, Loop) else If(*after)
        return Tensor(op, node.inputs, node.shape, node.dtype)

    return graph.rewrite(rule)


def find_formats(graph: Graph, options: Options, reads_weights: bool) -> dict[Tensor, Format]:
    """The formats of a graph that the passes have yet to see."""
    return _formats(graph, find_needs(graph), options, reads_weights)


def _formats(
    graph: Graph, needs: dict[Tensor, Need], options: Options, reads_weights: bool
) -> dict[Tensor, Format]:
    is_bfloat = options.precision == "bf16"
    ranges = find_ranges(graph, reads_weights and not is_bfloat)
    pinned = {x for x in graph.nodes if not options.calibration.wide.isdisjoint(x.sources)}
    wide = {*pinned, *(y for node in pinned for x in node.inputs for y in (x, x.base))}
    infinite, formats = _maybe_infinite(graph, ranges), {}
    for peers in _alike(graph):
        found = [ranges[node] for node in peers]
        owns = (
            map(_bfloat, found)
            if is_bfloat
            else _shared_halves(found, _check(peers, ranges, infinite))
        )
        for node, own in zip(peers, owns, strict=True):
            is_wide = node.dtype != dtypes.f32 or needs[node] or node in wide
            storage = HalfStorage.NEVER if is_wide else _storage(node, own)
            formats[node] = replace(
                own, storage=storage, need=needs[node], is_pinned=node in pinned
            )
    return formats


def _alike(graph: Graph) -> Iterable[list[Tensor]]:
    """The float nodes, in classes of those that have the same place in their layers."""
    classes: dict[object, list[Tensor]] = defaultdict(list)
    for node in graph.nodes:
        if dtypes.is_float(node.dtype):
            around = (*(x.base for x in node.inputs), node, *filter(None, graph.users[node]))
            kinds = (x.op if isinstance(x.op, Map) else type(x.op) for x in around)
            classes[node if node.stage == 0 else (node.shape, *kinds)].append(node)
    return classes.values()


def _maybe_infinite(graph: Graph, ranges: Mapping[Tensor, Range]) -> set[Tensor]:
    """What could hold an infinity on purpose, as a mask does. A product of one has no meaning."""
    found: set[Tensor] = set()
    for node in graph.nodes:
        match node.op:
            case Contract() | Attention():
                continue
            case Map("div"):
                is_source = ranges[node.inputs[1]].low <= 0 <= ranges[node.inputs[1]].high
            case Map(function):
                is_source = function in TRANSCENDENTALS or function in ("rsqrt", "bitcast")
            case View(fill=fill):
                is_source = math.isinf(fill)
            case _:
                is_source = not node.inputs or isinstance(node.op, Result)
        if not ranges[node].is_proven and (is_source or not found.isdisjoint(node.inputs)):
            found.add(node)
    return found


def _check(
    peers: Sequence[Tensor], ranges: Mapping[Tensor, Range], infinite: set[Tensor]
) -> OverflowCheck:
    if all(ranges[node].is_proven for node in peers):
        return OverflowCheck.NONE
    is_finite = infinite.isdisjoint(peers)
    return OverflowCheck.INFINITE_RESULT if is_finite else OverflowCheck.FINITE_SOURCE


def _bfloat(found: Range) -> Format:
    return Format(None if found.has_mask else dtypes.bf16)


def _shared_halves(peers: Sequence[Range], check: OverflowCheck) -> Iterator[Format]:
    """Equal layers get equal formats where that is safe, so that they still share a kernel."""
    formats = list(map(_half, peers))
    usual = max((x.exponent for x in formats if x.exponent <= _MOST_STORED_EXPONENT), default=0)
    for found, own in zip(peers, formats, strict=True):
        can_follow = found.reach > 0 and math.ldexp(found.typical, -usual) >= LEAST_TYPICAL
        exponent = max(own.exponent, usual) if can_follow else own.exponent
        yield replace(own, exponent=exponent, check=check) if own.dtype else own


def _half(found: Range) -> Format:
    """fp16, scaled down by as little as the bound allows, or up if the values are tiny."""
    if found.has_mask or found.is_spread or not math.isfinite(found.reach + found.typical):
        return Format(None)
    exponent = 0
    if found.reach > HIGHEST:
        exponent = math.ceil(math.log2(found.reach / HIGHEST))
    elif found.is_proven and 0 < found.typical < LEAST_TYPICAL:
        least = max(found.reach / HIGHEST, found.typical)
        exponent = math.ceil(math.log2(least) / _EXPONENT_STEP) * _EXPONENT_STEP
    typical, (lowest, highest) = math.ldexp(found.typical, -exponent), _TYPICAL_SIZES
    if 0 < typical < lowest or (typical > highest and found.typical > found.reach):
        return Format(None)
    if abs(exponent) > _MOST_EXPONENT:
        return Format(None)
    return Format(dtypes.f16, exponent)


def _storage(node: Tensor, own: Format) -> HalfStorage:
    if own.dtype is None:
        return HalfStorage.NEVER
    is_minor = node.stage == 0 or node.max_size <= _SMALL_SIZE
    if is_minor or own.exponent > _MOST_STORED_EXPONENT or _is_accumulator(node):
        return HalfStorage.FOR_PRODUCTS
    return HalfStorage.ALWAYS


def _is_accumulator(node: Tensor) -> bool:
    """Whether it is a bare total, which grows with the number of its terms."""
    if isinstance(node.op, Reduce | Scan | Scatter):
        return node.op.kind == "sum"
    if isinstance(node.op, Contract):
        return is_thin(node) or dtypes.is_narrow(node.op.operand_type)
    return node.op == Map("cast") and node.inputs[0].dtype == dtypes.i32
