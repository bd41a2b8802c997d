"""A model's inputs and outputs: their types, and the sizes that the user pins or bounds."""

from __future__ import annotations

import difflib
import shlex
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import onnx
from numpy.typing import ArrayLike

from gfxpack._errors import Error, UsageError
from gfxpack._frontends.onnx.files import element_type
from gfxpack._frontends.onnx.registry import Value
from gfxpack._frontends.onnx.small_types import SMALL, from_bytes
from gfxpack._ir import dtypes
from gfxpack._ir import index as ix
from gfxpack._ir.dtypes import DType
from gfxpack._ir.index import Size
from gfxpack._ir.tensor import Tensor, constant, placeholder

Extent: TypeAlias = int | tuple[int, int]
_Declared: TypeAlias = list[int | str]
"""A shape as the file has it: numbers, and the names of free dimensions."""


def declare_inputs(
    graph: onnx.GraphProto,
    dims: Mapping[str, Extent | str],
    shapes: Mapping[str, Sequence[Extent]],
    bound: Container[str],
) -> dict[str, Tensor]:
    infos = {name: info for name, info in data_inputs(graph).items() if name not in bound}
    _check_names("--shape", shapes, "input", infos)
    types = {name: _input_type(info) for name, info in infos.items()}
    declared = {name: _declared_shape(info, shapes.get(name)) for name, info in infos.items()}
    free = dict.fromkeys(d for shape in declared.values() for d in shape if isinstance(d, str))
    # A tie may bring in a dimension of its own, as in height=32*rows.
    tied_to = {word for text in dims.values() if isinstance(text, str) for word in _words(text)}
    _check_names("--dim", (name for name in dims if name not in tied_to), "free dimension", free)

    sizes = {name: _size(name, given) for name, given in dims.items() if not isinstance(given, str)}
    for name, given in shapes.items():
        _apply_shape(name, declared[name], given, sizes, dims)
    untied = dict(sizes)
    _refuse_free_dimensions(declared, {*sizes, *dims})
    sizes |= {
        name: _tie(name, text, untied) for name, text in dims.items() if isinstance(text, str)
    }
    return {
        name: _placeholder(
            name, [sizes[d] if isinstance(d, str) else d for d in shape], types[name]
        )
        for name, shape in declared.items()
    }


def bind_constants(graph: onnx.GraphProto, constants: Mapping[str, ArrayLike]) -> dict[str, Tensor]:
    infos = {info.name: info for info in graph.input}
    _check_names("--constant", constants, "input", infos)
    return {name: _bind_constant(infos[name], values) for name, values in constants.items()}


def check_outputs(outputs: Mapping[str, Value]) -> dict[str, Tensor]:
    if not outputs:
        raise Error("the model has no outputs")
    tensors = {}
    for name, value in outputs.items():
        if not isinstance(value, Tensor):
            raise Error(f"output '{name}' is not a tensor; a bundle takes and gives only tensors")
        _check_type(f"output '{name}'", value.dtype)
        tensors[name] = value
    return tensors


def _placeholder(name: str, shape: Sequence[Size], dtype: DType) -> Tensor:
    if dtype in SMALL:
        return from_bytes(placeholder(name, shape, dtypes.u8), dtype)
    return placeholder(name, shape, dtype)


def data_inputs(graph: onnx.GraphProto) -> dict[str, onnx.ValueInfoProto]:
    """Old exporters list the weights among the inputs; they are not."""
    weights = {tensor.name for tensor in graph.initializer}
    weights |= {sparse.values.name for sparse in graph.sparse_initializer}
    return {info.name: info for info in graph.input if info.name not in weights}


def _input_type(info: onnx.ValueInfoProto) -> DType:
    if not info.type.HasField("tensor_type"):
        raise Error(f"input '{info.name}' is not a tensor; a bundle takes and gives only tensors")
    dtype = element_type(info.type.tensor_type.elem_type)
    _check_type(f"input '{info.name}'", dtype)
    return dtype


def _check_type(subject: str, dtype: DType) -> None:
    if dtype not in (*dtypes.SUPPORTED, *SMALL):
        name = "string" if dtype.kind == "O" else dtype.name
        raise Error(f"{subject} has the element type {name}, which is not supported")


