"""A whole build: from a checked request, through the compiler, to a bundle's file."""

from collections.abc import Callable
from dataclasses import replace

from gfxpack.bundle import write_bundle
from gfxpack.compile import compile_graph
from gfxpack.frontends.onnx import load
from gfxpack.provenance import provenance
from gfxpack.request import Request


def build_bundle(request: Request, progress: Callable[[int, int], None] | None = None) -> None:
    """`progress` is told how many kernels have been compiled, and of how many."""
    graph = load(request.model, request.dims, request.shapes, request.constants)
    bundle = compile_graph(graph, request.targets, request.options, progress)
    bundle = replace(bundle, provenance={**bundle.provenance, **provenance(request)})
    write_bundle(request.output, bundle, request.compress)
