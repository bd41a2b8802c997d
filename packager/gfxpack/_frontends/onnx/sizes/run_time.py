"""Sizes that are read from data as the model runs, and conditions that are checked then."""

from __future__ import annotations

import math
from collections import ChainMap, Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, reduce
from typing import Annotated, TypeAlias

import numpy as np

from gfxpack._errors import Error
from gfxpack._frontends.onnx.registry import UnsupportedError
from gfxpack._frontends.onnx.sizes import known
from gfxpack._frontends.onnx.sizes.grid import is_zero, possible_sizes
from gfxpack._frontends.onnx.sizes.intervals import Interval, interval
from gfxpack._frontends.onnx.sizes.known import RunTimeValueError
from gfxpack._ir import control, dtypes, ops
from gfxpack._ir import index as ix
from gfxpack._ir.graph import ancestors, attribute
from gfxpack._ir.index import Size, Variable
from gfxpack._ir.primitives import Concat, Map, View
from gfxpack._ir.tensor import Tensor, apply, as_tensor

_LARGEST_INFERRED_BOUND = 2**30
_MOST_SIZES_LISTED = 6
_DEEPEST_SHAPE_ARITHMETIC = 64


@dataclass
class SizeTable:
    """What one import has read and checked so far."""

    max_data_size: int | None
    floors: Mapping[str, int]
    """Lower bounds for data sizes. An earlier attempt found that later nodes need them."""
    dimensions: Sequence[Variable] = ()
    """The symbols of the inputs."""
    given: tuple[Size, ...] = ()
    """Sizes that are zero or more in the branch that is being imported."""
    is_conditional: bool = False
    """Whether what is being imported may not run."""
    gaps: list[Size] = field(default_factory=list)
    """Expressions over `dimensions` that every run checks to be 0."""
    agreements: list[tuple[Size, Size]] = field(default_factory=list)
    """Pairs of such expressions that were made to fit, if only by broadcasting."""
    caps: dict[Variable, Size] = field(default_factory=dict)
    """For symbols that are read from data, sizes that they cannot exceed."""
    nodes: list[Tensor] = field(default_factory=list)
    """The `ReadSize` nodes of the graph, branch or loop body that is being imported."""
    symbols: set[Variable] = field(default_factory=set)
    results: ChainMap[int, Size] = field(default_factory=ChainMap)
    """By the `number` of the tensor that was read."""
    intervals: dict[Tensor, Interval] = field(default_factory=dict)
    _names: Counter[str] = field(default_factory=Counter)
    _numbers: dict[Tensor, int] = field(default_factory=dict)
    _spellings: dict[object, int] = field(default_factory=dict)

    @staticmethod
    def of(
        inputs: Iterable[Tensor], max_data_size: int | None, floors: Mapping[str, int]
    ) -> SizeTable:
        sizes = [size for x in inputs for size in x.shape]
        dimensions = dict.fromkeys(x for size in sizes for x in ix.free_symbols(size))
        differences = tuple(dict.fromkeys(size for size in sizes if ix.low(size) < 0))
        return SizeTable(max_data_size, floors, list(dimensions), differences)

    def concerns_every_run(self, *sizes: Size) -> bool:
        """Whether what is required of these sizes here is a condition on the inputs' shapes."""
        return not self.is_conditional and set(ix.free_symbols(*sizes)) <= set(self.dimensions)

    def number(self, x: Tensor) -> int:
        """A number that is equal for tensors that are computed in the same way."""
        for node in ancestors([x], self._numbers):
            key = (node.op, node.shape, node.dtype, *(self._numbers[y] for y in node.inputs))
            self._numbers[node] = self._spellings.setdefault(key, len(self._spellings))
        return self._numbers[x]

    def new_name(self, stem: str) -> str:
        self._names[stem] += 1
        return stem if self._names[stem] == 1 else f"{stem}#{self._names[stem]}"

    @contextmanager
    def nested(self, is_conditional: bool = False, *given: Size) -> Iterator[list[Tensor]]:
        """What is read inside goes into the list that this gives, and is forgotten afterwards."""
        outer = self.nodes, self.results, self.given, self.is_conditional
        self.nodes, self.results = [], self.results.new_child()
        self.given += given
        self.is_conditional |= is_conditional
        try:
            yield self.nodes
        finally:
            self.nodes, self.results, self.given, self.is_conditional = outer


