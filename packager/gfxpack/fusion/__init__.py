"""Fusion: a graph becomes a list of calls, each of one kernel on some buffers.

It takes three steps. `regions` walks forwards and attaches consumers to anchors, `storage` walks
backwards and decides what is kept in memory, and `extract` cuts each region out as a group.
"""

from __future__ import annotations

from gfxpack.errors import Error
from gfxpack.fusion.extract import extract
from gfxpack.fusion.group import Buffer, Call, Fusion, Group, Slot, Store
from gfxpack.fusion.regions import form_regions
from gfxpack.fusion.storage import assign_storage
from gfxpack.ir.graph import Graph
from gfxpack.ir.primitives import If, Loop, ReadSize, Scan, Scatter, Sort
from gfxpack.options import Options

__all__ = ["Buffer", "Call", "Fusion", "Group", "Slot", "Store", "fuse"]


def fuse(graph: Graph, options: Options) -> Fusion:
    _refuse_what_has_no_kernel(graph)
    storage = assign_storage(graph, form_regions(graph), half=options.precision == "fp16")
    errors: dict[str, int] = {}
    calls = [extract(region, storage, graph.symbols, errors) for region in storage.regions]
    return Fusion(tuple(calls), tuple(errors))


def _refuse_what_has_no_kernel(graph: Graph) -> None:
    for node in graph.nodes:
        if isinstance(node.op, Scatter | Scan | Sort | ReadSize | If | Loop):
            subject = f"node '{node.sources[0]}'" if node.sources else "the model"
            raise Error(f"{subject} needs a {type(node.op).__name__}, which is not supported")
