"""A builder that speaks index arithmetic: it turns sizes and indices into one thread's code."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from gfxpack._ir import dtypes
from gfxpack._ir import index as ix
from gfxpack._ir.dtypes import DType
from gfxpack._ir.index import Atom, Size, Variable
from gfxpack._ir.indexmap import Mask, simplify_mask
from gfxpack._kernels.code.builder import Builder
from gfxpack._kernels.code.ir import Function, Value
from gfxpack._kernels.code.printer import LDS
from gfxpack._targets import Target

_INT32_LIMIT = 1 << 31
_SIGNED = {dtypes.u32: dtypes.i32, dtypes.u64: dtypes.i64}


@dataclass(frozen=True)
class _Binding:
    value: Value
    loop_depth: int = 0
    uniform: bool = True
    """The same in all lanes of a wave."""


class Thread(Builder):
    """Indices are unsigned and wrap, and 32 bits wide wherever their bounds allow."""

    def __init__(self, threads: int, target: Target, symbols: Sequence[Variable]) -> None:
        super().__init__()
        wave_size = target.wave_size
        self.threads, self.target, self.wave_size = threads, target, wave_size
        self.lds, self.status = (self.value("name", None, detail=name) for name in (LDS, "status"))
        self.lds_bytes = 0
        self.definitions: list[str] = []
        self._bound: dict[Variable, _Binding] = {}
        self._counters: dict[tuple[Value, Size], Size] = {}
        self._lowered: dict[Size, Value] = {}
        for word, symbol in enumerate(symbols, start=1):
            address = self.value("address", None, self.status, detail=4 * word)
            self._bound[symbol] = _Binding(self.value("load", dtypes.u32, address))
        self.place(*(binding.value for binding in self._bound.values()))
        thread = self.call("thread_id", dtype=dtypes.u32)
        self.id = self.bind(thread, threads)
        self.lane = self.bind(self.infix(thread, "%", wave_size), wave_size)
        wave = self.call("uniform", self.infix(thread, "/", wave_size))
        self.place(wave)  # The compiler would not lift it out of a loop.
        self.wave = self.bind(wave, threads // wave_size, uniform=True)

    def finish(self, parameters: Sequence[Value]) -> Function:
        used = (*parameters, self.status)
        return Function(used, self.statements, self.threads, self.lds_bytes, (*self.definitions,))

    def allocate(self, size: int) -> int:
        """The offset of `size` new bytes of LDS."""
        start = -(-self.lds_bytes // 128) * 128
        self.lds_bytes = start + size
        return start

    def bind(self, value: Value, extent: Size, uniform: bool = False) -> Size:
        """Let index arithmetic use an unsigned value that is known to be below `extent`."""
        if (value, extent) not in self._counters:
            counter = self._counters[value, extent] = ix.counter(f"t{len(self._counters)}", extent)
            for variable in ix.variables(counter):
                self._bound[variable] = _Binding(value, self.loop_depth, uniform)
        return self._counters[value, extent]

    def clamped(self, index: Size, extent: Size) -> Size:
        """`index`, or the last valid one past the edge: spare threads repeat a neighbour's work."""
        if ix.at_most(index + 1, extent):
            return index
        dtype = _index_type(index, extent)
        value, last = self.lower(index, dtype), self.lower(extent - 1, dtype)
        least = self.select(self.infix(value, "<", last), value, last)
        return self.bind(least, extent, uniform=self._rank(index)[1])

    @contextmanager
    def each_block(self, count: Size) -> Iterator[Size]:
        """The number of this block among `count`. A grid may be larger if `count` varies."""
        block = self.call("block_x", dtype=dtypes.u32)
        needed = (
            None
            if isinstance(count, int)
            else self.infix(block, "<", self.lower(count, dtypes.u32))
        )
        with self.when(needed):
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
                negated = self.lower(
                    constant - condition, _index_type(condition, constant - condition)
                )
                tests.append(
                    self.infix(self.convert(negated, _SIGNED[negated.type]), "<=", constant)
                )
        return self.all_of(tests)

    def address(self, base: Value, offset: Size) -> Value:
        """`base + offset` bytes, with the constant apart so that it can be an immediate."""
        displacement = _displacement(offset)
        moving = [] if offset == displacement else [self.lower(offset - displacement)]
        return self.value("address", None, base, *moving, detail=displacement)

    def load_if(
        self, valid: Value | None, base: Value, own: Size, shared: Size, dtype: DType, lanes: int
    ) -> Value:
        """From `base` plus a lane's `own` offset and one that its wave has `shared`."""
        offsets = (self.lower(x, dtypes.u32) for x in (own, shared))
        valid = valid or self.literal(True, dtypes.boolean)
        return self.value("load_if", dtype, valid, base, *offsets, lanes=lanes)

    def advancing_part(self, offset: Size) -> Size:
        """As much of `offset` as loops move for a whole wave at once, if that can be split off."""
        varying = (x for x in ix.addends(offset) if not isinstance(x, int))
        terms = [x for x in varying if ix.low(x) >= 0 and self._rank(x)[1]]
        part = ix.total(terms) if any(self._rank(x)[0] for x in terms) else 0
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
        dtype, result = _index_type(x), None
        terms = sorted(
            ix.terms(x).items(),
            key=lambda term: (max(map(self._rank, term[0]), default=(0, True)), not term[0]),
        )
        for monomial, coefficient in terms:
            factors = [self._resized(self._atom(atom), dtype, atom.low < 0) for atom in monomial]
            subtracted = coefficient < 0 and result is not None
            scale = -coefficient if subtracted else coefficient
            term, *others = factors + [self.lower(scale, dtype)] * (scale != 1 or not factors)
            for factor in others:
                term = self.infix(term, "*", factor)
            result = (
                term if result is None else self.infix(result, "-" if subtracted else "+", term)
            )
        assert result is not None
        return result

    def _atom(self, atom: Atom) -> Value:
        if isinstance(atom, Variable):
            return self._bound[atom].value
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

    def _rank(self, x: Size | Atom) -> tuple[int, bool]:
        """How deep in loops `x` changes, and whether it is uniform."""
        bindings = [] if isinstance(x, int) else [self._bound[found] for found in x.variables]
        depth = max((binding.loop_depth for binding in bindings), default=0)
        return depth, all(binding.uniform for binding in bindings)


def _displacement(offset: Size) -> int:
    """The constant in an offset, if the rest alone cannot be negative."""
    constant = max(ix.terms(offset).get((), 0), 0)
    return constant if ix.low(offset - constant) >= 0 else 0


def _index_type(*indices: Size) -> DType:
    fits = all(ix.low(x) >= -_INT32_LIMIT and ix.high(x) < _INT32_LIMIT for x in indices)
    return dtypes.u32 if fits else dtypes.u64
