"""A builder that also turns symbolic sizes and indices into one thread's code."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import NamedTuple

from gfxpack._codegen.builder import Builder
from gfxpack._codegen.ir import KernelFunction, Value
from gfxpack._codegen.printer import LDS
from gfxpack._codegen.units import WORD_BYTES, round_up
from gfxpack._ir import dtypes
from gfxpack._ir import index as ix
from gfxpack._ir.dtypes import DType
from gfxpack._ir.index import Atom, Monomial, Size, Variable
from gfxpack._ir.indexmap import Mask, simplify_mask
from gfxpack._targets import Target

_INT32_LIMIT = 1 << 31
_LDS_ALIGNMENT = 128
_SIGNED = {dtypes.u32: dtypes.i32, dtypes.u64: dtypes.i64}


class _Variation(NamedTuple):
    """The depth of the loop in which a value changes, and whether a wave's lanes agree on it."""

    loop_depth: int = 0
    uniform: bool = True


class Thread(Builder):
    """Indices are unsigned and wrap, and 32 bits wide wherever their bounds allow."""

    def __init__(self, threads: int, target: Target, symbols: Sequence[Variable]) -> None:
        super().__init__()
        wave_size = target.wave_size
        self.threads, self.target, self.wave_size = threads, target, wave_size
        self.lds, self.status = (self.value("name", None, detail=name) for name in (LDS, "status"))
        self.lds_bytes = 0
        self.definitions: list[str] = []
        self.streamed: set[Value] = set()
        """The parameters that are read just once, and should be the first to leave the caches."""
        self.streams_if: Value | None = None
        """If set, they leave first only in the blocks in which this holds."""
        self._bound: dict[Variable, Value] = {}
        self._variations: dict[Variable, _Variation] = {}
        self._counters: dict[tuple[Value, Size], Size] = {}
        self._lowered: dict[Size, Value] = {}
        for word, symbol in enumerate(symbols, start=1):
            address = self.value("address", None, self.status, detail=WORD_BYTES * word)
            self._bound[symbol] = self.value("load", dtypes.u32, address)
            self._variations[symbol] = _Variation()
        self.place(*self._bound.values())
        thread = self.call("thread_id", dtype=dtypes.u32)
        self.id = self.bind(thread, threads)
        self.lane = self.bind(self.infix(thread, "%", wave_size), wave_size)
        wave = self.call("uniform", self.infix(thread, "/", wave_size))
        self.place(wave)  # The compiler would not lift it out of a loop.
        self.wave = self.bind(wave, threads // wave_size, uniform=True)

    def finish(self, parameters: Sequence[Value]) -> KernelFunction:
        return KernelFunction(
            (*parameters, self.status),
            self.statements,
            self.threads,
            self.lds_bytes,
            tuple(self.definitions),
            frozenset(self.calls),
        )

    def pack(self, elements: Sequence[Value]) -> Value:
        """A CPU narrows whole vectors, where a GPU's lane does it word by word."""
        first = elements[0]
        passes = first.operator == "extract" and list(elements) == self.unpack(first.operands[0])
        if not self.target.is_cpu or passes or len(elements) == 1:
            return super().pack(elements)
        return self.value("pack", first.type, *elements, width=len(elements))

    def allocate(self, size: int) -> int:
        """The offset of `size` new bytes of LDS."""
        start = round_up(self.lds_bytes, _LDS_ALIGNMENT)
        self.lds_bytes = start + size
        return start

    def bind(self, value: Value, extent: Size, uniform: bool = False) -> Size:
        """Let index arithmetic use an unsigned value that is known to be below `extent`."""
        if (value, extent) not in self._counters:
            counter = self._counters[value, extent] = ix.counter(f"t{len(self._counters)}", extent)
            for variable in ix.variables(counter):
                self._bound[variable] = value
                self._variations[variable] = _Variation(self.loop_depth, uniform)
        return self._counters[value, extent]

    def clamped(self, index: Size, extent: Size) -> Size:
        """`index`, limited to `extent - 1`. Threads past the edge repeat the last one's work."""
        if ix.at_most(index + 1, extent):
            return index
        dtype = _index_type(index, extent)
        value, last = self.lower(index, dtype), self.lower(extent - 1, dtype)
        least = self.select(self.infix(value, "<", last), value, last)
        return self.bind(least, extent, uniform=self._variation(index).uniform)

    @contextmanager
    def each_block(self, count: Size) -> Iterator[Size]:
        """The number of this block among `count`. A grid may be larger if `count` varies."""
        block = self.call("block_x", dtype=dtypes.u32)
        is_needed = self.infix(block, "<", self.lower(count, dtypes.u32))
        with self.when(None if isinstance(count, int) else is_needed):
            yield self.bind(block, count, uniform=True)

    def repeat(
        self,
        count: Size,
        state: Sequence[Value],
        body: Callable[[Size, list[Value]], Sequence[Value]],
    ) -> list[Value]:
        """Like `loop`, with the counter as an index."""
        if count in (0, 1):
            return list(body(0, list(state)) if count else state)
        return self.loop(
            self.lower(count, dtypes.u32),
            state,
            lambda step, values: body(self.bind(step, count, uniform=True), values),
        )

    def for_each(self, count: Size, visit: Callable[[Size], None]) -> None:
        """Like `repeat`, with no state."""
        self.repeat(count, [], stateless(visit))

    def holds(self, mask: Mask) -> Value | None:
        """Whether the mask holds, or None if it always does."""
        remaining, tests = list(simplify_mask(mask)), []
        while remaining:
            condition = remaining.pop(0)
            mirror = next((c for c in remaining if isinstance(c + condition, int)), None)
            if mirror is not None and ix.low(mirror + condition) >= 0:
                remaining.remove(mirror)  # Both ends of a range take one unsigned comparison.
                tests.append(self.infix(self.lower(condition), "<=", ix.low(mirror + condition)))
            else:
                constant = ix.terms(condition).get((), 0)
                dtype = _index_type(condition, constant - condition)
                negated = self.convert(self.lower(constant - condition, dtype), _SIGNED[dtype])
                tests.append(self.infix(negated, "<=", constant))
        return self.all_of(tests)

    def address(self, base: Value, offset: Size) -> Value:
        """`base + offset` bytes, with the constant kept separate to become an immediate."""
        constant = max(ix.terms(offset).get((), 0), 0)
        displacement = constant if ix.low(offset - constant) >= 0 else 0
        moving = [] if offset == displacement else [self.lower(offset - displacement)]
        return self.value("address", None, base, *moving, detail=displacement)

    def load_if(
        self, valid: Value | None, base: Value, own: Size, shared: Size, dtype: DType, width: int
    ) -> Value:
        """Loads at `base + own + shared`, or gives zero. `shared` is the same in all lanes."""
        constant = ix.terms(own).get((), 0)
        is_word = ix.low(own) >= constant and _index_type(own - constant) == dtypes.u32
        if self.target.backend == "nvptx" and constant and is_word:
            # Added last, it can be an immediate, and neighbouring loads can share the rest.
            base, own = self.value("address", None, base, detail=constant), own - constant
        offsets = (self.lower(x, dtypes.u32) for x in (own, shared))
        valid = valid or self.literal(True, dtypes.boolean)
        return self.value("load_if", dtype, valid, base, *offsets, width=width)

    def advancing_part(self, offset: Size) -> Size:
        """The terms of `offset` that are equal across a wave, if a loop changes them; else 0."""
        varying = (x for x in ix.addends(offset) if not isinstance(x, int))
        terms = [x for x in varying if ix.low(x) >= 0 and self._variation(x).uniform]
        part = ix.total(terms) if any(self._variation(x).loop_depth for x in terms) else 0
        return part if ix.low(offset - part) >= 0 else 0

    def lower(self, x: Size, dtype: DType | None = None) -> Value:
        """The value of an index. A negative one is in two's complement."""
        if isinstance(x, int):
            dtype = dtype or _index_type(x)
            return self.literal(x % (1 << 8 * dtype.itemsize), dtype)
        if x not in self._lowered:
            self._lowered[x] = self._sum(x)
        return self._resized(self._lowered[x], dtype, signed=x.low < 0)

    def _sum(self, x: Size) -> Value:
        """What changes least is added first, so that the compiler can lift it out of loops."""

        def order(monomial: Monomial) -> tuple[_Variation, bool]:
            return max(map(self._variation, monomial), default=_Variation()), not monomial

        dtype, terms, result = _index_type(x), ix.terms(x), None
        for monomial in sorted(terms, key=order):
            factors = [self._resized(self._atom(atom), dtype, atom.low < 0) for atom in monomial]
            sign = "-" if terms[monomial] < 0 and result is not None else "+"
            scale = -terms[monomial] if sign == "-" else terms[monomial]
            if scale != 1 or not factors:
                factors.append(self.lower(scale, dtype))
            term = reduce(lambda a, b: self.infix(a, "*", b), factors)
            result = term if result is None else self.infix(result, sign, term)
        assert result is not None
        return result

    def _atom(self, atom: Atom) -> Value:
        if isinstance(atom, Variable):
            return self._bound[atom]
        left, right = atom.left, atom.right
        if atom.operator in ("min", "max"):
            dtype = _index_type(left, right)
            a, b = self.lower(left, dtype), self.lower(right, dtype)
            less = self.infix(self.convert(a, _SIGNED[dtype]), "<", self.convert(b, _SIGNED[dtype]))
            return self.select(less, a, b) if atom.operator == "min" else self.select(less, b, a)
        # Unsigned division rounds down only if the dividend is first lifted above zero.
        right = ix.maximum(right, 1)
        lift = -min(ix.low(left) // ix.low(right), 0)
        dtype = _index_type(left + lift * right, right)
        dividend, divisor = self.lower(left + lift * right, dtype), self.lower(right, dtype)
        if atom.operator == "%":
            return self.infix(dividend, "%", divisor)
        quotient = self.infix(dividend, "/", divisor)
        return self.infix(quotient, "-", lift) if lift else quotient

    def _resized(self, x: Value, dtype: DType | None, signed: bool) -> Value:
        if dtype is None or dtype == x.type:
            return x
        return self.convert(self.convert(x, _SIGNED[x.type]) if signed else x, dtype)

    def _variation(self, x: Size | Atom) -> _Variation:
        each = [] if isinstance(x, int) else [self._variations[found] for found in x.variables]
        depth = max((variation.loop_depth for variation in each), default=0)
        return _Variation(depth, all(variation.uniform for variation in each))


def stateless(visit: Callable[[Size], None]) -> Callable[[Size, list[Value]], list[Value]]:
    """The body of a loop that carries nothing from step to step."""

    def body(step: Size, state: list[Value]) -> list[Value]:
        visit(step)
        return state

    return body


def _index_type(*indices: Size) -> DType:
    fits = all(ix.low(x) >= -_INT32_LIMIT and ix.high(x) < _INT32_LIMIT for x in indices)
    return dtypes.u32 if fits else dtypes.u64
