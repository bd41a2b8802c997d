"""Constants: tensors whose values are known at build time, and are read a slice at a time.

A model's weights need not fit in memory, so a constant says how to get its values rather than
holding them. `stored.py` has those that lie in files, and `folding.py` those that are computed.
"""

from __future__ import annotations

import hashlib
import itertools
import math
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeAlias, TypeVar, cast
from weakref import WeakValueDictionary

import ml_dtypes
import numpy as np

from gfxpack._ir import dtypes
from gfxpack._ir.dtypes import Array, DType
from gfxpack._workers import map_in_order

Box: TypeAlias = tuple[slice, ...]
"""A part of a tensor: a start and a stop along each axis."""
T = TypeVar("T")

SLICE_SIZE = 1 << 18
"""Elements that are worked on together. It is fixed, so results never depend on the machine."""
SMALL_BYTES = 4096
"""A constant up to this size is held in memory, where it takes no more than its bookkeeping."""
_HEAD_SIZE = 16
_CACHED_PANELS = 4

# glibc keeps twice as much freed memory as the largest block that was ever freed. Without this one
# it would give each slice's temporaries back to the system, and fault them in again for the next.
np.empty(4 * SLICE_SIZE, np.float32)


class Constant(ABC):
    """Known values. Two constants are equal if they have the same shape, type and bytes."""

    operations = 0
    """How many primitives are evaluated to read it."""
    origin: object = None
    """What a stored result was computed from. It is kept alive for the recipes that name it."""

    def __init__(self, shape: Sequence[int], dtype: DType) -> None:
        self.shape, self.dtype, self.size = tuple(shape), dtype, math.prod(shape)
        self._results: dict[Hashable, Any] = {}

    @abstractmethod
    def read(self, box: Box, cache: ReadCache | None = None) -> Array:
        """The values in `box`, which the caller must not write to."""

    @property
    def array(self) -> Array:
        """All the values at once. They are read anew each time, so avoid this for weights."""
        return self.read(whole(self.shape))

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_small(self) -> bool:
        return self.nbytes <= SMALL_BYTES

    @property
    def key(self) -> Hashable:
        """Its part of a recipe for `shared`. The result keeps it alive, so its id stays unique."""
        return self if self.is_small else id(self)

    def map_slices(
        self, function: Callable[[Box, Array], T], whole_rows: bool = False
    ) -> Iterator[T]:
        """`function` of each slice, in row-major order. All cores work on it."""
        limit = max(SLICE_SIZE, self.shape[-1]) if whole_rows else SLICE_SIZE
        cache = ReadCache()
        parts = boxes(whole(self.shape), limit)
        return map_in_order(lambda box: function(box, self.read(box, cache)), parts)

    def slices(self) -> Iterator[tuple[Box, Array]]:
        return self.map_slices(lambda box, values: (box, values))

    def byte_slices(self) -> Iterator[Array]:
        """The values in row-major order, as vectors of bytes."""
        return self.map_slices(lambda _, values: as_bytes(values))

    def cached(self, function: Callable[..., T], *arguments: Hashable) -> T:
        """`function(self, *arguments)`, which is computed only once."""
        key = function, arguments
        if key not in self._results:
            self._results[key] = function(self, *arguments)
        return cast(T, self._results[key])

    @property
    def largest(self) -> float:
        """The greatest finite magnitude."""
        return self._magnitude[0]

    @property
    def is_finite(self) -> bool:
        return self._magnitude[1]

    def has_range_for(self, dtype: DType) -> bool:
        """Whether the largest finite value is zero or a normal number of a float type.

        Smaller values may still underflow, but they are negligible beside the largest.
        """
        info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
        return self.largest == 0 or float(info.smallest_normal) <= self.largest <= float(info.max)

    @cached_property
    def is_uniform(self) -> bool:
        """Whether all elements have the same bits."""
        head = _bits(self.head)
        if (head != head[:1]).any():
            return False
        return all(self.map_slices(lambda _, values: (_bits(values) == head[0]).all()))

    @cached_property
    def head(self) -> Array:
        """The first few elements, which are enough to tell most constants apart."""
        first = next(boxes(whole(self.shape), _HEAD_SIZE), None)
        return np.empty(0, self.dtype) if first is None else self.read(first).flatten()

    @cached_property
    def digest(self) -> bytes:
        hasher = hashlib.sha256()
        for part in self.byte_slices():
            hasher.update(part.data)
        return hasher.digest()

    @cached_property
    def _magnitude(self) -> tuple[float, bool]:
        return self._measure()

    def _measure(self) -> tuple[float, bool]:
        """`largest` and `is_finite`."""
        found = list(self.map_slices(lambda _, values: _measure(values)))
        return max((x for x, _ in found), default=0.0), all(finite for _, finite in found)

    def __hash__(self) -> int:
        return hash(self.head.tobytes())

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        if not isinstance(other, Constant):
            return False
        if (self.shape, self.dtype) != (other.shape, other.dtype):
            return False
        if self.head.tobytes() != other.head.tobytes():
            return False
        return self.size <= _HEAD_SIZE or self.digest == other.digest


