"""The bundle: the one file that passes from the compiler to the runtime."""

from gfxpack.bundle.manifest import (
    ALIGNMENT,
    Bundle,
    Copy,
    Dimension,
    EntryPoint,
    Kernel,
    Launch,
    Pointer,
    Program,
    Record,
    Space,
    Step,
    Tensor,
    Wait,
)
from gfxpack.bundle.writer import CODECS, write_bundle

__all__ = [
    "ALIGNMENT",
    "CODECS",
    "Bundle",
    "Copy",
    "Dimension",
    "EntryPoint",
    "Kernel",
    "Launch",
    "Pointer",
    "Program",
    "Record",
    "Space",
    "Step",
    "Tensor",
    "Wait",
    "write_bundle",
]
