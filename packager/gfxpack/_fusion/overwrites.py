"""States of which a run replaces a few rows, such as a cache with room for all its tokens.

A failed run must change no state, so the rows are written last, and only if nothing has failed.
Until then, whoever reads the new state selects between the old one and the updates.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from operator import itemgetter

from gfxpack._fusion.buffers import Buffer, Place, Slot
from gfxpack._fusion.control import schedule
from gfxpack._fusion.phase import Fuser
from gfxpack._fusion.ports import State, as_overwrite, port_places
from gfxpack._fusion.steps import HostJoin, StepList
from gfxpack._ir import dtypes, ops
from gfxpack._ir import index as ix
from gfxpack._ir.formats import OverflowCheck
from gfxpack._ir.graph import Graph
from gfxpack._ir.indexmap import IndexMap
from gfxpack._ir.primitives import Scatter
from gfxpack._ir.tensor import Tensor, apply, as_tensor, placeholder


def schedule_with_states(graph: Graph, states: Sequence[State], fuser: Fuser) -> StepList:
    inputs, places = port_places(graph, states)
    outputs = dict(
        zip(graph.outputs, zip(graph.outputs.values(), places, strict=True), strict=True)
    )
    kept: dict[tuple[Tensor, dtypes.DType], Place] = {}
    last: list[tuple[Tensor, list[Place], Place]] = []

    def keep(x: Tensor, dtype: dtypes.DType) -> Place:
        buffer = Buffer(Slot(x.shape, dtype), check=OverflowCheck.FINITE_SOURCE)
        return kept.setdefault((x, dtype), Place(buffer, IndexMap.identity(x.shape)))

    for state in states:
        (present, place), past = outputs[state.output], graph.inputs.get(state.input)
        if past is None or (past.max_size and past not in graph.users):
            past = placeholder(state.input, present.shape, present.dtype)  # It is initialised.
        if state.room and (scatter := as_overwrite(past, present) or _whole(past, present)):
            data, rows, updates = scatter.inputs
            assert place.buffer.extends is not None
            outputs[state.output] = data.base, place  # At most, this appends to the past.
            if data.base is past:
                del outputs[state.output]
            mapping = data.mapping.then(place.mapping)
            operands = [Place(place.buffer.extends, mapping), keep(rows, rows.dtype)]
            operands.append(keep(updates, state.room.dtype))
            unchecked = replace(place.buffer, check=OverflowCheck.NONE)
            last.append((scatter, operands, Place(unchecked, mapping)))

    if not last:
        return schedule(graph, inputs, places, fuser)
    wanted = [*outputs.values(), *((x, place) for (x, _), place in kept.items())]
    graph = replace(graph, outputs={str(n): x for n, (x, _) in enumerate(wanted)})
    graph = _with_selections(graph, {scatter for scatter, _, _ in last})
    steps = [*schedule(graph, inputs, [place for _, place in wanted], fuser), HostJoin((), (), ())]
    for scatter, operands, place in last:
        steps += schedule(_in_place(scatter), operands, [place], fuser)
    return steps


def _whole(past: Tensor, present: Tensor) -> Tensor | None:
    """A scatter of the whole state, if it is initialised or its scatter was simplified away."""
    if present.shape != past.shape or present is past:
        return None
    data, updates = (x.reshape((1, 1, past.size)) for x in (past, present))
    scatter = ops.scatter(data, as_tensor(0, dtypes.i32).reshape((1, 1)), updates)
    return None if scatter is data else scatter


def _in_place(scatter: Tensor) -> Graph:
    assert isinstance(scatter.op, Scatter)
    inputs = {str(n): placeholder(str(n), x.shape, x.dtype) for n, x in enumerate(scatter.inputs)}
    op = replace(scatter.op, in_place=True)
    result = Tensor(op, inputs.values(), scatter.shape, scatter.dtype)
    result.sources = scatter.sources
    return Graph(inputs, {"result": result})


def _with_selections(graph: Graph, scatters: set[Tensor]) -> Graph:
    """Each of the scatters becomes a function of its operands, which readers can fuse."""
    origins: dict[tuple[Tensor, ix.Size], Tensor] = {}

    def origin(node: Tensor) -> Tensor:
        """For each row, the number of the update that replaces it, or -1."""
        rows, shape = node.inputs[1], (*node.shape[:2], 1)
        if (rows, shape[1]) not in origins:
            numbers = ops.iota((*rows.shape, 1), lambda at: at[1]).cast(dtypes.i32)
            operands = [as_tensor(-1, dtypes.i32).broadcast(shape), rows, numbers]
            origins[rows, shape[1]] = Tensor(node.op, operands, shape, dtypes.i32)
        return origins[rows, shape[1]].broadcast(node.shape)

    def rule(node: Tensor, original: Tensor) -> Tensor | None:
        if original not in scatters:
            return None
        data, rows, updates = node.inputs
        group, row, column = (ops.iota(node.shape, itemgetter(axis)) for axis in range(3))
        if rows.shape[1] == 1:
            chosen = rows.reshape((rows.size, 1, 1)).broadcast(node.shape)
            is_new = apply("eq", chosen, row.cast(dtypes.i32))
            return ops.where(is_new, updates.broadcast(node.shape), data)
        # An origin of -1 reads the padding, which is there even if the updates are empty.
        padded = ops.pad(updates, [(0, 0), (0, 1), (0, 0)])
        new = ops.gather(padded, [group, origin(node), column])
        return ops.where(origin(node) >= 0, new, data)

    return graph.rewrite(rule)
