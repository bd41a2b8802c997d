"""Kernel generation: a group, a target and a configuration become header-free C++.

Each kind of kernel has a folder with its configuration and search space, its cost, and its emitter.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable
from typing import Any

from gfxpack._codegen.prelude import prelude
from gfxpack._codegen.printer import print_cpu_kernel, print_kernel
from gfxpack._codegen.tile.instruction import instructions_for
from gfxpack._fusion import Group
from gfxpack._fusion.chain import Chain
from gfxpack._fusion.device_loops import LoopGroup
from gfxpack._ir import dtypes
from gfxpack._ir.primitives import Attention, Contract, Scan, Scatter, Sort
from gfxpack._kernels.attention.config import AttentionConfig
from gfxpack._kernels.attention.cost import rank_attention
from gfxpack._kernels.attention.emitter import emit_attention
from gfxpack._kernels.attention.partial import PartialAttention
from gfxpack._kernels.chain.config import ChainConfig
from gfxpack._kernels.chain.cost import rank_chain
from gfxpack._kernels.chain.emitter import emit_chain
from gfxpack._kernels.cost_model import typical
from gfxpack._kernels.cpu.attention import emit_cpu_attention
from gfxpack._kernels.cpu.config import CpuAttentionConfig, CpuGemmConfig, CpuMatVecConfig
from gfxpack._kernels.cpu.cost import rank_cpu
from gfxpack._kernels.cpu.gemm import emit_cpu_gemm
from gfxpack._kernels.cpu.matvec import emit_cpu_matvec
from gfxpack._kernels.cpu.tile import RegisterTile
from gfxpack._kernels.early_launch import launched_early
from gfxpack._kernels.gemm.config import GemmConfig
from gfxpack._kernels.gemm.cost import rank_gemm
from gfxpack._kernels.gemm.emitter import emit_gemm
from gfxpack._kernels.interface import Candidate, Config, Generated
from gfxpack._kernels.loop.config import LoopConfig
from gfxpack._kernels.loop.cost import rank_loop
from gfxpack._kernels.loop.emitter import emit_loop
from gfxpack._kernels.matvec.config import MatVecConfig
from gfxpack._kernels.matvec.cost import rank_matvec
from gfxpack._kernels.matvec.emitter import emit_matvec
from gfxpack._kernels.reduce.config import ReduceConfig
from gfxpack._kernels.reduce.cost import rank_reduce
from gfxpack._kernels.reduce.emitter import emit_reduce
from gfxpack._kernels.scan.config import ScanConfig
from gfxpack._kernels.scan.cost import rank_scan
from gfxpack._kernels.scan.emitter import emit_scan
from gfxpack._kernels.scatter.config import ScatterConfig
from gfxpack._kernels.scatter.cost import rank_scatter
from gfxpack._kernels.scatter.emitter import emit_scatter
from gfxpack._kernels.skinny.config import SkinnyConfig
from gfxpack._kernels.skinny.cost import rank_skinny
from gfxpack._kernels.skinny.emitter import emit_skinny
from gfxpack._kernels.sort.config import SortConfig
from gfxpack._kernels.sort.cost import rank_sort
from gfxpack._kernels.sort.emitter import emit_sort
from gfxpack._kernels.winograd.config import WinogradConfig
from gfxpack._kernels.winograd.cost import rank_winograd
from gfxpack._kernels.winograd.emitter import emit_winograd
from gfxpack._kernels.winograd.transform import WinogradConvolution
from gfxpack._targets import Target

__all__ = [
    "Candidate",
    "Config",
    "Generated",
    "generate",
    "peak_flops",
    "rank",
    "source_of",
    "typical",
]

_USUAL_COUNT = 20
_RANKERS = {
    Attention: rank_attention,
    PartialAttention: rank_attention,
    Contract: rank_gemm,
    Scan: rank_scan,
    Scatter: rank_scatter,
    Sort: rank_sort,
    WinogradConvolution: rank_winograd,
}
_EMITTERS: dict[type[Config], Callable[[Any, Target, Any], Generated]] = {
    AttentionConfig: emit_attention,
    ChainConfig: emit_chain,
    CpuAttentionConfig: emit_cpu_attention,
    CpuGemmConfig: emit_cpu_gemm,
    CpuMatVecConfig: emit_cpu_matvec,
    GemmConfig: emit_gemm,
    LoopConfig: emit_loop,
    MatVecConfig: emit_matvec,
    ReduceConfig: emit_reduce,
    ScanConfig: emit_scan,
    ScatterConfig: emit_scatter,
    SkinnyConfig: emit_skinny,
    SortConfig: emit_sort,
    WinogradConfig: emit_winograd,
}


def rank(group: Group, target: Target, count: int | None = _USUAL_COUNT) -> list[Candidate]:
    """The `count` most promising configurations, or all that fit the target; the best first."""
    if isinstance(group, LoopGroup):
        return rank_loop(group, target, count)
    if target.is_cpu:
        return rank_cpu(group, target, count)
    if isinstance(group, Chain):
        return rank_chain(group, target, count)
    if products := rank_matvec(group, target, count):
        # A record may have measured the general kernel.
        return products if count else products + rank_reduce(group, target, count)
    ranker = _RANKERS[type(group.anchor.op)] if group.anchor else rank_reduce
    both = rank_skinny(group, target, count), ranker(group, target, count)
    return list(heapq.merge(*both, key=lambda candidate: candidate.seconds))[:count]


def generate(group: Group, target: Target, config: Config) -> Generated:
    kernel = _EMITTERS[type(config)](group, target, config)
    return launched_early(kernel, group, target) if "early_launch" in target.features else kernel


def source_of(kernel: Generated, target: Target) -> str:
    source = (print_cpu_kernel if target.is_cpu else print_kernel)(kernel.name, kernel.function)
    return f"{prelude(target, kernel.function.calls)}\n{source}"


def peak_flops(group: Group, target: Target) -> float:
    """What the target can do in a second, in the type that the group multiplies."""
    operand_type = getattr(group.anchor and group.anchor.op, "operand_type", dtypes.f32)
    if target.is_cpu:
        tile = RegisterTile.of(target, operand_type, total_k=4)
        rate: float = tile.width * tile.terms * target.simds_per_unit
    else:
        instructions = instructions_for(target, operand_type).values()
        rate = max(each.rate * (1 + each.issues_in_pairs) for each in instructions)
    return 2 * rate * target.compute_units * target.clock_mhz * 1e6
