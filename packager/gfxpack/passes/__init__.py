"""The graph rewrites. Each is a pure, deterministic and idempotent function of a graph."""

from __future__ import annotations

from collections.abc import Callable

from gfxpack.ir.graph import Graph
from gfxpack.options import Options
from gfxpack.passes.attention import recognise_attention
from gfxpack.passes.constants import fold_constants
from gfxpack.passes.contractions import align_contractions, order_depths, reduce_thin_contractions
from gfxpack.passes.fast_math import relax_rounding
from gfxpack.passes.layout import propagate_layout
from gfxpack.passes.precision import use_half_operands
from gfxpack.passes.reductions import split_long_reductions
from gfxpack.passes.scales import fold_scales
from gfxpack.passes.siblings import merge_siblings
from gfxpack.passes.simplify import share_common_nodes, simplify

Pass = Callable[[Graph], Graph]


def pipeline(options: Options) -> list[Pass]:
    return [
        simplify,
        fold_constants,
        simplify,
        propagate_layout,
        share_common_nodes,
        recognise_attention,
        fold_scales,
        merge_siblings,
        *([relax_rounding] if options.fast_math else []),
        *([use_half_operands] if options.precision == "fp16" else []),
        reduce_thin_contractions,
        order_depths,
        align_contractions,
        split_long_reductions,
        propagate_layout,
        fold_constants,
        share_common_nodes,
    ]


def optimise(graph: Graph, options: Options) -> Graph:
    for rewrite in pipeline(options):
        graph = rewrite(graph)
    return graph
