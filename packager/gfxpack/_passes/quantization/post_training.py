"""Quantising a trained model's weights and tables, and the activations that were calibrated."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from gfxpack._ir import dtypes, ops
from gfxpack._ir.constant import SLICE_SIZE
from gfxpack._ir.dtypes import Array
from gfxpack._ir.folding import constant_of, fold
from gfxpack._ir.formats import Format, HalfStorage, OverflowCheck
from gfxpack._ir.graph import Graph, attribute
from gfxpack._ir.patterns import is_known
from gfxpack._ir.primitives import Constant, Contract, Gather, Map, View
from gfxpack._ir.stacks import stack_of
from gfxpack._ir.stored import map_rows
from gfxpack._ir.symbols import is_static
from gfxpack._ir.tensor import Tensor, constant
from gfxpack._options import Options
from gfxpack._passes.contractions import is_thin
from gfxpack._passes.precision import LEAST_TABLE_SIZE
from gfxpack._passes.quantization import rounding
from gfxpack._passes.quantization.activations import quantised
from gfxpack._passes.quantization.products import (
    Activations,
    Weights,
    can_multiply,
    float_product,
    narrow_product,
    picked_product,
)
from gfxpack._passes.simplify import simplify
from gfxpack._workers import map_in_order

_TYPES = (dtypes.f16, dtypes.bf16, dtypes.f32)
_VECTOR = 16
_MOST_GROWTH = 3  # How much padding may enlarge weights, as in a transposed convolution.
_LEAST_TABLE_ROW = 16  # Shorter rows would not pay for their scales.


def quantise(graph: Graph, options: Options) -> Graph:
    """Quantise weights and tables, and the operands of products that were calibrated."""
    quantiser = _Quantiser(graph, options)
    graph = simplify(graph.rewrite(quantiser.rule))
    return replace(graph, formats={**_scaled_terms(graph), **graph.formats})


def _scaled_terms(graph: Graph) -> dict[Tensor, Format]:
    """A sum is quantised term by term. A term that is stored, such as a shortcut, fits in fp16."""
    terms = [x.inputs[0] for x in graph.nodes if x.op == Map("saturate")]
    for term in terms:
        is_new = isinstance(term.op, Map) and term not in graph.formats
        terms += [x.base for x in term.inputs if is_new and term.op != Map("mul")]
    own = Format(dtypes.f16, check=OverflowCheck.INFINITE_RESULT, storage=HalfStorage.ALWAYS)
    return {x: own for x in terms if x.op == Map("mul") and x.dtype == dtypes.f32}


class _Quantiser:
    def __init__(self, graph: Graph, options: Options) -> None:
        self.graph, self.options = graph, options
        is_float = options.precision in ("fp8", "mxfp4")
        self.dtype = np.dtype(options.float8) if is_float else dtypes.i8
        free = [x for x in graph.nodes if x.dtype in _TYPES and not _is_exact(graph, x)]
        self.stacks = {x: stack for x in free if (stack := _expert_weights(x))}
        """For each product with the weights of experts, those of all the experts."""
        routers = _routers(self.stacks)
        free = [x for x in free if x not in routers]
        self.lookups = {x: _rows_of(x.inputs[0]) for x in free if _reads_table(x)}
        """For each gather from a table, the table's rows."""
        self.tables = {rows: rows for rows in self.lookups.values()}
        self.sides = {
            x: side
            for x in free
            if (side := _activation_side(x)) is not None and self._can_hold(x.inputs[1 - side])
        }
        """For each product with weights, the number of its other operand."""
        self.readers: dict[Tensor, list[Tensor]] = defaultdict(list)
        """For each tensor that is to be quantised, the products that will read it so."""
        for product, side in self.sides.items():
            if self._bounds(product) and _gains_from_quantising(product, product.inputs[side]):
                self.readers[product.inputs[side].base].append(product)
        self.activations: dict[Tensor, Activations] = {}
        self.shared: set[Tensor] = set()
        self.weights = {x: constant_of(x.inputs[1 - side]) for x, side in self.sides.items()}
        # A large matrix keeps all cores busy with its own slices. Small ones are shared out here.
        small = dict.fromkeys(x for x in self.weights.values() if x.size <= SLICE_SIZE)
        self.rounded = dict(zip(small, map_in_order(self._rounded, small), strict=True))

    def rule(self, node: Tensor, original: Tensor) -> Tensor:
        if original in self.lookups:
            node = _look_up(node, rounding.to_int8(self.tables[self.lookups[original]]))
        elif original in self.stacks:
            node = picked_product(node, self._rounded(self.stacks[original]).dequantised())
        elif original in self.sides:
            node = self._product(node, original)
        if original in self.readers:
            return self._quantise(node, original)
        if len(self.graph.users[original]) > 1:
            self.shared.add(node)
        return node

    def _can_hold(self, weights: Tensor) -> bool:
        """Grouped weights are dequantised to fp16 before the product, so they must fit in it."""
        stored = weights.base.op
        assert isinstance(stored, Constant)
        is_grouped = self.options.precision in ("int4", "mxfp4")
        return not is_grouped or stored.has_range_for(dtypes.f16)

    def _bounds(self, product: Tensor) -> list[tuple[float, float]]:
        keys = (f"{name}:{self.sides[product]}" for name in product.sources)
        ranges = self.options.calibration.ranges
        return [ranges[key] for key in keys if key in ranges]

    def _mean(self, product: Tensor) -> Array | None:
        side, means = self.sides[product], self.options.calibration.means
        groups, _, k = product.inputs[side].shape
        found = (means.get(f"{name}:{side}") for name in product.sources)
        return next((x for x in found if x is not None and x.shape == (groups, 1, k)), None)

    def _quantise(self, node: Tensor, original: Tensor) -> Tensor:
        """Quantise a tensor for the products that read it. Returns what its other readers see."""
        products = self.readers[original]
        operands = [x.inputs[self.sides[x]] for x in products]
        lows, highs = zip(*(pair for x in products for pair in self._bounds(x)), strict=True)
        others = _readers(self.graph, original).difference(products)
        # A rectified tensor spends all 256 values on one sign. That is precise enough for a
        # shortcut to read them too, and then the floats need not be stored.
        stands_in = (
            self.dtype == dtypes.i8
            and min(lows) >= 0
            and any(x.max_size >= node.max_size for x in operands)
            and all(x and not _is_exact(self.graph, x) for x in (original, *others))
            and original.stage > 0
        )
        if others and not stands_in:
            self.shared.add(node)
        padded = any(x.mapping.mask for x in operands)
        result = quantised(node, (min(lows), max(highs)), self.dtype, padded, self.shared)
        attribute([result.values], original.sources or products[0].sources)
        self.activations[original] = result
        return result.dequantised().cast(node.dtype) if stands_in else node

    def _product(self, node: Tensor, original: Tensor) -> Tensor:
        assert isinstance(node.op, Contract)
        side = self.sides[original]
        operand, values = original.inputs[side], self.weights[original]
        weights = self.rounded.get(values) or self._rounded(values)
        if original in self.readers.get(operand.base, ()) and can_multiply(self.dtype, weights):
            x = self.activations[operand.base]
            result = narrow_product(
                x.through(operand.op) if isinstance(operand.op, View) else x, weights
            )
        else:
            result = float_product(node.inputs[side], weights, node.op.operand_type)
        if (mean := self._mean(original)) is not None:
            result += _bias_correction(mean, values, weights)
        result = result.cast(node.dtype)
        attribute([result], original.sources)
        return result.transpose((0, 2, 1)) if side else result

    def _rounded(self, values: Constant) -> Weights:
        if values in self.tables:  # Tied weights share the table's int8 values.
            return rounding.to_int8(self.tables[values])
        match self.options.precision:
            case "int4":
                return rounding.to_int4(values, self.options.group_size)
            case "mxfp4":
                return rounding.to_mxfp4(values)
            case "fp8":
                return rounding.to_float8(values, self.dtype)
        return rounding.to_int8(values)


