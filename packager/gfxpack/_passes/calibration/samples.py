"""Reading calibration data, and cutting it into inputs that fit a model."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

import gfxpack_runtime
from gfxpack._errors import Error, UsageError
from gfxpack._ir import dtypes
from gfxpack._ir import index as ix
from gfxpack._ir.dtypes import Array, DType
from gfxpack._ir.graph import Graph
from gfxpack._ir.tensor import Tensor
from gfxpack_runtime._shared import load_npz

MOST_BATCHES = 10_000
_UNNAMED = "arr_0"  # What numpy.savez calls an array without a name.


@dataclass(frozen=True)
class Batch:
    """One sample, or several stacked: a file, or an item of the caller's iterable."""

    label: str
    source: Path | Mapping[str, Array]

    def arrays(self) -> Mapping[str, Array]:
        try:
            return load_npz(self.source) if isinstance(self.source, Path) else self.source
        except gfxpack_runtime.Error as error:
            raise Error(str(error)) from None


def read_batches(given: object) -> tuple[Batch, ...]:
    """From an .npz file, a folder of them, a dictionary of arrays, or an iterable of those."""
    if isinstance(given, str | os.PathLike):
        path = Path(given)
        if not os.access(path, os.R_OK):
            raise Error(
                f"cannot read the calibration data '{path}': it is missing or not readable."
            )
        files = _files_in(path) if path.is_dir() else [path]
        return tuple(Batch(f"the calibration file '{file}'", file) for file in files)
    if isinstance(given, Mapping | np.ndarray):
        return (_batch(given, "the calibration data"),)
    if not isinstance(given, Iterable):
        raise UsageError(f"calibration must be a path or an iterable of samples, not {given!r}.")
    items = enumerate(islice(given, MOST_BATCHES + 1))
    batches = tuple(_batch(item, f"calibration item {number}") for number, item in items)
    if not 0 < len(batches) <= MOST_BATCHES:
        count = f"more than {MOST_BATCHES}" if batches else "no"
        raise Error(f"the calibration data has {count} samples; a few dozen are usual.")
    return batches


def _files_in(folder: Path) -> list[Path]:
    """A .npy file is listed too, so that it is refused when it is read, and not passed over."""
    files = sorted(x for x in folder.iterdir() if x.suffix.lower() in (".npz", ".npy"))
    if not files:
        raise Error(f"the calibration folder '{folder}' holds no .npz file.")
    return files


def _batch(item: object, label: str) -> Batch:
    """The arrays are copied, since a loader may fill the same ones again."""
    named = item if isinstance(item, Mapping) else {_UNNAMED: item}
    try:
        return Batch(label, {name: np.asarray(values).copy() for name, values in named.items()})
    except (ValueError, TypeError, RuntimeError):
        raise UsageError(
            f"{label} must be a dictionary of regular arrays, by input name."
        ) from None


def require_a_use(batches: Sequence[Batch], graphs: Iterable[Graph]) -> None:
    """Each batch must hold the inputs of some entry point."""
    fed = [graph for graph in graphs if graph.inputs]
    for batch in batches if fed else ():
        arrays = batch.arrays()
        missing = min((_missing(_by_input(arrays, graph), graph) for graph in fed), key=len)
        if missing:
            raise Error(_complaint(batch, missing[0], arrays))


def _by_input(arrays: Mapping[str, Array], graph: Graph) -> Mapping[str, Array]:
    if list(arrays) == [_UNNAMED] and len(graph.inputs) == 1:
        return dict.fromkeys(graph.inputs, arrays[_UNNAMED])
    return arrays


def _missing(arrays: Mapping[str, Array], graph: Graph) -> list[str]:
    return [name for name in graph.inputs if name not in arrays]


def _complaint(batch: Batch, missing: str, arrays: Mapping[str, Array]) -> str:
    return f"{batch.label} lacks the input {missing!r}; it has {[*arrays]}."


def runs(batches: Sequence[Batch], graph: Graph) -> Iterator[tuple[str, dict[str, Array]]]:
    """For each run, a label that says where it came from, and its inputs.

    Batches that lack an input are for other entry points, unless all do.
    """
    complaints = []
    for batch in batches:
        arrays = _by_input(batch.arrays(), graph)
        if missing := _missing(arrays, graph):
            complaints.append(_complaint(batch, missing[0], arrays))
            continue
        stacks = {}
        for name, x in graph.inputs.items():
            where = f"{name!r} in {batch.label}"
            typed = _typed(arrays[name], graph.encodings.get(name, x.dtype), where)
            stacks[name] = _cut(typed, x, where)
        if len(counts := {len(stack) for stack in stacks.values()}) > 1:
            listed = ", ".join(f"{len(stack)} for {name!r}" for name, stack in stacks.items())
            raise Error(f"{batch.label} has unequal numbers of samples: {listed}.")
        if counts == {0}:
            raise Error(f"{batch.label} holds no sample.")
        for number in range(max(counts, default=1)):
            yield f"sample {number} of {batch.label}", {k: x[number] for k, x in stacks.items()}
    if len(complaints) == len(batches) > 0:
        raise Error(complaints[0])


def _typed(values: Array, dtype: DType, where: str) -> Array:
    accepted = "biuf" if dtypes.is_float(dtype) else "biu" if dtype.kind in "biu" else ""
    if values.dtype != dtype and values.dtype.kind not in accepted:
        raise Error(f"{where} is {values.dtype}, but the model takes {dtype}.")
    if dtypes.is_float(values.dtype) and (bad := np.isnan(values)).any():
        raise Error(f"{where} holds NaN, first at {np.argwhere(bad)[0].tolist()}.")
    with np.errstate(over="ignore"):
        typed = values.astype(dtype, copy=False)
    if dtype.kind in "iu" and (bad := typed != values).any():
        raise Error(f"{where} holds {values[bad][0]}, which does not fit the model's {dtype}.")
    return typed


def _cut(values: Array, x: Tensor, where: str) -> list[Array]:
    """Samples are stacked along an axis of their own, or else along the input's first."""
    if values.ndim == x.rank + 1:
        pieces = [values[number, ...] for number in range(len(values))]
    elif values.ndim == x.rank > 0:
        step = max(ix.high(x.shape[0]), 1)
        pieces = [values[first : first + step] for first in range(0, len(values), step)]
    else:
        pieces = [values]
    if not all(_fits(piece, x) for piece in pieces):
        sizes = (
            f"{ix.low(n)}..{ix.high(n)}" if isinstance(n, ix.Expr) else str(n) for n in x.shape
        )
        raise Error(
            f"{where} has the shape {list(values.shape)}, which is no stack of the model's "
            f"[{', '.join(sizes)}]."
        )
    return pieces


def _fits(values: Array, x: Tensor) -> bool:
    pairs = zip(values.shape, x.shape, strict=False)
    return values.ndim == x.rank and all(ix.low(size) <= n <= ix.high(size) for n, size in pairs)
