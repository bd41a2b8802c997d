"""From the manifest's dataclasses to the plain data that docs/format.md describes."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import ml_dtypes
import numpy as np

from gfxpack.bundle.manifest import (
    Bundle,
    Copy,
    EntryPoint,
    Kernel,
    Launch,
    Pointer,
    Program,
    Record,
    Step,
    Tensor,
    Wait,
)
from gfxpack.bundle.storage import Storage
from gfxpack.errors import Error
from gfxpack.ir import index
from gfxpack.ir.index import Size

Fields = dict[str, Any]


def encode_manifest(bundle: Bundle, storage: Storage, alignment: int) -> Fields:
    """Puts constants and code into `storage` on the way."""
    if len({frozenset(entry.programs) for entry in bundle.entries}) > 1:
        raise Error("the entry points of a bundle must have the same targets.")
    entries = [_EntryEncoder(entry, storage).encode() for entry in bundle.entries]
    # In every map the long fields come last, so that a reader finds the others sooner.
    return {
        "features": [],
        "alignment": alignment,
        "provenance": _canonical(bundle.provenance),
        "blobs": [asdict(blob) for blob in storage.blobs],
        "buffers": list(storage.buffers),
        "entries": entries,
    }


class _EntryEncoder:
    def __init__(self, entry: EntryPoint, storage: Storage) -> None:
        self.entry, self.storage = entry, storage
        self.positions = {dimension.name: i for i, dimension in enumerate(entry.dimensions)}

    def encode(self) -> Fields:
        return {
            "name": self.entry.name,
            "dimensions": [asdict(dimension) for dimension in self.entry.dimensions],
            "inputs": [self.tensor(tensor) for tensor in self.entry.inputs],
            "outputs": [self.tensor(tensor) for tensor in self.entry.outputs],
            "programs": [
                self.program(target, program)
                for target, programs in self.entry.programs.items()
                for program in programs
            ],
        }

    def tensor(self, tensor: Tensor) -> Fields:
        if "\0" in tensor.name:
            raise Error(f"the name {tensor.name!r} has a NUL character; rename the tensor.")
        largest = np.dtype(getattr(ml_dtypes, tensor.dtype, tensor.dtype)).itemsize
        for size in tensor.shape:
            largest *= max(index.high(size), 0)
        return {
            "name": tensor.name,
            "dtype": tensor.dtype,
            "shape": [self.size(size) for size in tensor.shape],
            "max_bytes": largest,
        }

    def program(self, target: str, program: Program) -> Fields:
        return {
            "target": target,
            "arena_bytes": program.arena_bytes,
            "guards": [
                {"dimension": self.position(guard.name), "low": guard.low, "high": guard.high}
                for guard in program.guards
            ],
            "errors": [message.replace("\0", "\\0") for message in program.errors],
            "constants": [self.storage.add(constant) for constant in program.constants],
            "kernels": [self.kernel(kernel) for kernel in program.kernels],
            "steps": [self.step(step) for step in program.steps],
        }

    def kernel(self, kernel: Kernel) -> Fields:
        return {
            "symbol": kernel.symbol,
            "code": self.storage.add(kernel.code),
            "threads": kernel.threads,
            "dynamic_lds_bytes": kernel.dynamic_lds_bytes,
            "info": _canonical(kernel.info),
        }

    def step(self, step: Step) -> Fields:
        match step:
            case Launch():
                return {
                    "step": "launch",
                    "stream": step.stream,
                    "kernel": step.kernel,
                    "grid": [self.size(size) for size in step.grid],
                    "arguments": [_pointer(argument) for argument in step.arguments],
                    "flops": self.size(step.flops),
                    "bytes_moved": self.size(step.bytes_moved),
                    "nodes": step.nodes,
                }
            case Copy():
                return {
                    "step": "copy",
                    "stream": step.stream,
                    "destination": _pointer(step.destination),
                    "source": _pointer(step.source),
                    "bytes": self.size(step.size),
                    "nodes": step.nodes,
                }
            case Record():
                return {"step": "record", "stream": step.stream, "event": step.event}
            case Wait():
                return {"step": "wait", "stream": step.stream, "event": step.event}

    def size(self, size: Size) -> Any:
        if not isinstance(size, index.Expr):
            return size
        addends = []
        for monomial, coefficient in size.terms.items():
            scale = [] if coefficient == 1 and monomial else [coefficient]
            addends.append(_apply("*", [*scale, *map(self.atom, monomial)]))
        return _apply("+", addends)

    def atom(self, atom: index.Atom) -> Any:
        if isinstance(atom, index.Variable):
            return ["dim", self.position(atom.name)]
        return [atom.operator, self.size(atom.left), self.size(atom.right)]

    def position(self, name: str) -> int:
        if name not in self.positions:
            raise Error(f"a size depends on {name!r}, which is not a dimension of the inputs.")
        return self.positions[name]


def _apply(operator: str, operands: list[Any]) -> Any:
    return operands[0] if len(operands) == 1 else [operator, *operands]


def _pointer(pointer: Pointer) -> list[Any]:
    return [pointer.space.value, pointer.index, pointer.offset]


def _canonical(value: Any) -> Any:
    """Plain data with its maps in order of key, so that equal data gives equal bytes."""
    if isinstance(value, Mapping):
        return {key: _canonical(value[key]) for key in sorted(value)}
    if isinstance(value, list | tuple):
        return [_canonical(item) for item in value]
    return value