def _bias_correction(mean: Array, values: Constant, rounded: Weights) -> Tensor:
    """What rounding the weights takes from a product whose other operand is its `mean` row."""
    lost = constant_of(constant(values).cast(dtypes.f32) - rounded.dequantised())
    column = mean.astype(dtypes.f32).transpose(0, 2, 1)
    (correction,) = map_rows(lost, lambda box, x: [np.ascontiguousarray(x) @ column[box[0]]])
    return fold(constant(correction).transpose((0, 2, 1)))


def _is_exact(graph: Graph, node: Tensor) -> bool:
    return node in graph.formats and graph.formats[node].is_exact


def _readers(graph: Graph, node: Tensor) -> set[Tensor | None]:
    """The users of `node`, looking through views. None stands for being an output."""
    return {
        reader
        for user in graph.users[node]
        for reader in (_readers(graph, user) if user and isinstance(user.op, View) else [user])
    }


def _activation_side(node: Tensor) -> int | None:
    """Which operand is not the weights, if this is a product whose weights are to be quantised.

    Depthwise convolutions and a first convolution over a picture's few channels are left alone.
    Their weights are few and sensitive, and their loads would not be vectors.
    """
    if not isinstance(node.op, Contract) or (is_thin(node) and node.shape[0] != 1):
        return None
    for side, weights in enumerate(reversed(node.inputs)):
        x = node.inputs[side]
        is_picture = x.stage == 0 and x.max_size > x.base.max_size and x.shape[2] % _VECTOR != 0
        if _are_weights(weights) and not is_known(x) and not is_picture:
            return side
    return None