class InMemory(Constant):
    def __init__(self, values: Array) -> None:
        super().__init__(values.shape, values.dtype)
        self._values = values

    def read(self, box: Box, cache: ReadCache | None = None) -> Array:
        index: Any = (*box, ...)
        return cast(Array, self._values[index])

    @property
    def array(self) -> Array:
        return self._values


class ReadCache:
    """The last few panels that were read from files, which the slices of one sweep share."""

    def __init__(self) -> None:
        self._panels: dict[Hashable, Array] = {}
        self._lock = threading.Lock()

    def get(self, key: Hashable, load: Callable[[], Array]) -> Array:
        with self._lock:
            panel = self._panels.pop(key, None)
            if panel is None and len(self._panels) == _CACHED_PANELS:
                del self._panels[next(iter(self._panels))]
            panel = self._panels[key] = load() if panel is None else panel
            return panel


_by_recipe: WeakValueDictionary[Hashable, Constant] = WeakValueDictionary()


def shared(recipe: Hashable, make: Callable[[], Constant]) -> Constant:
    """The constant that already exists for this recipe, or else a new one.

    A model is imported once for each variant of its sizes. This way the variants share their
    constants, and each is measured, quantised and written only once.
    """
    key = recipe, os.getpid()  # A forked child cannot safely read its parent's scratch files.
    found = _by_recipe.get(key)
    return _by_recipe.setdefault(key, make()) if found is None else found


def whole(shape: Sequence[int]) -> Box:
    return tuple(slice(0, extent) for extent in shape)


def extents(box: Box) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in box)


def volume(box: Box) -> int:
    return math.prod(extents(box))


def with_range(box: Box, axis: int, start: int, stop: int) -> Box:
    return (*box[:axis], slice(start, stop), *box[axis + 1 :])


def boxes(box: Box, limit: int) -> Iterator[Box]:
    """`box` in row-major order, cut into boxes of at most `limit` elements."""
    if volume(box) <= limit:
        yield from [box] if volume(box) else []
        return
    axis = next(axis for axis in range(len(box)) if volume(box[axis + 1 :]) <= limit)
    cut, rest = box[axis], box[axis + 1 :]
    step = 1 << (limit // volume(rest)).bit_length() - 1  # So cuts fall between vectors and groups.
    for index in itertools.product(*(range(part.start, part.stop) for part in box[:axis])):
        leading = tuple(slice(n, n + 1) for n in index)
        for start in range(cut.start, cut.stop, step):
            yield (*leading, slice(start, min(start + step, cut.stop)), *rest)


def as_bytes(values: Array) -> Array:
    return np.ascontiguousarray(_bits(values)).reshape(-1).view(np.uint8)


def _bits(values: Array) -> Array:
    """NumPy copies and compares its own integers much faster than the types of ml_dtypes."""
    return values.view(f"u{values.itemsize}")


def _measure(values: Array) -> tuple[float, bool]:
    """Magnitudes are in the same order as their bits, and NumPy is slow at comparing halves."""
    if not dtypes.is_float(values.dtype):
        values = values.astype(dtypes.f32 if values.itemsize == 1 else dtypes.f64)
    bits = _bits(values) & (1 << 8 * values.itemsize - 1) - 1
    infinity, top = _bits(np.array(np.inf, values.dtype)), bits.max()
    if not (is_finite := bool(top < infinity)):
        top = bits.max(initial=0, where=bits < infinity)
    return float(np.array(top).view(values.dtype)), is_finite
