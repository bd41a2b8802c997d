"""Running a model on samples in the interpreter, to see what values its tensors take."""

from __future__ import annotations

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

import numpy as np

from gfxpack._calibration.ranges import Histogram
from gfxpack._calibration.samples import Batch, runs
from gfxpack._errors import Error, UsageError
from gfxpack._fusion.halving import holding_masks
from gfxpack._ir import dtypes
from gfxpack._ir.control import nested_graphs
from gfxpack._ir.dtypes import Array
from gfxpack._ir.graph import Graph
from gfxpack._ir.interpreter import interpret
from gfxpack._ir.primitives import Constant, Contract, Input, View
from gfxpack._ir.tensor import Tensor
from gfxpack._options import Calibration, Options
from gfxpack._passes.constants import fold_constants
from gfxpack._passes.layout import propagate_layout

log = logging.getLogger(__name__)

LEAST_SAMPLES = 2
_LARGEST_SAFE = 65504 / 2  # Other inputs will go somewhat further than the samples.
_DEFAULT_ESTIMATORS = {"int8": "percentile", "fp8": "minmax", "mxfp4": "minmax"}


def calibrate(
    entries: Mapping[str, Graph], batches: Sequence[Batch], options: Options
) -> dict[str, Calibration]:
    """Which nodes stay wide, and for quantised activations the range of each product's operands."""
    names = {name for graph in entries.values() for name in _node_names(graph)}
    for pattern in sorted(options.keep_fp32):
        if not any(_names(pattern, name) for name in names):
            raise UsageError(f"--keep-fp32 {pattern!r} matches no node that computes anything.")
    is_calibrated = bool(batches or options.calibration.ranges)
    if options.precision == "int8" and not is_calibrated:
        raise UsageError("--precision int8 needs sample inputs: add --calibration SAMPLES.npz.")
    if options.precision == "fp8" and not is_calibrated:
        log.warning("without --calibration only the weights are fp8, and arithmetic is fp16.")
    return {name: _calibrate(graph, batches, options) for name, graph in entries.items()}


def _calibrate(graph: Graph, batches: Sequence[Batch], options: Options) -> Calibration:
    pinned = {x for x in _node_names(graph) if any(_names(each, x) for each in options.keep_fp32)}
    if not batches or options.precision in (None, "bf16"):
        return Calibration(options.calibration.wide | pinned, options.calibration.ranges)
    usual = _DEFAULT_ESTIMATORS.get(options.precision or "")
    # Reading everything first reports bad data before the slow part.
    count = sum(max(map(_rows, inputs.values()), default=1) for _, inputs in runs(batches, graph))
    if count < (least := LEAST_SAMPLES if usual else 1):
        raise Error(
            f"calibration for {options.precision} needs at least {least} sample(s), not {count}; "
            "a few dozen are usual."
        )
    observer = _Observer(propagate_layout(fold_constants(graph)), counts=usual is not None)
    for label, inputs in runs(batches, graph):
        try:
            interpret(observer.graph, inputs, observer.watch)
        except Error as error:
            raise Error(f"on {label}, {str(error).rstrip('.')}.") from None
    if overflowing := sorted(observer.overflowing - pinned):
        others = f" and {len(overflowing) - 1} other node(s)" * (len(overflowing) > 1)
        log.warning("%r%s would overflow fp16, so fp32 is kept there.", overflowing[0], others)
    estimator = options.estimator or usual or ""
    ranges = {key: each.estimate(estimator) for key, each in observer.histograms.items()}
    return Calibration(frozenset(pinned | observer.overflowing), ranges, observer.means())


def _node_names(graph: Graph) -> set[str]:
    return {name for each in _graphs(graph) for node in each.nodes for name in node.sources}


def _names(pattern: str, name: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def _rows(values: Array) -> int:
    return len(values) if values.ndim else 1


def _graphs(graph: Graph) -> Iterator[Graph]:
    yield graph
    for node in graph.nodes:
        for inner in nested_graphs(node):
            yield from _graphs(inner)


class _Observer:
    def __init__(self, graph: Graph, counts: bool) -> None:
        self.graph, self.counts = graph, counts
        self.overflowing: set[str] = set()
        self.histograms: dict[str, Histogram] = defaultdict(Histogram)
        self.results: set[Tensor] = set()
        """Those of the model's nodes. What lies within one, fusion keeps wide if need be."""
        self.operands: dict[Tensor, list[tuple[str, int]]] = defaultdict(list)
        """Each tensor that products read, with their names and which operand it is."""
        self.averaged: dict[Tensor, list[str]] = defaultdict(list)
        self.sums: dict[Tensor, tuple[Array, int]] = {}
        """For the operands of products with weights: the sum of their rows, and their number."""
        for each in _graphs(graph):
            masks = holding_masks(each)
            for node, users in each.users.items():
                is_result = any(x is None or x.sources != node.sources for x in users)
                computes = not isinstance(node.op, Input | Constant | View)
                if is_result and computes and node.dtype == dtypes.f32 and node not in masks:
                    self.results.add(node)
                for side, x in enumerate(node.inputs if isinstance(node.op, Contract) else ()):
                    if dtypes.is_float(x.dtype) and not isinstance(x.base.op, Constant):
                        read = x if x.max_size < x.base.max_size else x.base
                        self.operands[read] += [(name, side) for name in node.sources]
                        if counts and isinstance(node.inputs[1 - side].base.op, Constant):
                            self.averaged[x] += [f"{name}:{side}" for name in node.sources]

    def means(self) -> dict[str, Array]:
        """Not for a node with several products, whose operands one name cannot tell apart."""
        uses = Counter(key for keys in self.averaged.values() for key in keys)
        return {
            key: total / rows
            for x, (total, rows) in self.sums.items()
            for key in self.averaged[x]
            if rows and uses[key] == 1
        }

    def watch(self, node: Tensor, values: Array) -> None:
        if node in self.averaged:
            total, rows = self.sums.get(node, (0, 0))
            self.sums[node] = (
                total + values.sum(1, np.float64, keepdims=True),
                rows + values.shape[1],
            )
        readers = self.operands.get(node, [])
        if not readers and node not in self.results:
            return
        peak = max(float(values.max(initial=0)), -float(values.min(initial=0)))
        if not np.isfinite(peak):
            if readers:
                raise Error(f"an operand of node {readers[0][0]!r} is not finite")
            peak = float(np.abs(values).max(initial=0, where=np.isfinite(values)))
        if peak > _LARGEST_SAFE and node.dtype == dtypes.f32:
            self.overflowing.update(node.sources, (name for name, _ in readers))
        for name, side in readers if self.counts else ():
            self.histograms[f"{name}:{side}"].add(values)
