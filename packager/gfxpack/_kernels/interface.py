"""What every kind of kernel has in common: configurations, candidates and generated code."""

from __future__ import annotations

from dataclasses import dataclass

from gfxpack._codegen.ir import KernelFunction
from gfxpack._ir import index as ix
from gfxpack._ir.index import Size


@dataclass(frozen=True)
class Config:
    """The choices that shape one kernel. Tuning records store the fields by name."""


@dataclass(frozen=True)
class Candidate:
    config: Config
    seconds: float
    """The modelled time, including the launch."""
    utilisation: float
    """The share of the GPU that the kernel occupies."""
    registers: float = 0
    """Those of one lane, as modelled."""


@dataclass(frozen=True)
class Generated:
    name: str
    function: KernelFunction
    """Its parameters are the group's slots, then the block with the error word and the sizes."""
    blocks: Size
    uses_matrix_cores: bool = False
    streams_weights: bool = False
    """Whether it reads each weight just once, though its group is a matrix product."""


def kernel_name(kind: str, *sizes: Size) -> str:
    """Such as `contract_1x64x96x128`, with the bound of each size that varies."""
    return f"{kind}_{'x'.join(str(ix.high(size)) for size in sizes)}"