@dataclass(frozen=True)
class RunTime:
    """The table as one node uses it."""

    table: SizeTable
    node: str

    def read(self, value: Tensor, most: Size | None = None, least: int = 0) -> Size:
        """An integer scalar as a size. The run fails if it is outside its bounds.

        Its upper bound is the lesser of what can be inferred and `max_data_size`.
        """
        return self._read(value, least, most, self.bound)

    def within(self, value: Tensor, most: Size, is_guess: bool = False) -> Size:
        """Like `read`, for a size that `most` bounds already. `max_data_size` does not apply.

        If that bound `is_guess`, `max_data_size` would replace it.
        """
        return self._read(value, 0, most, lambda high, _: int(max(high, 0)), is_guess)

    def bound(self, inferred: float, cause: Tensor) -> int:
        given = self.table.max_data_size
        if given is None and inferred > _LARGEST_INFERRED_BOUND:
            raise known.needs_data(cause, "a size", needs_bound=True)
        return int(max(_lower(inferred, given), 0))

    def interval(self, x: Tensor) -> Interval:
        return interval(x, self.table.intervals)

    def sizes(self, x: Tensor) -> list[Size]:
        """The elements of an integer tensor, read from the data where they are not known."""
        return [self.read(e) if isinstance(e, Tensor) else e for e in self.elements(x)]

    def elements(self, x: Tensor) -> Sequence[Size | Tensor]:
        """Each element of a small integer tensor: as a size if it is known, else as a scalar."""
        if x.dtype.kind not in "iu":
            return known.sizes(x)
        if (whole := _known_sizes(x)) is not None:
            return whole
        if math.prod(known.fixed(*x.shape)) > known.SHAPE_LIKE:
            return known.sizes(x)
        scalars = self.scalars(x.cast(dtypes.i64))
        return [found[0] if (found := _known_sizes(each)) else each for each in scalars]

    def scalars(self, x: Tensor) -> list[Tensor]:
        """Each element of a small tensor, computed without the others."""
        return [self._scalar(x, at) for at in np.ndindex(*known.fixed(*x.shape))]

    def holds(self, condition: Tensor) -> bool | None:
        """Whether a bool scalar is true wherever the present branch runs, or false, if either."""
        for answer, fact in ((True, condition), (False, ~condition)):
            if self.table.number(fact) in self.table.results:
                return answer
        truth = known.maybe_size(condition)
        return None if truth is None else is_zero(1 - truth, self.table.given)

    @contextmanager
    def assuming(self, condition: Tensor) -> Iterator[list[Tensor]]:
        """Like `SizeTable.nested`, for what runs only if a bool scalar is true."""
        truth = known.maybe_size(condition)
        with self.table.nested(True, *([] if truth is None else [truth - 1])) as reads:
            self.table.results[self.table.number(condition)] = 0
            yield reads

    def require(self, condition: Tensor, fault: str, waits: bool = False) -> None:
        """Fail the run unless every element of `condition` is true.

        Later kernels still run, unless the host `waits` for the answer.
        """
        if (flags := known.maybe_array(condition)) is not None:
            if not flags.all():
                raise Error(fault)
        elif (number := self.table.number(condition)) not in self.table.results:
            failures = (~condition).cast(dtypes.i32)
            failures = failures.sum() if failures.rank else failures
            # The host reads only a symbol that has a choice of values.
            symbol = Variable(self.table.new_name(f"{self.node}:check"), 0, int(waits))
            failures = failures * 2 if waits else failures
            self._add(control.read_size(failures, symbol, f"node '{self.node}': {fault}"))
            self.table.results[number] = 0

    def require_zero(self, gap: Size, fault: str, waits: bool = False) -> bool:
        """Like `require`, for `gap == 0`. Returns whether that is certain already."""
        if (answer := is_zero(gap, self.table.given)) is not None:
            if not answer:
                raise Error(fault)
            return True
        if self.table.concerns_every_run(gap):
            self.table.gaps.append(gap)
            fault += _working_sizes(gap)
        self.require(apply("eq", as_tensor(gap, dtypes.i64), 0), fault, waits)
        return False

    def require_elements(self, sizes: Iterable[Size], result: Iterable[Size], fault: str) -> bool:
        """Like `require_zero`. None of `sizes` may be 0, unless the shape `result` is empty too."""
        is_empty = 1 - reduce(ix.minimum, [*sizes, 1])
        if ix.high(is_empty) <= 0:
            return True
        return self.require_zero(ix.minimum(is_empty, ix.product(result)), fault)

    def _read(
        self,
        value: Tensor,
        least: int,
        most: Size | None,
        bound: Callable[[float, Tensor], int],
        is_guess: bool = False,
    ) -> Size:
        (found,) = self.elements(value.cast(dtypes.i64))
        if not isinstance(found, Tensor):
            return found
        name, (lowest, highest) = self.table.new_name(f"{self.node}:size"), self.interval(found)
        high = bound(_lower(highest, most), found)
        low = int(min(max(lowest, least), high))
        shift = max(-low, 0)  # Symbols are never negative.
        symbol = Variable(name, max(low + shift, self.table.floors.get(name, 0)), high + shift)
        allowed = f"{symbol.low - shift}..{high}"
        message = f"node '{self.node}': a size that the data decides is not in {allowed}"
        if high == self.table.max_data_size or is_guess:
            message += f"; if it is larger, build with a --max-data-size above {high}"
        self._add(control.read_size(found + shift if shift else found, symbol, message))
        self.table.symbols.add(symbol)
        self.table.caps |= {} if most is None else {symbol: most + shift}
        size = ix.symbol(name, symbol.low, symbol.high) - shift
        self.table.results[self.table.number(found)] = size
        return size

    def _add(self, node: Tensor) -> None:
        attribute([node], (self.node,))
        self.table.nodes.append(node)

    def _scalar(self, x: Tensor, at: tuple[int, ...]) -> Tensor:
        @cache
        def element(x: Tensor, at: tuple[Size, ...], depth: int) -> Tensor:
            op = x.op if depth < _DEEPEST_SHAPE_ARITHMETIC else None
            if isinstance(op, View) and not op.mapping.mask:
                return element(x.base, op.mapping(at), depth + 1)
            if isinstance(op, Concat):
                position = at[op.axis]
                for part in x.inputs:
                    if ix.at_most(0, position) and ix.at_most(position + 1, part.shape[op.axis]):
                        inner = (*at[: op.axis], position, *at[op.axis + 1 :])
                        return element(part, inner, depth + 1)
                    position -= part.shape[op.axis]
            if isinstance(op, Map):
                result = Tensor(op, [element(y, at, depth + 1) for y in x.inputs], (), x.dtype)
            else:
                result = ops.reindex(x, (), lambda _: at)
            if x.dtype.kind not in "iu":
                return result
            size = self.table.results.get(self.table.number(result.cast(dtypes.i64)))
            return result if size is None else as_tensor(size, x.dtype)

        return element(x, at, 0)


