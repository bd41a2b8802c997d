"""The sizes that a user gives for dimensions and shapes, as text or as Python values."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product, starmap
from math import gcd, prod
from numbers import Integral
from typing import TypeGuard

from gfxpack._errors import UsageError

Extent = int | tuple[int, int] | tuple[int, int, int]
"""A size, or a range: (low, high) or (low, high, step), with both ends included."""
Dimension = tuple[Extent, ...] | str
"""The extents to build programs for, of which the last covers the others; or else a tie."""

MAX_SIZE = 2**31 - 1  # Kernels read sizes as 32-bit words.
MAX_VARIANTS = 64

_EXTENT = re.compile(r"\s*([0-9]{1,30})\s*(?:\.\.\s*([0-9]{1,30})\s*(?::\s*([0-9]{1,30})\s*)?)?")
_TIE = re.compile(r" *([0-9]+ *[-+*] *)*[A-Za-z_].*")  # Such as past+sequence or 2*length.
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


def bounds_of(extent: Extent) -> tuple[int, int, int]:
    """The first size, the last, and the step."""
    low, high, step, *_ = (*extent, 1) if isinstance(extent, tuple | list) else (extent, extent, 1)
    return low, high, step


def extent_of(low: int, high: int, step: int = 1) -> Extent:
    """The sizes from `low` up to `high`, in the shortest form."""
    high -= (high - low) % step
    return low if low == high else (low, high) if step == 1 else (low, high, step)


def spell(extent: Extent) -> str:
    low, high, step = bounds_of(extent)
    return str(low) if low == high else f"{low}..{high}" + (f":{step}" if step > 1 else "")


def _with_hull(extents: Iterable[Extent]) -> tuple[Extent, ...]:
    """The extents, and last a range that covers them all, in steps that miss no size."""
    bounds = sorted(set(map(bounds_of, extents)))
    least, steps = bounds[0][0], [step for low, high, step in bounds if low < high]
    step = gcd(*steps, *(low - least for low, _, _ in bounds)) if steps else 1
    hull = extent_of(least, max(high for _, high, _ in bounds), step)
    return *(each for each in starmap(extent_of, bounds) if each != hull), hull


def _split(text: str, separator: str, setting: str, form: str) -> list[str]:
    extents = text.split(separator)
    if not all(map(_EXTENT.fullmatch, extents)):
        raise UsageError(f"cannot read '{setting}'; write {form}.")
    return extents


def _is_pair(values: Sequence[object]) -> bool:
    return len(values) == 2 and all(map(is_whole, values))


def _extent(value: object, what: str) -> Extent:
    """From 8, (1, 512), (32, 960, 32), "8", "1..512" or "32..960:32"."""
    if isinstance(value, str) and (match := _EXTENT.fullmatch(value)):
        value = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
    given = value if isinstance(value, tuple | list) else (value, value)
    if len(given) not in (2, 3) or not all(map(is_whole, given)):
        raise UsageError(
            f"{what} needs a whole number or a pair (low, high), which a step may follow, "
            f"not {value!r}."
        )
    low, high, step, *_ = *map(int, given), 1
    if low > high:
        raise UsageError(f"the range {low}..{high} of {what} is empty; put the lower bound first.")
    if low < 0 or high > MAX_SIZE:
        raise UsageError(f"{what} must lie between 0 and {MAX_SIZE}.")
    if step < 1:
        raise UsageError(f"the step of {what} must be 1 or more.")
    if 0 < high - low < step:  # Such as (1, 8, 16), which was meant as three sizes.
        raise UsageError(
            f"{what} is the range {low}..{high} in steps of {step}, which holds only {low}; "
            f"give a step of at most {high - low}, or a single size."
        )
    return extent_of(low, high, step)
