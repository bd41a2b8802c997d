"""Builds the code of one kernel.

Values are pure and shared, and enter the code only when a statement first needs them. So what is
never used costs nothing, and an emitter can start loads long before the work that uses them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from gfxpack._codegen.ir import (
    Assign,
    Declare,
    Define,
    Effect,
    IfStatement,
    LoopStatement,
    Operator,
    Statement,
    Value,
    WriteStatement,
)
from gfxpack._codegen.units import WORD_BYTES
from gfxpack._ir import dtypes
from gfxpack._ir.dtypes import DType, Number

_COMPARISONS = frozenset(["==", "!=", "<", "<=", ">", ">="])
_FOUR_AT_ONCE = frozenset(f"narrow::to_{name}" for name in ("i8", "u8", "f8", "f8z"))


class Builder:
    def __init__(self) -> None:
        self.statements: list[Statement] = []
        self._outermost = self.statements
        self.loop_depth = 0
        self.calls: set[str] = set()
        self._shared: dict[tuple[object, ...], Value] = {}
        self._placed: set[Value] = set()
        self._placed_here: list[Value] = []
        self._postponed: list[Value] | None = None
        self._names = 0

    def value(
        self,
        operator: Operator,
        dtype: DType | None,
        *operands: Value,
        detail: str | Number = "",
        width: int = 1,
    ) -> Value:
        key = (operator, dtype, operands, repr(detail), width)
        if key not in self._shared:
            self._shared[key] = Value(operator, dtype, operands, detail, width)
        return self._shared[key]

    def literal(self, number: Number, dtype: DType, width: int = 1) -> Value:
        return self.value("literal", dtype, detail=dtype.type(number).item(), width=width)

    def infix(self, left: Value, operator: str, right: Value | Number) -> Value:
        if not isinstance(right, Value):
            right = self.literal(right, left.type)
        dtype = dtypes.boolean if operator in _COMPARISONS else left.type
        return self.value("infix", dtype, left, right, detail=operator)

    def prefix(self, operator: str, x: Value) -> Value:
        return self.value("prefix", x.type, x, detail=operator)

    def call(self, function: str, *operands: Value, dtype: DType | None = None) -> Value:
        return self.value("call", dtype or operands[0].type, *operands, detail=function)

    def select(self, condition: Value, then: Value, otherwise: Value) -> Value:
        return self.value("select", then.type, condition, then, otherwise, width=then.width)

    def all_of(self, conditions: Iterable[Value | None]) -> Value | None:
        """The conjunction, where None stands for true."""
        result = None
        for condition in conditions:
            if condition is not None:
                result = condition if result is None else self.infix(result, "&", condition)
        return result

    def convert(self, x: Value, dtype: DType) -> Value:
        if x.operator == "convert" and x.type == dtypes.widened(x.operands[0].type):
            x = x.operands[0]  # Widening a half float loses nothing.
        if {x.type, dtype} == {dtypes.f16, dtypes.bf16}:  # C++ has no conversion between these.
            return self.value("convert", dtype, self.convert(x, dtypes.f32))
        if x.type == dtype:
            return x
        if x.operator == "literal" and x.detail == 0 and not dtypes.is_float(x.type):
            return self.literal(0, dtype)
        return self.value("convert", dtype, x)

    def bitcast(self, x: Value, dtype: DType) -> Value:
        width = x.width * x.type.itemsize // dtype.itemsize
        if x.operator == "bitcast":
            x = x.operands[0]
        return x if x.type == dtype else self.value("bitcast", dtype, x, width=width)

    def unpack(self, vector: Value) -> list[Value]:
        if vector.width == 1:
            return [vector]
        if vector.operator == "pack":
            return list(vector.operands)
        return [self.value("extract", vector.type, vector, detail=n) for n in range(vector.width)]

    def pack(self, elements: Sequence[Value]) -> Value:
        """A vector of scalars. Elements that only pass through stay packed in their registers."""
        first, dtype = elements[0], elements[0].type
        if len(elements) == 1:
            return first
        if first.operator == "extract" and list(elements) == self.unpack(first.operands[0]):
            return first.operands[0]
        per_word = WORD_BYTES // dtype.itemsize
        if per_word > 1 and len(elements) > min(per_word, 2):
            starts = range(0, len(elements), per_word)
            words = [self._word(elements[n : n + per_word]) for n in starts]
            return self.bitcast(self.pack(words), dtype)
        return self.value("pack", dtype, *elements, width=len(elements))

    def _word(self, elements: Sequence[Value]) -> Value:
        """One 32-bit word of elements. Where possible, one instruction makes the whole word."""
        first = elements[0]
        if first.operator == "extract" and first.operands[0].width >= len(elements):
            source, number = first.operands[0], int(first.detail) // len(elements)
            if list(elements) == self.unpack(source)[number * len(elements) :][: len(elements)]:
                return self.unpack(self.bitcast(source, dtypes.u32))[number]
        conditions = {x.operands[0] if x.operator == "select" else None for x in elements}
        if len(elements) == WORD_BYTES and len(conditions) == 1 and None not in conditions:
            then, otherwise = ([x.operands[n] for x in elements] for n in (1, 2))
            return self.select(first.operands[0], self._word(then), self._word(otherwise))
        if first.detail in _FOUR_AT_ONCE and all(x.detail == first.detail for x in elements):
            operands = (x.operands[0] for x in elements)
            return self.call(f"{first.detail}_x4", *operands, dtype=dtypes.u32)
        packed = self.value("pack", first.type, *elements, width=len(elements))
        return self.bitcast(packed, dtypes.u32)

    # Statements

    def variable(self, initial: Value) -> Value:
        """A kernel-wide variable for prelude functions to update. `initial` is a literal."""
        name = self._name("variable", initial.type)
        self._outermost.insert(0, Declare(name, initial))
        return name

    def pinned(self, x: Value) -> Value:
        """An unshared copy of `x`, computed here. Use it if the time or the active lanes matter."""
        fresh = Value(x.operator, x.dtype, x.operands, x.detail, x.width)
        if self._postponed is None:
            self.place(fresh)
        else:
            self._postponed.append(fresh)
        return fresh

    @contextmanager
    def postponing(self) -> Iterator[list[Value]]:
        """Within this, pinned values are only listed. The caller then places each of them."""
        self._postponed = []
        yield self._postponed
        self._postponed = None

    def shuffle(self, x: Value, mask: int) -> Value:
        """The `x` of the lane whose number is this lane's, exclusive-or `mask`."""
        word = x if x.type.itemsize >= WORD_BYTES else self.convert(x, dtypes.i32)
        return self.convert(self.pinned(self.call(f"shuffle_xor<{mask}>", word)), x.type)

    def read(self, address: Value, dtype: DType, width: int = 1) -> Value:
        """A load from memory that changes while the kernel runs, as LDS does."""
        return self.pinned(Value("load", dtype, (address,), width=width))

    def write(self, address: Value, x: Value) -> None:
        self._emit(WriteStatement(address, x), address, x)

    def effect(self, function: str, *operands: Value) -> None:
        self.calls.add(function)
        self._emit(Effect(function, operands), *operands)

    def barrier(self) -> None:
        self.effect("barrier")

    def keep_order(self) -> None:
        """Stop the compiler from moving work across this point, which bounds its registers."""
        self.effect("keep_order")

    def start_loads(self, values: Iterable[Value]) -> None:
        """Issue the loads that `values` need now, and leave the arithmetic for later."""
        for load in self.loads_behind(values):
            self.place(load)

    def loads_behind(self, values: Iterable[Value]) -> list[Value]:
        """The loads that `values` depend on, and that are not yet in the code."""
        return [x for x in self._unplaced(values) if x.operator in ("load", "load_if")]

    @contextmanager
    def when(self, condition: Value | None) -> Iterator[None]:
        if condition is None:
            yield
            return
        branch = IfStatement(condition)
        self._emit(branch, condition)
        with self._inside(branch.body):
            yield

    def loop(
        self,
        count: Value,
        state: Sequence[Value],
        body: Callable[[Value, list[Value]], Sequence[Value]],
    ) -> list[Value]:
        """Run `state = body(counter, state)` `count` times, and give the last state."""
        variables = self._declare(state)
        loop = LoopStatement(self._name("step", dtypes.u32), count)
        self._emit(loop, count)
        self.loop_depth += 1
        with self._inside(loop.body):
            updated = body(loop.counter, [self._current(x) for x in variables])
            self.place(*updated)
            self.statements += map(Assign, variables, updated)
        self.loop_depth -= 1
        return [self._current(x) for x in variables]

    def update_when(
        self, condition: Value, state: Sequence[Value], update: Callable[[], Sequence[Value]]
    ) -> list[Value]:
        """`update()` if the condition holds, and else `state`. It is a branch, unlike `select`."""
        variables = self._declare(state)
        with self.when(condition):
            updated = update()
            self.place(*updated)
            self.statements += map(Assign, variables, updated)
        return [self._current(x) for x in variables]

    def place(self, *values: Value) -> None:
        """Compute the values here, unless the code has computed them already."""
        for x in self._unplaced(values):
            self._placed.add(x)
            self._placed_here.append(x)
            if x.operator in ("call", "load") and x.detail:
                self.calls.add(str(x.detail))
            if not x.is_inline:
                self.statements.append(Define(x))

    def _unplaced(self, values: Iterable[Value]) -> list[Value]:
        ordered: dict[Value, None] = {}
        pending = [(x, False) for x in reversed(list(values))]
        while pending:
            x, expanded = pending.pop()
            if expanded:
                ordered[x] = None
            elif x not in self._placed and x not in ordered:
                pending.append((x, True))
                pending += [(operand, False) for operand in reversed(x.operands)]
        return list(ordered)

    def _emit(self, statement: Statement, *needed: Value) -> None:
        self.place(*needed)
        self.statements.append(statement)

    def _declare(self, state: Sequence[Value]) -> list[Value]:
        variables = [self._name("state", x.type, x.width) for x in state]
        for variable, initial in zip(variables, state, strict=True):
            self._emit(Declare(variable, initial), initial)
        return variables

    def _current(self, variable: Value) -> Value:
        return self.pinned(Value("copy", variable.dtype, (variable,), width=variable.width))

    def _name(self, stem: str, dtype: DType, width: int = 1) -> Value:
        self._names += 1
        return Value("name", dtype, detail=f"{stem}{self._names}", width=width)

    @contextmanager
    def _inside(self, block: list[Statement]) -> Iterator[None]:
        outer, placed_outside = self.statements, self._placed_here
        self.statements, self._placed_here = block, []
        yield
        self._placed.difference_update(self._placed_here)
        self.statements, self._placed_here = outer, placed_outside
