"""Where a graph's inputs and outputs lie, those that stay on the device between runs included."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from gfxpack._fusion.buffers import Buffer, Place, Slot
from gfxpack._ir import index as ix
from gfxpack._ir.formats import OverflowCheck
from gfxpack._ir.graph import Graph
from gfxpack._ir.indexmap import IndexMap, Shape
from gfxpack._ir.primitives import Append, Concat, Input, ReadSize, Scatter
from gfxpack._ir.tensor import Tensor


@dataclass(frozen=True)
class State:
    """An output that is an input of the next run. A graph that initialises it lacks the input."""

    input: str
    output: str
    room: Slot | None = None
    """If the output appends to the input or replaces rows of it: one array for both, sized for
    their bounds."""
    found: Shape | None = None
    """If the graph lacks the input: a shape that fits the state as any run may have left it."""


def lay_out_states(graph: Graph, pairs: Mapping[str, str]) -> tuple[State, ...]:
    """`pairs` gives the output that follows each input."""

    # A run also fails if an output has too little room, which may show only after its kernels.
    sizes = {x for output in graph.outputs.values() for n in output.shape for x in ix.variables(n)}
    can_overwrite = sizes.isdisjoint(x.op.symbol for x in graph.sizes if isinstance(x.op, ReadSize))

    def room(past: Tensor | None, present: Tensor) -> Slot | None:
        if past and can_overwrite and as_overwrite(past, present):
            return Slot(tuple(map(ix.high, present.shape)), present.dtype)
        is_kept = past is not None and (present is past or _appends(past, present))
        if not is_kept and not (can_overwrite and past not in graph.users):
            return None
        buffer = Buffer.between_kernels(present, graph.formats.get(present), present is past)
        # Entry points share a state by its slot alone, which has no scale.
        is_wide = buffer.exponent or (past and past in graph.formats and graph.formats[past].need)
        dtype = present.dtype if is_wide else buffer.slot.dtype
        shapes = zip(present.shape, (present if is_kept else past or present).shape, strict=True)
        return Slot(tuple(max(map(ix.high, sizes)) for sizes in shapes), dtype)

    rooms = {a: room(graph.inputs.get(a), graph.outputs[b]) for a, b in pairs.items()}
    return tuple(State(a, b, rooms[a]) for a, b in pairs.items())


def as_overwrite(past: Tensor, present: Tensor) -> Tensor | None:
    """The scatter that gives the present by replacing rows of the past, which may first grow."""
    scatter = present.base
    if not isinstance(scatter.op, Scatter) or scatter.op.kind != "set":
        return None
    data = scatter.inputs[0]
    is_past = data.base is past or _appends(past, data.base)
    is_in_place = data.size == present.size and present.mapping.then(data.mapping).is_identity
    return scatter if is_past and is_in_place else None


def _appends(past: Tensor, present: Tensor) -> bool:
    return isinstance(present.op, Concat | Append) and present.inputs[0] is past


def port_places(graph: Graph, states: Sequence[State]) -> tuple[list[Place], list[Place]]:
    """The places of the inputs, and those of the outputs."""
    inputs = {name: Place.new(x, input=name) for name, x in graph.inputs.items()}
    outputs = {name: Place.new(x, output=name) for name, x in graph.outputs.items()}
    for state in states:
        if state.room:
            past = Buffer(state.room, input=state.input)
            check = OverflowCheck.FINITE_SOURCE
            result = graph.outputs[state.output]
            present = Buffer(state.room, output=state.output, extends=past, check=check)
            if isinstance(result.op, Append):
                given = (x.op.name for x in result.inputs[2:] if isinstance(x.op, Input))
                places = tuple(inputs[name].buffer for name in given)
                present = replace(present, places=places, start=result.op.start)
            if state.input in graph.inputs:
                inputs[state.input] = _corner(past, graph.inputs[state.input])
            outputs[state.output] = _corner(present, result)
    return list(inputs.values()), list(outputs.values())


def _corner(buffer: Buffer, x: Tensor) -> Place:
    return Place(buffer, IndexMap.of(x.shape, buffer.slot.shape, lambda at: at))
