"""Sizes tabulated over their symbols, for facts that the algebra cannot prove."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from gfxpack._ir import index as ix
from gfxpack._ir import spans
from gfxpack._ir.dtypes import Array
from gfxpack._ir.index import Real, Size, Variable

_MOST_POINTS = 2**20
_SAMPLES = 2**17


class Grid:
    """Every combination of the symbols in some sizes or, if those are too many, a seeded sample.

    The points that it keeps are those where each of `given` is zero or more.
    """

    def __init__(self, *subjects: Size | Real, given: Sequence[Size] = ()) -> None:
        own = set(ix.free_symbols(*subjects))
        given = [x for x in given if not own.isdisjoint(ix.variables(x))]
        self.symbols = ix.free_symbols(*subjects, *given)
        self.is_complete = math.prod(x.high - x.low + 1 for x in self.symbols) <= _MOST_POINTS
        if self.is_complete:
            columns = np.ix_(*(np.arange(x.low, x.high + 1) for x in self.symbols))
        else:
            random = np.random.default_rng(0)
            columns = tuple(_sample(x, random) for x in self.symbols)
        self._known: dict[Any, spans.Span] = dict(
            zip(self.symbols, map(spans.point, columns), strict=True)
        )
        self._kept = np.ones(np.broadcast_shapes(*(x.shape for x in columns)), bool)
        for condition in given:
            self._kept &= ix.span(condition, self._known)[0] >= 0

    def __call__(self, x: Size | Real | Variable) -> Array:
        """The value at each point, as float64."""
        return np.asarray(np.broadcast_to(ix.span(x, self._known)[0], self._kept.shape)[self._kept])


@lru_cache(maxsize=1 << 10)
def is_zero(size: Size, given: tuple[Size, ...] = ()) -> bool | None:
    """True if it is 0 at all sizes that are `given`, False if at none, and else None."""
    if size == 0 or not ix.low(size) <= 0 <= ix.high(size):
        return size == 0
    grid = Grid(size := _without_factors(size), given=given)
    zeros = grid(size) == 0 if grid.is_complete else None
    return None if zeros is None or (zeros.any() and not zeros.all()) else bool(zeros.all())


@lru_cache(maxsize=1 << 10)
def can_be_negative(size: Size, given: tuple[Size, ...] = ()) -> bool:
    """Whether it is at some point of its grid that is `given`."""
    if size in given or ix.at_most(0, size):
        return False
    grid = Grid(size := _without_factors(size), given=given)
    return bool((grid(size) < 0).any())


def possible_sizes(gaps: Iterable[Size]) -> dict[Variable, Array]:
    """For the dimensions in `gaps`, the sizes at which each of those can be 0."""
    possible: dict[Variable, Array] = {}
    for gap in dict.fromkeys(map(_without_factors, gaps)):
        if (grid := Grid(gap)).is_complete:
            holds = grid(gap) == 0
            for symbol in grid.symbols:
                sizes = np.unique(grid(ix.dimension(symbol))[holds]).astype(np.int64)
                possible[symbol] = np.intersect1d(possible.get(symbol, sizes), sizes)
    return possible


def _without_factors(gap: Size) -> Size:
    """A symbol that multiplies all of a gap, as a batch does, only makes its grid larger."""
    for symbol in ix.free_symbols(gap):
        whole, rest = ix.split(gap, ix.of(symbol))
        gap = whole if rest == 0 and symbol.low > 0 else gap
    return gap


def _sample(symbol: Variable, random: np.random.Generator) -> Array:
    """Small sizes, round sizes and both ends are where models differ, so they come often."""
    uniform = random.integers(symbol.low, symbol.high, _SAMPLES, endpoint=True)
    shifts = random.integers(0, symbol.high.bit_length(), _SAMPLES, endpoint=True)
    small = symbol.low + ((uniform - symbol.low) >> shifts)
    even = np.maximum(uniform >> shifts << shifts, symbol.low)
    choices = [uniform, small, even, np.full(_SAMPLES, symbol.high)]
    return np.asarray(np.choose(random.choice(4, _SAMPLES, p=[0.4, 0.3, 0.25, 0.05]), choices))
