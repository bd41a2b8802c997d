"""Sparing the host its wait for a size that the data decides, where no output has that size.

Tensors of such a size are computed at its bound instead, and the size stays a number on the device.
So a detector that pads its boxes to a fixed count runs with no wait before its end.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from operator import add, mul

from gfxpack._frontends.onnx.operators.formulas import clamp
from gfxpack._ir import control, ops
from gfxpack._ir import index as ix
from gfxpack._ir.graph import Graph, attribute
from gfxpack._ir.index import Operation, Size, Variable
from gfxpack._ir.indexmap import Index, Shape, axes, bind
from gfxpack._ir.primitives import Concat, Gather, Iota, Map, ReadSize, Scatter, View
from gfxpack._ir.symbols import needed_symbols
from gfxpack._ir.tensor import Tensor, apply

_MOST_ELEMENTS = 1 << 18  # Of one tensor at the bound. More would cost more than a wait.
_FUNCTIONS = {"//": "div", "%": "rem", "min": "min", "max": "max"}


class _MustWaitError(Exception):
    """Something needs the host to know the size."""


def without_waits(graph: Graph, sizes: Container[Variable]) -> Graph:
    """Only for the symbols in `sizes`. A check that waits keeps later kernels within bounds."""
    for position in reversed(range(len(graph.sizes))):
        read = graph.sizes[position]
        assert isinstance(read.op, ReadSize)
        if (symbol := read.op.symbol) in sizes and symbol.low < symbol.high:
            with suppress(_MustWaitError):
                graph = _Padder(symbol).rewrite(graph)
    return graph


class _Padder:
    """Pads tensors to the size's bound. The true values come first along each axis."""

    def __init__(self, symbol: Variable) -> None:
        self._symbol = symbol
        self._size: Tensor

    def rewrite(self, graph: Graph) -> Graph:
        if any(self._varies(*x.shape) for x in graph.outputs.values()):
            raise _MustWaitError
        new: dict[Tensor, Tensor] = {}
        for node in graph.nodes:
            inputs = [new[x] for x in node.inputs]
            if isinstance(node.op, ReadSize) and node.op.symbol == self._symbol:
                new[node] = self._check(inputs[0], node.op.message)
            elif self._is_needed(node) or any(self._varies(*x.shape) for x in node.inputs):
                new[node] = self._padded(node, inputs)
            else:
                new[node] = node.with_inputs(inputs)
            if new[node] is not node:
                attribute([new[node]], node.sources)
        outputs = {name: new[x] for name, x in graph.outputs.items()}
        return replace(graph, outputs=outputs, sizes=tuple(new[x] for x in graph.sizes))

    def _check(self, value: Tensor, message: str) -> Tensor:
        """A size past its bounds still fails the run."""
        self._size = clamp(value, self._symbol.low, self._symbol.high)
        check = Variable(f"{self._symbol.name}:check", 0, 0)
        return control.read_size(apply("ne", value, self._size), check, message)

    def _padded(self, node: Tensor, inputs: Sequence[Tensor]) -> Tensor:
        shape = tuple(ix.high(size) if self._varies(size) else size for size in node.shape)
        if not 0 < node.max_size <= _MOST_ELEMENTS or any(0 in x.shape for x in inputs):
            raise _MustWaitError
        at = axes(shape)
        match node.op:
            case Iota(value):
                return self._computed(ix.substitute(value, bind(node.shape, at)), shape)
            case Map():
                return Tensor(node.op, inputs, shape, node.dtype)
            case Scatter() if not self._varies(*node.inputs[2].shape):
                return Tensor(node.op, inputs, shape, node.dtype)
            case View(mapping, fill):
                mask = [ix.substitute(x, bind(node.shape, at)) for x in mapping.mask]
                moved = self._moved(inputs[0], shape, mapping(at))
                return ops.where(self._holds(mask, shape), moved, fill) if mask else moved
            case Concat(axis):
                return self._joined(node, inputs, shape, axis)
            case Gather() if all(map(self._is_safe, node.inputs[0].shape, node.inputs[1:])):
                inside = [n - 1 - i for i, n in zip(at, node.shape, strict=True) if self._varies(n)]
                is_real = self._holds(inside, shape)
                return ops.gather(inputs[0], [ops.where(is_real, x, 0) for x in inputs[1:]])
        raise _MustWaitError

    def _is_safe(self, extent: Size, indices: Tensor) -> bool:
        """Whether element 0 exists, and padding cannot hide an index that is out of range."""
        if not self._varies(extent):
            return ix.low(extent) > 0
        value = indices.op.value if isinstance(indices.op, Iota) else -1
        return ix.at_most(0, value) and ix.at_most(value + 1, extent)

    def _joined(self, node: Tensor, parts: Sequence[Tensor], shape: Shape, axis: int) -> Tensor:
        if not self._varies(node.shape[axis], *(x.shape[axis] for x in node.inputs)):
            return ops.concat(parts, axis)
        index, result = list(axes(shape)), None
        for original, part in zip(node.inputs, parts, strict=True):
            moved = self._moved(part, shape, tuple(index))
            result = ops.where(self._holds([index[axis]], shape), moved, result or moved)
            index[axis] -= original.shape[axis]
        assert result
        return result

    def _moved(self, x: Tensor, shape: Shape, index: Index) -> Tensor:
        """`x[index]`, and any value where that is outside it."""
        if not self._varies(*index):
            return ops.reindex(x, shape, lambda _: index, 0)
        if min(map(ix.low, x.shape)) < 1:
            raise _MustWaitError
        pairs = zip(index, x.shape, strict=True)
        return ops.gather(x, [clamp(self._computed(i, shape), 0, n - 1) for i, n in pairs])

    def _holds(self, mask: Sequence[Size], shape: Shape) -> Tensor:
        return self._computed(reduce(ix.minimum, mask or [0]), shape) >= 0

    def _computed(self, value: Size, shape: Shape) -> Tensor:
        """An expression's values, with the size taken from the device."""
        if not self._varies(value):
            return ops.iota(shape, lambda _: value)
        terms = [
            reduce(
                mul, (self._factor(atom, shape) for atom in atoms), self._computed(factor, shape)
            )
            for atoms, factor in ix.terms(value).items()
        ]
        return reduce(add, terms)

    def _factor(self, atom: Variable | Operation, shape: Shape) -> Tensor:
        if atom == self._symbol:
            return self._size.broadcast(shape)
        if isinstance(atom, Variable):
            if self._symbol in ix.free_symbols(atom):
                raise _MustWaitError  # Only the host derives a size from others.
            return self._computed(ix.of(atom), shape)
        if atom.operator in "//%" and (ix.low(atom.left) < 0 or ix.low(atom.right) < 1):
            raise _MustWaitError
        operands = (self._computed(x, shape) for x in (atom.left, atom.right))
        return apply(_FUNCTIONS[atom.operator], *operands)

    def _is_needed(self, node: Tensor) -> bool:
        return self._symbol in ix.free_symbols(*needed_symbols(node))

    def _varies(self, *sizes: Size) -> bool:
        return self._symbol in ix.free_symbols(*sizes)