def _expert_weights(node: Tensor) -> Constant | None:
    """The stack that a product picks its weights from, if fp16 can hold them once dequantised."""
    stack = stack_of(node.inputs[1]) if isinstance(node.op, Contract) else None
    stored = stack.inputs[0] if stack and stack.op == Map("cast") else stack
    if stored is None or not _are_weights(stored):
        return None
    values = constant_of(stored)
    return values if values.has_range_for(dtypes.f16) else None


def _routers(products: Iterable[Tensor]) -> set[Tensor]:
    """The products that choose their experts. They are small, and rounding changes the choice."""
    pending, seen = [product.inputs[1].base.inputs[1] for product in products], set[Tensor]()
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            pending += [] if isinstance(node.op, Contract) else node.inputs
    return {node for node in seen if isinstance(node.op, Contract)}


def _are_weights(x: Tensor) -> bool:
    stored = x.base.op
    fits = x.dtype in _TYPES and 0 < x.max_size <= _MOST_GROWTH * x.base.max_size and is_static(x)
    return fits and isinstance(stored, Constant) and stored.is_finite


def _gains_from_quantising(product: Tensor, operand: Tensor) -> bool:
    """A matrix-vector product gains nothing, since loading its weights takes all its time."""
    return not is_thin(product) and not operand.fill


def _reads_table(node: Tensor) -> bool:
    """A table whose largest value is 1 holds the sines and cosines of positions, and is left."""
    if node.op != Gather() or not _are_weights(table := node.inputs[0]):
        return False
    if table.max_size < LEAST_TABLE_SIZE or table.rank < 2:
        return False
    rows = _rows_of(table)
    return rows.shape[-1] >= _LEAST_TABLE_ROW and not 0.9999 < rows.largest <= 1


def _rows_of(table: Tensor) -> Constant:
    """The table in the shape of a product's weights, so that tied weights are equal to it."""
    return constant_of(table.reshape((1, -1, table.shape[-1])))


def _look_up(node: Tensor, rows: Weights) -> Tensor:
    """The gather `node`, from a table that is quantised with a scale for each row."""
    table, *indices = node.inputs
    values, scales = constant(rows.values), constant(rows.scales).reshape((*table.shape[:-1], 1))
    if table.rank == 2:  # A reshaped table would be folded into a second copy.
        picked = ops.gather(values, [ops.iota(node.shape, lambda _: 0), *indices])
    else:
        picked = ops.gather(values.reshape(table.shape), indices)
    factors = ops.gather(scales.broadcast(table.shape), indices)
    return (picked.cast(dtypes.f32) * factors).cast(node.dtype)
