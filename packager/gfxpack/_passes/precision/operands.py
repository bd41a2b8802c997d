"""Giving products 16-bit operands, and tables 16-bit rows, where their formats allow."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gfxpack._ir import dtypes
from gfxpack._ir.dtypes import DType
from gfxpack._ir.folding import constant_of, fold
from gfxpack._ir.formats import Format
from gfxpack._ir.graph import Graph
from gfxpack._ir.primitives import Attention, ClampedGather, Constant, Contract, Gather
from gfxpack._ir.stacks import from_stack, stack_of
from gfxpack._ir.tensor import Tensor, apply, constant, times_power_of_two
from gfxpack._options import Options
from gfxpack._passes.attention import with_scaled_scores
from gfxpack._passes.contractions import is_thin
from gfxpack._passes.precision.ranges import LEAST_TYPICAL

LEAST_TABLE_SIZE = 1 << 14  # Smaller ones often hold coordinates, and are not worth narrowing.
_LEAST_SPREAD = 1 << 4
_LEAST_EXPONENT = -80


def use_half_operands(graph: Graph, options: Options) -> Graph:
    """Matrix products and tables take 16 bits. An operand's scale is undone in the result."""
    narrower = _Narrower(graph, dtypes.bf16 if options.precision == "bf16" else dtypes.f16)
    narrowed = graph.rewrite(narrower.rule)
    return replace(narrowed, formats={**narrowed.formats, **narrower.added})


class _Narrower:
    def __init__(self, graph: Graph, dtype: DType) -> None:
        self.graph, self.dtype = graph, dtype
        self.narrowed: dict[Tensor, Tensor] = {}
        self.added: dict[Tensor, Format] = {}
        """The formats of the scaled operands."""
        self.heads = _heads(graph) if dtype == dtypes.f16 else set()

    def rule(self, node: Tensor, original: Tensor) -> Tensor | None:
        if node.dtype != dtypes.f32 or self._format(original).is_exact:
            return None
        match node.op:
            case Contract(dtypes.f32) | Attention(dtypes.f32):
                return self._product(node, original)
            case ClampedGather():  # Its matrices are narrowed with the product that reads them.
                return None
            case Gather() if _is_weight(table := node.inputs[0]):
                # The scales of a quantised table have no format, and may be of any size.
                own = self.graph.formats.get(original.inputs[0].base, Format(None))
                if table.max_size >= LEAST_TABLE_SIZE and _fits(table, own) and not own.need:
                    operands = [self._operand(table, own), *node.inputs[1:]]
                    rows = Tensor(node.op, operands, node.shape, self.dtype)
                    return times_power_of_two(rows.cast(node.dtype), own.exponent)
        return None

    def _product(self, node: Tensor, original: Tensor) -> Tensor | None:
        assert isinstance(node.op, Contract | Attention)
        operands, exponents = list(node.inputs), [0, 0, 0]
        # A matrix-vector product multiplies in fp32, so only its weights are narrowed.
        is_vector = isinstance(node.op, Contract) and is_thin(node)
        for side, x in enumerate(original.inputs[:3]):
            stack = stack_of(operands[side])
            if stack and _is_weight(stack):
                own = self._format(x.base.inputs[0].base)
                if not own.dtype:
                    return None
                narrowed = from_stack(operands[side], self._operand(stack, own))
                operands[side], exponents[side] = narrowed, own.exponent
            elif _is_weight(x) or not is_vector:
                own = self._format(x.base)
                if not _fits(x, own) or not self._format(x).dtype:
                    return None
                operands[side], exponents[side] = self._operand(operands[side], own), own.exponent
        scales = _row_scales(node.inputs[1]) if original in self.heads else None
        if scales:
            operands[1], exponents[1] = fold((node.inputs[1] / scales).cast(self.dtype)), 0
        result = Tensor(replace(node.op, operand_type=self.dtype), operands, node.shape, node.dtype)
        if isinstance(node.op, Contract):
            result = result * fold(scales.transpose((0, 2, 1))) if scales else result
            return times_power_of_two(result, sum(exponents))
        if exponent := exponents[0] + exponents[1]:
            result = with_scaled_scores(result, operands, 2.0**exponent)
        return times_power_of_two(result, exponents[2])

    def _operand(self, x: Tensor, own: Format) -> Tensor:
        base = x.base
        if base not in self.narrowed:
            scaled = times_power_of_two(base, -own.exponent)
            self.narrowed[base] = fold(scaled.cast(self.dtype)) if _is_weight(x) else scaled
            if own.exponent and not _is_weight(x):
                scaled.sources = base.sources
                self.added[scaled] = replace(own, exponent=0)
        narrowed = self.narrowed[base]
        if narrowed is base:
            return x
        return narrowed.view(x.mapping, x.fill * 2.0**-own.exponent)

    def _format(self, x: Tensor) -> Format:
        """Quantised weights, and their products, came after the analysis. They fit as they are."""
        own = self.graph.formats.get(x, Format(self.dtype))
        return own if x.dtype == dtypes.f32 else replace(own, exponent=0)


def _fits(x: Tensor, own: Format) -> bool:
    """Whether the format of `x`'s base has 16 bits, and also holds any padding that `x` adds."""
    fill = abs(x.fill) * 2.0**-own.exponent
    return own.dtype is not None and not dtypes.saturation(own.dtype)[1] < fill < np.inf


def _heads(graph: Graph) -> set[Tensor]:
    """The contractions that reach an output with no other product on the way."""
    found = set(graph.outputs.values())
    for node in reversed(graph.nodes):
        if node in found and not isinstance(node.op, Contract | Attention):
            found.update(node.inputs)
    return {node for node in found if isinstance(node.op, Contract)}


def _row_scales(weights: Tensor) -> Tensor | None:
    """A power of two for each row, if some are tiny beside the rest.

    Within a network such a row is a dead channel. In a head it is an output, which counts.
    """
    if not isinstance(weights.op, Constant) or not _is_weight(weights):
        return None
    largest = constant_of(apply("abs", weights).max(-1, keepdims=True)).array
    is_tiny = (largest > 0) & (largest < LEAST_TYPICAL)
    if not is_tiny.any() or largest.max() < _LEAST_SPREAD * largest[is_tiny].min():
        return None
    exponents = np.where(is_tiny, np.maximum(np.frexp(largest)[1], _LEAST_EXPONENT), 0)
    return constant(np.exp2(exponents), dtypes.f32)


def _is_weight(x: Tensor) -> bool:
    return isinstance(x.base.op, Constant) and x.dtype == dtypes.f32
