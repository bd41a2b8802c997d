"""The arguments of a build, checked before any work starts."""

import os
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path

import numpy as np
import onnx

from gfxpack.bundle import CODECS
from gfxpack.errors import Error, UsageError
from gfxpack.ir.dtypes import Array
from gfxpack.options import PRECISIONS, Options
from gfxpack.targets import Target, resolve

Extent = int | tuple[int, int]
"""A size, or inclusive bounds on one."""

MAX_SIZE = 2**31 - 1  # Kernels read sizes as 32-bit words.


@dataclass(frozen=True)
class Request:
    model: Path | onnx.ModelProto
    targets: tuple[Target, ...]
    output: Path
    options: Options
    dims: Mapping[str, Extent | str]
    shapes: Mapping[str, tuple[Extent, ...]]
    constants: Mapping[str, Array]
    compress: str


def make_request(
    model: object,
    targets: object,
    output: object,
    options: Options,
    dims: object,
    shapes: object,
    constants: object,
    compress: object,
) -> Request:
    """Turn whatever a caller passed into a request, or say what is wrong with it."""
    request = Request(
        model if isinstance(model, onnx.ModelProto) else _path(model, "model"),
        _targets(targets),
        _path(output, "output"),
        _options(options),
        {name: _dimension(size, name) for name, size in _named(dims, "dims")},
        {name: _shape(shape, name) for name, shape in _named(shapes, "shapes")},
        {name: _constant(values, name) for name, values in _named(constants, "constants")},
        _choice(compress, CODECS, "compression"),
    )
    _check_output(request)
    return request


def _path(value: object, what: str) -> Path:
    if not isinstance(value, str | os.PathLike):
        expected = "a path or an onnx.ModelProto" if what == "model" else "a path"
        raise UsageError(f"the {what} must be {expected}, not {type(value).__name__}.")
    if not os.fspath(value) or "\0" in os.fspath(value):
        raise UsageError(f"the {what} path {os.fspath(value)!r} names no file.")
    return Path(value)


def _targets(names: object) -> tuple[Target, ...]:
    if isinstance(names, str | os.PathLike) or not isinstance(names, Iterable):
        names = [names]
    targets: dict[str, Target] = {}
    for name in names:
        if not isinstance(name, str | os.PathLike):
            raise UsageError(f"a target must be a name or a path, not {name!r}.")
        target = resolve(name)
        if targets.setdefault(target.name, target) != target:
            raise UsageError(f"two different targets are both named {target.name!r}.")
    if not targets:
        raise UsageError("no target was given; `gfxpack targets` lists them.")
    return tuple(targets.values())


def _options(options: Options) -> Options:
    if options.jobs is not None and not (_is_whole(options.jobs) and options.jobs >= 1):
        raise UsageError(f"the number of jobs must be 1 or more, not {options.jobs!r}.")
    if options.precision is not None:
        _choice(options.precision, ("fp32", *PRECISIONS), "precision")
    precision = None if options.precision == "fp32" else options.precision
    return replace(options, precision=precision, fast_math=bool(options.fast_math))


def _choice(value: object, choices: tuple[str, ...], what: str) -> str:
    if not isinstance(value, str) or value not in choices:
        raise UsageError(f"the {what} {value!r} is not supported; use {' or '.join(choices)}.")
    return value


def _named(table: object, what: str) -> list[tuple[str, object]]:
    if table is None:
        return []
    if not isinstance(table, Mapping) or not all(isinstance(name, str) for name in table):
        raise UsageError(f"{what} must be a dictionary whose keys are names, not {table!r}.")
    return list(table.items())


def _constant(values: object, name: str) -> Array:
    with suppress(ValueError):
        array = np.asarray(values)
        if array.dtype.kind in "biuf":
            return array
    raise UsageError(f"the constant {name!r} must be a number or a regular array of numbers.")


def _dimension(size: object, name: str) -> Extent | str:
    return size if isinstance(size, str) else _extent(size, f"dimension {name!r}")


def _shape(shape: object, name: str) -> tuple[Extent, ...]:
    if isinstance(shape, str) or not isinstance(shape, Iterable):
        raise UsageError(f"the shape of {name!r} must be a list of sizes, not {shape!r}.")
    return tuple(_extent(size, f"axis {axis} of {name!r}") for axis, size in enumerate(shape))


def _extent(value: object, what: str) -> Extent:
    bounds = value if isinstance(value, tuple | list) else (value, value)
    if len(bounds) != 2 or not all(map(_is_whole, bounds)):
        raise UsageError(f"{what} needs a whole number or a pair (low, high), not {value!r}.")
    low, high = map(int, bounds)
    if low > high:
        raise UsageError(f"the range {low}..{high} of {what} is empty; put the lower bound first.")
    if low < 0 or high > MAX_SIZE:
        raise UsageError(f"{what} must lie between 0 and {MAX_SIZE}.")
    return low if low == high else (low, high)


def _is_whole(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _check_output(request: Request) -> None:
    """Fail now rather than after the compiler has run."""
    output, model = request.output, request.model
    try:
        if output.is_dir():
            raise Error(f"cannot write '{output}': it is a folder.")
        tempfile.TemporaryFile(dir=output.parent).close()
        if (
            isinstance(model, Path)
            and output.exists()
            and model.exists()
            and output.samefile(model)
        ):
            raise UsageError(f"the output '{output}' would replace the model.")
    except FileNotFoundError:
        raise Error(f"cannot write '{output}': there is no folder '{output.parent}'.") from None
    except OSError as error:
        raise Error(f"cannot write '{output}': {error.strerror}.") from None