def _declared_shape(info: onnx.ValueInfoProto, given: Sequence[Extent] | None) -> _Declared:
    """A free dimension without a name is called after its place: `input.0`."""
    if not info.type.tensor_type.HasField("shape"):
        if given is None:
            flag = shlex.quote(f"{info.name}=1x3x224x224")
            raise Error(f"input '{info.name}' has no shape. Give it one, as in --shape {flag}.")
        return [f"{info.name}.{axis}" for axis in range(len(given))]
    shape: _Declared = []
    for axis, dim in enumerate(info.type.tensor_type.shape.dim):
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            shape.append(dim.dim_value)
        else:
            shape.append(f"{info.name}.{axis}" if dim.dim_param in ("", "?") else dim.dim_param)
    return shape


def _apply_shape(
    name: str,
    declared: _Declared,
    given: Sequence[Extent],
    sizes: dict[str, Size],
    dims: Container[str],
) -> None:
    """Size the free dimensions of one input, and with them those of the same name elsewhere."""
    if len(given) != len(declared):
        raise UsageError(f"--shape gives input '{name}' {len(given)} sizes, but it is {declared}")
    for axis, (dimension, extent) in enumerate(zip(declared, given, strict=True)):
        size = _size(dimension if isinstance(dimension, str) else name, extent)
        if isinstance(dimension, int):
            if size != dimension:
                raise UsageError(f"--shape cannot change axis {axis} of '{name}' from {dimension}")
        elif dimension in dims:
            if sizes.get(dimension) != size:
                raise UsageError(f"--shape for '{name}' and --dim disagree about '{dimension}'")
        elif sizes.setdefault(dimension, size) != size:
            # Some files use one name for sizes that differ.
            declared[axis] = own = f"{name}.{axis}"
            sizes[own] = _size(own, extent)


def _size(name: str, extent: Extent) -> Size:
    low, high = extent if isinstance(extent, tuple | list) else (extent, extent)
    if not all(isinstance(end, int | np.integer) for end in (low, high)) or not 0 <= low <= high:
        spelt = low if low == high else f"{low}..{high}"
        raise UsageError(f"'{name}' needs a size from 0 up, or a rising range of them, not {spelt}")
    return ix.symbol(name, int(low), int(high))


def _words(tie: str) -> list[str]:
    return [word.strip() for term in tie.split("+") for word in term.split("*")]


def _tie(name: str, text: str, sizes: Mapping[str, Size]) -> Size:
    """A sum of products of numbers and other dimensions."""

    def factor(word: str) -> Size:
        if word not in sizes and not word.isdecimal():
            raise UsageError(f"--dim ties '{name}' to '{word}', which is not pinned or bounded")
        return sizes[word] if word in sizes else int(word)

    terms = (term.split("*") for term in text.split("+"))
    return ix.total(ix.product(factor(word.strip()) for word in term) for term in terms)


def _refuse_free_dimensions(declared: Mapping[str, _Declared], sized: Container[str]) -> None:
    owners: dict[str, str] = {}
    for name, shape in declared.items():
        for dimension in shape:
            if isinstance(dimension, str) and dimension not in sized:
                owners.setdefault(dimension, name)
    if not owners:
        return
    pins, bounds = (
        " ".join(f"--dim {shlex.quote(f'{dimension}={size}')}" for dimension in owners)
        for size in ("1", "1..512")
    )
    found = (f"input '{name}' has a free dimension '{free}'" for free, name in owners.items())
    them = "it" if len(owners) == 1 else "them"
    raise Error(f"{', and '.join(found)}.\n  Pin {them} ({pins}) or bound {them} ({bounds}).")


def _check_names(flag: str, given: Iterable[str], kind: str, existing: Collection[str]) -> None:
    for name in given:
        if name not in existing:
            nearest = difflib.get_close_matches(name, list(existing), n=1)
            listed = ", ".join(f"'{other}'" for other in existing) or "none"
            advice = f"Did you mean '{nearest[0]}'?" if nearest else f"It has {listed}."
            raise UsageError(f"{flag} names '{name}', but the model has no such {kind}. {advice}")


def _bind_constant(info: onnx.ValueInfoProto, values: ArrayLike) -> Tensor:
    given, dtype = np.asarray(values), _input_type(info)
    declared = _declared_shape(info, given.shape)
    try:
        if given.ndim != len(declared):
            given = given.reshape([size if isinstance(size, int) else -1 for size in declared])
        array = given.astype(dtype)
    except ValueError:
        array = given
    sized = array.ndim == len(declared) and all(
        isinstance(a, str) or a == b for a, b in zip(declared, array.shape, strict=True)
    )
    exact = dtypes.is_float(dtype) or np.array_equal(array, given)
    if not (sized and exact and array.dtype == dtype):
        raise UsageError(f"--constant must give input '{info.name}' a {dtype.name}{declared}")
    return constant(array)
