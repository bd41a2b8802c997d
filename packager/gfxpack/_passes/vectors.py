"""Moving views back through reductions, so that more work shares a matrix-vector kernel.

Such a kernel waits for memory and for its launch, so repeating some arithmetic in it is free.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from functools import partial

from gfxpack._ir import dtypes
from gfxpack._ir import index as ix
from gfxpack._ir.formats import Format
from gfxpack._ir.graph import Graph
from gfxpack._ir.indexmap import IndexMap
from gfxpack._ir.primitives import Constant, Elementwise, Map, Reduce, View
from gfxpack._ir.tensor import Tensor
from gfxpack._passes.users import slices_of

_MOST_MOVED_NODES = 48
_MOST_REPEATED_ELEMENTS = 1 << 22  # Past this, the repetitions take longer than a launch.
_VECTOR = 8


def reduce_slices_apart(graph: Graph) -> Graph:
    """Reduce equal slices, such as gate and up, separately, so that one thread has both."""
    movers: dict[Tensor, _Mover] = {}
    for node in graph.nodes:
        slices = slices_of(graph, node)
        if len(slices) < 2 or len({x.shape for x in slices}) > 1:
            continue
        if slices[0].size * len(slices) == node.size and all(map(_repeats_nothing, slices)):
            moved = _only_feeding(graph, slices, _repeats_nothing)
            if any(isinstance(x.op, Reduce) for x in moved):
                movers |= dict.fromkeys(slices, _Mover(moved))
    return _move(graph, movers)


def repeat_statistics(graph: Graph) -> Graph:
    """Repeat a norm in each row of the matrix-vector product after it, which saves a launch."""
    movers: dict[Tensor, _Mover] = {}
    varying = _made_from(graph, lambda x: not isinstance(x.op, Constant))
    packed = _made_from(graph, lambda x: x.dtype in (dtypes.u2, dtypes.u4))
    for node in graph.nodes:
        if _is_vector_operand(graph, node, varying):
            moved = _only_feeding(graph, [node], partial(_suits_a_row, node.shape[-1]))
            if any(isinstance(x.op, Reduce) for x in moved):
                # 4-bit weights are multiplied in fp16, if the vector is known to fit in that.
                in_half = _fits_half(graph, node) and not packed.isdisjoint(_matrices(graph, node))
                movers[node] = _Mover(moved, reduced_axes=1, in_half=in_half)
    return _move(graph, movers, {x for node in movers for x in _sums(graph, node)})


def _made_from(graph: Graph, is_source: Callable[[Tensor], bool]) -> set[Tensor]:
    """The leaves that pass `is_source`, and all the nodes that depend on one."""
    found: set[Tensor] = set()
    for node in graph.nodes:
        if not found.isdisjoint(node.inputs) or (not node.inputs and is_source(node)):
            found.add(node)
    return found


def _is_vector_operand(graph: Graph, node: Tensor, varying: set[Tensor]) -> bool:
    if not isinstance(node.op, View) or node.mapping.mask or node.rank < 2:
        return False
    if node.base.max_size >= node.max_size or any(map(node.mapping.reads, range(node.rank - 1))):
        return False
    # The kernel for weights in whole vectors computes a statistic once for many rows.
    is_shared = node.shape[-1] % _VECTOR == 0 and varying.isdisjoint(_matrices(graph, node))
    if node.max_size > _MOST_REPEATED_ELEMENTS and not is_shared:
        return False
    is_multiplied = all(x and isinstance(x.op, Map) for x in graph.users[node])
    return is_multiplied and all(x and x.op == Reduce("sum", 1) for x in _sums(graph, node))


def _sums(graph: Graph, vector: Tensor) -> list[Tensor | None]:
    """The users of its products, seen through views that only reshape their rows."""

    def beyond(x: Tensor | None) -> Sequence[Tensor | None]:
        if x is None or x.base is x or x.shape[-1:] != vector.shape[-1:]:
            return [x]
        is_reshape = x.size == x.base.size and x.mapping == x.base.reshape(x.shape).mapping
        return graph.users[x] if is_reshape else [x]

    return [y for each in graph.users[vector] if each for x in graph.users[each] for y in beyond(x)]


def _matrices(graph: Graph, vector: Tensor) -> list[Tensor]:
    operands = (x for product in graph.users[vector] if product for x in product.inputs)
    return [x for x in operands if x is not vector]


def _fits_half(graph: Graph, vector: Tensor) -> bool:
    own = graph.formats.get(vector.base, Format(None))
    return own.dtype == dtypes.f16 and bool(own.storage) and not own.exponent and not own.check


def _suits_a_row(length: ix.Size, node: Tensor) -> bool:
    """Whether it is a vector of that length, a scalar, or the reduction of one to the other."""
    if isinstance(node.op, Reduce):
        return node.size == 1 and node.inputs[0].shape[node.rank :] == (length,)
    return node.size in (1, length)


def _repeats_nothing(node: Tensor) -> bool:
    return node.mapping.partial_inverse() is not None


def _only_feeding(
    graph: Graph, roots: Iterable[Tensor], fits: Callable[[Tensor], bool]
) -> set[Tensor]:
    """`roots`, and the nodes behind them that pass `fits` and that nothing else uses."""
    found, uses = list(roots), Counter[Tensor]()
    for node in found:
        for operand in dict.fromkeys(node.inputs):
            uses[operand] += 1
            movable = (
                isinstance(operand.op, Elementwise | View | Reduce) and not operand.mapping.mask
            )
            is_private = uses[operand] == len(graph.users[operand])
            if movable and is_private and len(found) < _MOST_MOVED_NODES and fits(operand):
                found.append(operand)
    return set(found)


def _move(graph: Graph, movers: dict[Tensor, _Mover], sums: Container[Tensor | None] = ()) -> Graph:
    """The `sums` take the shape of their terms, which is that of the moved reductions."""
    rebuilt: dict[Tensor, Tensor] = {}

    def rule(node: Tensor, original: Tensor) -> Tensor:
        if mover := movers.get(original):
            node = mover.seen_through(original, IndexMap.identity(node.shape), rebuilt)
            node = node.cast(dtypes.f16).cast(node.dtype) if mover.in_half else node
        elif original in sums and (terms := node.inputs[0].base) is not node.inputs[0]:
            node = terms.sum(-1).reshape(node.shape)
        rebuilt[original] = node
        return node

    return graph.rewrite(rule)


class _Mover:
    """Computes the `moved` nodes in the shape of a view of them.

    Reductions among them are not repeated along the last `reduced_axes` of that shape. With
    `in_half`, the result is rounded to fp16, as it would have been between two kernels.
    """

    def __init__(self, moved: set[Tensor], reduced_axes: int = 0, in_half: bool = False) -> None:
        self.moved, self.reduced_axes, self.in_half = moved, reduced_axes, in_half
        self.known: dict[tuple[Tensor, IndexMap], Tensor] = {}

    def seen_through(
        self, node: Tensor, mapping: IndexMap, rebuilt: dict[Tensor, Tensor]
    ) -> Tensor:
        if isinstance(node.op, View) and not node.mapping.mask:
            return self.seen_through(node.base, mapping.then(node.mapping), rebuilt)
        if (node, mapping) in self.known:
            return self.known[node, mapping]
        if node not in self.moved:
            result = rebuilt[node].view(mapping)
        elif isinstance(node.op, Reduce):
            (x,), count = node.inputs, len(mapping.shape) - self.reduced_axes
            rows = mapping.shape[:count]
            inner = IndexMap.of(
                (*rows, *x.shape[node.rank :]), x.shape, lambda at: mapping.index + at[count:]
            )
            result = Tensor(node.op, [self.seen_through(x, inner, rebuilt)], rows, node.dtype)
            result.sources = node.sources
            result = result.view(IndexMap.of(mapping.shape, rows, lambda at: at[:count]))
        else:
            operands = [self.seen_through(x, mapping, rebuilt) for x in node.inputs]
            result = Tensor(node.op, operands, mapping.shape, node.dtype)
            result.sources = node.sources
        self.known[node, mapping] = result
        return result
