"""Watching a graph in the interpreter, to see what values its tensors take."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from gfxpack._errors import Error
from gfxpack._ir import dtypes
from gfxpack._ir.control import nested_graphs
from gfxpack._ir.dtypes import Array
from gfxpack._ir.formats import Format, HalfStorage
from gfxpack._ir.graph import Graph
from gfxpack._ir.primitives import Constant, Contract
from gfxpack._ir.tensor import Tensor
from gfxpack._options import Options
from gfxpack._passes.calibration.ranges import Histogram
from gfxpack._passes.precision import HIGHEST, find_formats

_LEAST_MAGNITUDE = 2.0**-11  # Below this, much of a tensor would be subnormal in fp16.


def all_graphs(graph: Graph) -> Iterator[Graph]:
    yield graph
    for node in graph.nodes:
        for inner in nested_graphs(node):
            yield from all_graphs(inner)


class Observer:
    """Operands go by `NODE:SIDE`, where the side is 0 or 1."""

    def __init__(self, graph: Graph, quantises: bool) -> None:
        self.overflowing: set[str] = set()
        """The nodes whose values, or whose operands, came close to fp16's largest number."""
        self.underflowing: set[str] = set()
        """Those with a tensor that was all tiny on some sample, and not all zero."""
        self.histograms: dict[str, Histogram] = defaultdict(Histogram)
        self._quantises = quantises
        self._formats: dict[Tensor, Format] = {}
        self._results: set[Tensor] = set()
        self._readers: dict[Tensor, list[tuple[str, int]]] = defaultdict(list)
        """For each tensor that products read: their names, and which operand it is."""
        self._averaged: dict[Tensor, list[str]] = defaultdict(list)
        self._sums: dict[Tensor, tuple[Array, int]] = {}
        """For the operands of products with weights: the sum of their rows, and their number."""
        for each in all_graphs(graph):
            self._formats |= find_formats(each, Options("fp16"), reads_weights=True)
            self._results.update(_stored_results(each, self._formats))
            for node in each.nodes:
                if isinstance(node.op, Contract):
                    self._note_operands(node)

    def means(self) -> dict[str, Array]:
        """Not for a node with several products, whose operands one name cannot tell apart."""
        uses = Counter(key for keys in self._averaged.values() for key in keys)
        return {
            key: total / rows
            for x, (total, rows) in self._sums.items()
            for key in self._averaged[x]
            if rows and uses[key] == 1
        }

    def watch(self, node: Tensor, values: Array) -> None:
        if node in self._averaged:
            total, rows = self._sums.get(node, (0, 0))
            own = values.sum(1, np.float64, keepdims=True)
            self._sums[node] = total + own, rows + values.shape[1]
        readers = self._readers.get(node, [])
        if not readers and node not in self._results:
            return
        largest = max(float(values.max(initial=0)), -float(values.min(initial=0)))
        if not np.isfinite(largest):
            if readers:
                raise Error(f"an operand of node {readers[0][0]!r} is not finite")
            largest = float(np.abs(values).max(initial=0, where=np.isfinite(values)))
        if node.dtype == dtypes.f32 and (own := self._formats[node.base]).dtype:
            names = {*node.sources, *(x for x, _ in readers)}
            held = math.ldexp(largest, -own.exponent)
            if held > HIGHEST:
                self.overflowing |= names
            elif 0 < held < _LEAST_MAGNITUDE:
                self.underflowing |= names
        if self._quantises:
            for name, side in readers:
                self.histograms[f"{name}:{side}"].add(values)

    def _note_operands(self, product: Tensor) -> None:
        for side, x in enumerate(product.inputs):
            if dtypes.is_float(x.dtype) and not isinstance(x.base.op, Constant):
                read = x if x.max_size < x.base.max_size else x.base
                self._readers[read] += [(name, side) for name in product.sources]
                if self._quantises and isinstance(product.inputs[1 - side].base.op, Constant):
                    self._averaged[x] += [f"{name}:{side}" for name in product.sources]


def _stored_results(graph: Graph, formats: Mapping[Tensor, Format]) -> Iterator[Tensor]:
    """Those of the model's nodes, and of products within one, that may be stored in fp16."""
    for node, users in graph.users.items():
        is_result = any(x is None or x.sources != node.sources for x in users)
        is_halved = node in formats and formats[node].storage == HalfStorage.ALWAYS
        if is_halved and (is_result or isinstance(node.op, Contract)) and node.base is node:
            yield node
