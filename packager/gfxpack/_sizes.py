"""The sizes that a user gives for dimensions and shapes, as text or as Python values."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from math import prod
from numbers import Integral
from typing import TypeGuard

from gfxpack._errors import UsageError

Extent = int | tuple[int, int]
"""A size, or inclusive bounds on one."""
Dimension = tuple[Extent, ...] | str
"""The extents to build programs for, of which the last covers the others; or else a tie."""

MAX_SIZE = 2**31 - 1  # Kernels read sizes as 32-bit words.
MAX_VARIANTS = 64

_EXTENT = re.compile(r"\s*([0-9]{1,30})\s*(?:\.\.\s*([0-9]{1,30})\s*)?")
_TIE = re.compile(r" *([0-9]+ *[+*] *)*[A-Za-z_].*")  # Such as past+sequence or 2*length.
DIM_FORM = "NAME=8 or NAME=1..512"
SHAPE_FORM = "INPUT=1x3x224x224, where a size may be a range such as 1..8"


def dimension(value: object, name: str) -> Dimension:
    """From 8, (1, 512), [1, 128, (1, 512)], or text: "1,128,1..512" or "past+new"."""
    if isinstance(value, str) and _TIE.fullmatch(value):
        return value
    several: Iterable[object]
    if isinstance(value, str):
        several = _split(value, ",", f"--dim {name}={value}", DIM_FORM)
    elif isinstance(value, list) and value and not _is_pair(value):
        several = value
    else:
        several = [value]
    return _with_hull(_extent(each, f"dimension {name!r}") for each in several)


def shape(value: object, name: str) -> tuple[Extent, ...]:
    """From [(1, 8), 3], or text: "1..8x3". The empty text is a scalar."""
    if isinstance(value, str):
        value = _split(value, "x", f"--shape {name}={value}", SHAPE_FORM) if value else []
    is_scalar = getattr(value, "ndim", 1) == 0  # Such an array only claims to be iterable.
    if not isinstance(value, Iterable) or isinstance(value, Mapping) or is_scalar:
        raise UsageError(f"the shape of {name!r} must be a list of sizes, not {value!r}.")
    return tuple(_extent(size, f"axis {axis} of {name!r}") for axis, size in enumerate(value))


def variants(dims: Mapping[str, Dimension]) -> Iterator[dict[str, Extent | str]]:
    """Every combination of the dimensions' extents. The last is the general one."""
    choices = [(each,) if isinstance(each, str) else each for each in dims.values()]
    if (count := prod(map(len, choices))) > MAX_VARIANTS:
        raise UsageError(
            f"the sizes in --dim make {count} variants; at most {MAX_VARIANTS} may be."
        )
    for combination in product(*choices):
        yield dict(zip(dims, combination, strict=True))


def is_whole(value: object) -> TypeGuard[Integral]:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _with_hull(extents: Iterable[Extent]) -> tuple[Extent, ...]:
    bounds = sorted({(each, each) if isinstance(each, int) else each for each in extents})
    hull = bounds[0][0], max(high for _, high in bounds)
    ordered = [*(each for each in bounds if each != hull), hull]
    return tuple(low if low == high else (low, high) for low, high in ordered)


def _split(text: str, separator: str, setting: str, form: str) -> list[str]:
    extents = text.split(separator)
    if not all(map(_EXTENT.fullmatch, extents)):
        raise UsageError(f"cannot read '{setting}'; write {form}.")
    return extents


def _is_pair(values: Sequence[object]) -> bool:
    return len(values) == 2 and all(map(is_whole, values))


def _extent(value: object, what: str) -> Extent:
    """From 8, (1, 512), "8" or "1..512"."""
    if isinstance(value, str) and (match := _EXTENT.fullmatch(value)):
        value = int(match[1]), int(match[2] or match[1])
    bounds = value if isinstance(value, tuple | list) else (value, value)
    if not _is_pair(bounds):
        raise UsageError(f"{what} needs a whole number or a pair (low, high), not {value!r}.")
    low, high = map(int, bounds)
    if low > high:
        raise UsageError(f"the range {low}..{high} of {what} is empty; put the lower bound first.")
    if low < 0 or high > MAX_SIZE:
        raise UsageError(f"{what} must lie between 0 and {MAX_SIZE}.")
    return low if low == high else (low, high)
