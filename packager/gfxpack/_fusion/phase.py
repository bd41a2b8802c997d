"""Fusing one phase: a part of a graph in which the host has nothing to do."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gfxpack._fusion.buffers import Place
from gfxpack._fusion.extract import extract
from gfxpack._fusion.regions import form_regions
from gfxpack._fusion.steps import Call
from gfxpack._fusion.storage import assign_storage
from gfxpack._ir.formats import Format, carry_over
from gfxpack._ir.graph import Graph, ancestors
from gfxpack._ir.index import Variable
from gfxpack._ir.tensor import Tensor, placeholder


@dataclass(frozen=True)
class Fuser:
    """What the phases of one program share."""

    symbols: Sequence[Variable]
    errors: dict[str, int] = field(default_factory=dict)

    def calls(
        self,
        homes: Mapping[Tensor, Place],
        wanted: Sequence[tuple[Tensor, Place]],
        formats: Mapping[Tensor, Format],
    ) -> list[Call]:
        """The calls that compute the `wanted` tensors from those that lie in `homes`."""
        roots = [x for x, _ in wanted]
        nodes = ancestors(roots, homes)
        needed = dict.fromkeys([*roots, *(x for node in nodes for x in node.inputs)])
        own = {x: placeholder("", x.shape, x.dtype) for x in needed if x in homes}
        leaves = {leaf: homes[x] for x, leaf in own.items()}
        for node in nodes:
            own[node] = node.with_inputs([own[x] for x in node.inputs])
        outputs = {str(number): own[x] for number, x in enumerate(roots)}
        graph = Graph({}, outputs, formats=carry_over(formats, own))
        places = [(own[x], place) for x, place in wanted]
        storage = assign_storage(graph, form_regions(graph), leaves, places)
        return [
            extract(region, storage, graph.formats, self.symbols, self.errors)
            for region in storage.regions
        ]
