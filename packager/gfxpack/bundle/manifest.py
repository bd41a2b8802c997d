"""What a bundle holds, as the compiler hands it to `write_bundle`. See docs/format.md."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

import numpy as np

from gfxpack.ir.index import Size

ALIGNMENT = 256
"""Every input, output, constant and arena starts at a multiple of this on the device."""

Data = bytes | bytearray | memoryview | np.ndarray[Any, Any]
"""The bytes of a constant. An array is stored dense and row-major, whatever its strides."""


@dataclass(frozen=True)
class Dimension:
    """A size that varies from run to run, between bounds that are both included."""

    name: str
    low: int
    high: int


@dataclass(frozen=True)
class Tensor:
    """An input or an output. `dtype` is NumPy's or ml_dtypes' name for it, such as "float16"."""

    name: str
    dtype: str
    shape: tuple[Size, ...]


class Space(StrEnum):
    """The kinds of device memory that a step can point into."""

    INPUT = "input"
    OUTPUT = "output"
    ARENA = "arena"
    CONSTANT = "constant"
    BLOCK = "block"
    """Words of int32: the error word, then the entry point's dimensions in order."""


@dataclass(frozen=True)
class Pointer:
    """`offset` bytes into the `index`th buffer of a space. The arena and the block are index 0."""

    space: Space
    index: int = 0
    offset: int = 0


@dataclass(frozen=True)
class Kernel:
    """A function in a code object: an AMD ELF file, or PTX text."""

    symbol: str
    code: bytes
    threads: int
    dynamic_lds_bytes: int = 0
    info: Mapping[str, Any] = field(default_factory=dict)
    """Shown by `inspect` and ignored by runs: matrix, vgprs, lds_bytes, spills, chosen_by..."""


@dataclass(frozen=True)
class Launch:
    """Runs the program's `kernel`th kernel, unless the grid (counted in blocks) is empty."""

    kernel: int
    grid: tuple[Size, Size, Size]
    arguments: tuple[Pointer, ...]
    stream: int = 0
    nodes: tuple[str, ...] = ()
    flops: Size = 0
    bytes_moved: Size = 0


@dataclass(frozen=True)
class Copy:
    """Copies exactly `size` bytes within the device."""

    destination: Pointer
    source: Pointer
    size: Size
    stream: int = 0
    nodes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Record:
    """Marks the point that `stream` has reached. Each event is recorded once."""

    event: int
    stream: int


@dataclass(frozen=True)
class Wait:
    """Holds `stream` back until an event, recorded by an earlier step, has been reached."""

    event: int
    stream: int


Step = Launch | Copy | Record | Wait


@dataclass(frozen=True)
class Program:
    """One way to compute an entry point on one target.

    Streams and events are numbered from 0. The runtime itself starts every stream after the
    inputs have arrived, and waits for all of them before it reads the outputs.
    """

    constants: tuple[Data, ...]
    kernels: tuple[Kernel, ...]
    steps: tuple[Step, ...]
    arena_bytes: int
    errors: tuple[str, ...] = ()
    """A kernel fails the run with one of these by storing 1 + its index in the error word."""
    guards: tuple[Dimension, ...] = ()
    """Narrower ranges for some dimensions. A run takes the first program whose guards hold."""


@dataclass(frozen=True)
class EntryPoint:
    """A function of the model. Each dimension is the size of at least one axis of an input."""

    name: str
    dimensions: tuple[Dimension, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    programs: Mapping[str, tuple[Program, ...]]
    """By target, which is a processor's name as its driver reports it."""


@dataclass(frozen=True)
class Bundle:
    entries: tuple[EntryPoint, ...]
    provenance: Mapping[str, Any] = field(default_factory=dict)
    """Plain data about the build (the model's hash, options, versions), shown by `inspect`."""