def read_sizes(x: Tensor, run_time: RunTime) -> list[Size]:
    return run_time.sizes(x)


def read_elements(x: Tensor, run_time: RunTime) -> Sequence[Size | Tensor]:
    return run_time.elements(x)


Extents: TypeAlias = Annotated[Sequence[Size], read_sizes]
"""The annotation for an operator's input that holds sizes, which may come from the data."""
Elements: TypeAlias = Annotated[Sequence[Size | Tensor], read_elements]
"""Like `Extents`, but a size that comes from the data stays a scalar tensor."""


def _lower(bound: float, other: Size | None) -> float:
    return bound if other is None else min(bound, ix.high(other))


def _known_sizes(x: Tensor) -> list[Size] | None:
    try:
        return known.sizes(x)
    except (RunTimeValueError, UnsupportedError):
        return None


def _working_sizes(gap: Size) -> str:
    """The end of a message, if a check concerns just one dimension."""
    if len(symbols := ix.free_symbols(gap)) > 1 or not (possible := possible_sizes([gap])):
        return ""
    first, *more = np.split(possible[symbols[0]], [_MOST_SIZES_LISTED])
    listed = ", ".join(map(str, first)) + (" and others" if more[0].size else "")
    return f"; that works where '{symbols[0].name}' is {listed}"
