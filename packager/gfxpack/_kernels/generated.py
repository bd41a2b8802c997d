"""What a generator returns."""

from __future__ import annotations

from dataclasses import dataclass

from gfxpack._ir.index import Size
from gfxpack._kernels.code.ir import Function


@dataclass(frozen=True)
class Generated:
    name: str
    function: Function
    """Its parameters are the group's slots, then the block with the error word and the sizes."""
    blocks: Size
    uses_matrix_cores: bool = False
