"""Integer expressions with known bounds: the sizes of tensors and the indices into them.

An expression is a polynomial over atoms, kept in a normal form so that equal indices compare
equal. One that simplifies to a number *is* a Python int, so static shapes cost nothing.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache, partial, reduce
from typing import Any, TypeAlias, Union

import numpy as np

from gfxpack._ir import spans
from gfxpack._ir.dtypes import DType
from gfxpack._ir.spans import Span

Size: TypeAlias = Union[int, "Expr"]
Monomial: TypeAlias = tuple["Atom", ...]
_Terms: TypeAlias = dict[Monomial, int]

LARGEST_SYMBOL = 2**31 - 1
LARGEST_EXACT = 2**53
"""Spans are float64, which holds every integer up to this."""
_LONGEST_SPELT_SIZE = 60
_LONGEST_KEY_OF_A_SIZE = 400
_CELLS_FOR_A_SUM = 2**12
_CELLS_FOR_AN_ATOM = 2**18

_memoised = lru_cache(maxsize=1 << 16)


class _Bounded:
    """Something with an inclusive range, compared and ordered by a canonical spelling."""

    __slots__ = ("high", "key", "low", "variables")

    def __init__(self, key: str, low: int, high: int, variables: frozenset[Variable]) -> None:
        self.key, self.low, self.high, self.variables = key, low, high, variables

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Bounded) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


class Variable(_Bounded):
    """A symbolic dimension or, if it has an `extent`, a counter that stays below that."""

    __slots__ = ("extent", "name")

    def __init__(self, name: str, low: int, high: int, extent: Size | None = None) -> None:
        bound = f"{low}..{high}" if extent is None else f"<{_key(extent)}"
        super().__init__(f"{name!r}[{bound}]", low, high, frozenset())
        self.name, self.extent = name, extent
        self.variables = frozenset([self])

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[object, ...]:
        # A variable is a member of its own `variables` set. Default unpickling would hash it
        # before its key is set.
        return Variable, (self.name, self.low, self.high, self.extent)


class Stepped(Variable):
    """The dimension `name`, which only takes every `step`th size, counted in whole steps."""

    __slots__ = ("offset", "step")

    def __init__(self, name: str, low: int, high: int, step: int, offset: int) -> None:
        super().__init__(name, low, high)
        self.step, self.offset, self.key = step, offset, f"{self.key}:{step}+{offset}"
        self.variables = frozenset([self])

    def __repr__(self) -> str:
        return f"({self.name} // {self.step})"

    def __reduce__(self) -> tuple[object, ...]:
        return Stepped, (self.name, self.low, self.high, self.step, self.offset)


class Real:
    """Float arithmetic on sizes: one of `spans.FUNCTIONS`, rounded to `dtype`."""

    __slots__ = ("dtype", "function", "key", "operands", "operations", "variables")

    def __init__(
        self, function: str, operands: Iterable[Real | Size | float], dtype: DType
    ) -> None:
        self.function, self.operands, self.dtype = function, tuple(operands), dtype
        varying = [x for x in self.operands if isinstance(x, Real | Expr)]
        keys = [x.key if isinstance(x, Real | Expr) else x for x in self.operands]
        self.key: str = hashlib.sha256(f"{function} {dtype.name} {keys}".encode()).hexdigest()
        self.variables: frozenset[Variable] = frozenset().union(*(x.variables for x in varying))
        self.operations: int = 1 + sum(x.operations for x in varying if isinstance(x, Real))

    def __repr__(self) -> str:
        return _function_of(self)


class Derived(Variable):
    """A symbol that the host computes from others. Its `variables` include those."""

    __slots__ = ("value",)

    def __init__(self, value: Real, low: int, high: int) -> None:
        super().__init__(f"{value}#{value.key[:8]}", low, high)
        self.value, self.variables = value, self.variables | value.variables

    def __reduce__(self) -> tuple[object, ...]:
        return Derived, (self.value, self.low, self.high)


class Operation(_Bounded):
    """`left // right`, `left % right`, or the "min" or "max" of the two."""

    __slots__ = ("left", "operator", "right")

    def __init__(self, operator: str, left: Size, right: Size, low: int, high: int) -> None:
        key = f"({_key(left)} {operator} {_key(right)})"
        super().__init__(key, low, high, variables(left) | variables(right))
        self.operator, self.left, self.right = operator, left, right

    def __repr__(self) -> str:
        if self.operator in ("min", "max"):
            return f"{self.operator}({self.left}, {self.right})"
        left, right = (f"({x})" if " " in str(x) else x for x in (self.left, self.right))
        return f"({left} {self.operator} {right})"


Atom: TypeAlias = Variable | Operation


class Expr(_Bounded):
    """A sum of `terms`, each a product of atoms times a coefficient. Never a plain number."""

    __slots__ = ("terms",)

    def __init__(self, terms: _Terms) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda term: _monomial_order(term[0])))
        spellings, lowest, highest = [], 0, 0
        found: frozenset[Variable] = frozenset()
        for monomial, coefficient in self.terms.items():
            term = _term(monomial, coefficient)
            lowest, highest, found = lowest + term.low, highest + term.high, found | term.variables
            spellings.append(term.key)
        super().__init__("+".join(spellings), lowest, highest, found)
        if not has_counters(self) and len(self.key) > _LONGEST_KEY_OF_A_SIZE:
            # Each counter's key holds its extent's, so an index would soon be too long to use.
            self.key = hashlib.sha512(self.key.encode()).hexdigest()
        if not has_counters(self) and _has_related_parts(self):
            self.low, self.high = _tight_bounds(self, _CELLS_FOR_A_SUM)

    def __add__(self, other: Size) -> Size:
        return _sum(self, other) if isinstance(other, int | Expr) else NotImplemented

    def __sub__(self, other: Size) -> Size:
        return self + -other if isinstance(other, int | Expr) else NotImplemented

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __neg__(self) -> Size:
        return self * -1

    def __mul__(self, other: Size) -> Size:
        return _times(self, other) if isinstance(other, int | Expr) else NotImplemented

    def __floordiv__(self, other: Size) -> Size:
        return _quotient(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return _quotient(other, self)

    def __mod__(self, other: Size) -> Size:
        return _remainder(self, other)

    def __rmod__(self, other: Size) -> Size:
        return _remainder(other, self)

    __radd__ = __add__
    __rmul__ = __mul__

    def __repr__(self) -> str:
        for each in self.variables:
            if isinstance(each, Stepped) and self == dimension(each):
                return each.name
        products = []
        for monomial, coefficient in self.terms.items():
            factors = monomial if monomial and coefficient == 1 else (coefficient, *monomial)
            products.append(" * ".join(map(str, factors)))
        text = " + ".join(products).replace("+ -", "- ")
        if len(text) > _LONGEST_SPELT_SIZE and not has_counters(self):
            return f"{_function_of(self)}#{hashlib.sha256(text.encode()).hexdigest()[:4]}"
        return text


def symbol(name: str, low: int, high: int) -> Size:
    """A dimension that is known only at run time, from `low` to `high` inclusive."""
    return _from_atom(Variable(name, low, high))


def stepped(name: str, low: int, high: int, step: int) -> Size:
    """A dimension that is `low`, `low + step` and so on, up to `high`."""
    if step == 1:
        return symbol(name, low, high)
    first, offset = divmod(low, step)
    return dimension(Stepped(name, first, (high - offset) // step, step, offset))


def derived(value: Real) -> Size | None:
    """The whole number `value` as a size, or None if it has no bounds that a symbol may have."""
    least, most = _extremes(value, _CELLS_FOR_AN_ATOM)
    if not -LARGEST_SYMBOL <= least <= most <= LARGEST_SYMBOL + min(least, 0):
        return None
    shift = max(-int(least), 0)  # Symbols are never negative.
    value = Real("add", [value, shift], np.dtype(np.float64)) if shift else value
    return of(Derived(value, int(least) + shift, int(most) + shift)) - shift


def dimension(symbol: Variable) -> Size:
    """The size that a user knows by the symbol's name."""
    return of(symbol) * symbol.step + symbol.offset if isinstance(symbol, Stepped) else of(symbol)


def of(variable: Variable) -> Size:
    return _from_atom(variable)


@_memoised
def counter(name: str, extent: Size) -> Size:
    """A variable that runs from 0 up to, but not including, `extent`."""
    return _from_atom(Variable(name, 0, max(high(extent) - 1, 0), extent))


def low(x: Size) -> int:
    return x if isinstance(x, int) else x.low


def high(x: Size) -> int:
    return x if isinstance(x, int) else x.high


def variables(x: Size) -> frozenset[Variable]:
    return frozenset() if isinstance(x, int) else x.variables


def free_symbols(*values: Size | Atom | Real) -> list[Variable]:
    """The variables that are not derived from others, by name."""
    found = {each for x in values if not isinstance(x, int) for each in x.variables}
    return sorted((x for x in found if not isinstance(x, Derived)), key=lambda x: x.key)


def span(x: Size | Atom | Real | float, known: dict[Any, Span]) -> Span:
    """Bounds of `x` in each cell. `known` has its free symbols', and remembers the parts met."""
    if isinstance(x, int | float):
        return spans.point(x)
    if x in known:
        return known[x]
    if isinstance(x, Real):
        result = spans.apply(x.function, *(span(each, known) for each in x.operands))
        result = spans.rounded(result, x.dtype)
    elif isinstance(x, Expr):
        multiply, add = partial(spans.apply, "mul"), partial(spans.apply, "add")
        products = (
            reduce(multiply, (span(atom, known) for atom in monomial), spans.point(coefficient))
            for monomial, coefficient in x.terms.items()
        )
        result = reduce(add, products)
    elif isinstance(x, Operation):
        result = spans.apply(x.operator, span(x.left, known), span(x.right, known))
    else:
        assert isinstance(x, Derived), x
        result = span(x.value, known)
    known[x] = result
    return result


def has_counters(x: Size | Atom) -> bool:
    """Whether it is an index rather than a size."""
    return not isinstance(x, int) and any(found.extent is not None for found in x.variables)


def terms(x: Size) -> _Terms:
    """Coefficients by monomial, with the constant term under `()`. Do not modify the result."""
    return x.terms if isinstance(x, Expr) else {(): x} if x else {}


def addends(x: Size) -> list[Size]:
    return [_from_terms({monomial: coefficient}) for monomial, coefficient in terms(x).items()]


def as_atom(x: Size) -> Atom | None:
    """The atom that `x` consists of, if it is nothing more."""
    if isinstance(x, Expr) and len(x.terms) == 1:
        ((monomial, coefficient),) = x.terms.items()
        if coefficient == 1 and len(monomial) == 1:
            return monomial[0]
    return None


def complexity(x: Size) -> int:
    """Grows with the number of operations in `x`."""
    return len(_key(x))


def total(parts: Iterable[Size]) -> Size:
    summed: _Terms = {}
    for part in parts:
        _accumulate(summed, terms(part))
    return _rejoin_digits(summed)


def product(factors: Iterable[Size]) -> Size:
    result: Size = 1
    for factor in factors:
        result = result * factor
    return result


def ceil_div(x: Size, divisor: Size) -> Size:
    return (x + divisor - 1) // divisor


def minimum(a: Size, b: Size) -> Size:
    if at_most(a, b):
        return a
    if at_most(b, a):
        return b
    a, b = sorted((a, b), key=_key)
    return _from_atom(Operation("min", a, b, min(low(a), low(b)), min(high(a), high(b))))


def maximum(a: Size, b: Size) -> Size:
    if at_most(a, b):
        return b
    if at_most(b, a):
        return a
    a, b = sorted((a, b), key=_key)
    return _from_atom(Operation("max", a, b, max(low(a), low(b)), max(high(a), high(b))))


@_memoised
def at_most(a: Size, b: Size) -> bool:
    """Whether `a <= b` is proved for every value of the variables."""
    if high(a) <= low(b):
        return True
    gap = b - a
    if low(gap) >= 0 or high(gap) < 0:
        return low(gap) >= 0
    floor = -_ceiling(-gap)
    # Counting each symbol from its lower bound shows facts such as `batch * seq >= seq`.
    shifted = {
        found: symbol(found.name, 0, found.high - found.low) + found.low
        for found in variables(floor)
        if found.low > 0
    }
    return low(floor) >= 0 or low(substitute(floor, shifted)) >= 0


def substitute(x: Size, values: Mapping[Variable, Size]) -> Size:
    """Replace variables, all at once, and simplify."""
    if isinstance(x, int) or x.variables.isdisjoint(values):
        return x
    return _substituted(x, frozenset((v, values[v]) for v in x.variables if v in values))


@_memoised
def _substituted(x: Expr, pairs: frozenset[tuple[Variable, Size]]) -> Size:
    values = dict(pairs)
    return total(
        product(_substitute_atom(atom, values) for atom in monomial) * coefficient
        for monomial, coefficient in x.terms.items()
    )


def split(x: Size, divisor: Size) -> tuple[Size, Size]:
    """`(whole, rest)` with `x == whole * divisor + rest`, taking out the evident multiples."""
    (leading, scale), *others = terms(divisor).items()
    whole: _Terms = {}
    for monomial, coefficient in terms(x).items():
        cofactor = _without(monomial, leading)
        if cofactor is not None and (coefficient % scale == 0 or not monomial):
            whole[cofactor] = coefficient // scale
    if others:  # The divisor is a sum. A multiple of it counts only if `x` has all its terms.
        whole = {
            cofactor: times
            for cofactor, times in whole.items()
            if _contains(terms(x), _multiply({cofactor: times}, terms(divisor)))
        }
    rest = dict(terms(x))
    _accumulate(rest, _multiply(whole, terms(divisor)), -1)
    return _from_terms(whole), _from_terms(rest)


@_memoised
def _sum(x: Expr, y: Size) -> Size:
    if isinstance(y, int):  # Adding a number never lets `//` and `%` terms cancel.
        return _from_terms(x.terms | {(): x.terms.get((), 0) + y}) if y else x
    return total((x, y))


@_memoised
def _times(x: Expr, y: Size) -> Size:
    return x if y == 1 else _from_terms(_multiply(x.terms, terms(y)))


def _substitute_atom(atom: Atom, values: Mapping[Variable, Size]) -> Size:
    if isinstance(atom, Derived) and atom not in values:
        given = {symbol: values.get(symbol) for symbol in free_symbols(atom)}
        if all(isinstance(value, int) for value in given.values()):
            value, _ = span(atom, {symbol: spans.point(n) for symbol, n in given.items()})
            return int(np.clip(np.nan_to_num(value), atom.low, atom.high))
    if isinstance(atom, Variable):
        return values[atom] if atom in values else _from_atom(atom)
    left, right = substitute(atom.left, values), substitute(atom.right, values)
    if atom.operator in ("min", "max"):
        return minimum(left, right) if atom.operator == "min" else maximum(left, right)
    return _quotient(left, right) if atom.operator == "//" else _remainder(left, right)


# Division rounds down. A divisor of zero, which only an empty tensor has, gives zero.


@_memoised
def _quotient(x: Size, divisor: Size) -> Size:
    if divisor == 0:
        return 0
    if high(divisor) < 0:
        return _quotient(-x, -divisor)
    whole, rest = split(x, divisor)
    if (known := _known_quotient(rest, divisor)) is not None:
        return whole + known
    if coarsened := _coarsened(rest, divisor):
        factor, coarse, _ = coarsened
        return whole + _quotient(coarse, _quotient(divisor, factor))
    shift = terms(rest).get((), 0)
    inner = as_atom(rest - shift)
    # (a // b + c) // d is (a + c * b) // (b * d), and a % (n * d) // d is a // d % n.
    if isinstance(inner, Operation) and inner.operator == "//" and (low(inner.right) or not shift):
        return whole + _quotient(inner.left + shift * inner.right, inner.right * divisor)
    if isinstance(inner, Operation) and inner.operator == "%" and not shift:
        digits, uneven = split(inner.right, divisor)
        if uneven == 0:
            return whole + _remainder(_quotient(inner.left, divisor), digits)
    divisors = low(divisor), high(divisor)
    corners = [n // max(d, 1) for n in (low(rest), high(rest)) for d in divisors]
    atom = Operation("//", rest, divisor, min(corners), max(corners))
    if not has_counters(atom) and not variables(rest).isdisjoint(variables(divisor)):
        atom.low, atom.high = _tight_bounds(atom, _CELLS_FOR_AN_ATOM)
    return whole + _from_atom(atom)


@_memoised
def _remainder(x: Size, divisor: Size) -> Size:
    if divisor == 0:
        return 0
    if high(divisor) < 0:
        return -_remainder(-x, -divisor)
    _, rest = split(x, divisor)
    if (known := _known_quotient(rest, divisor)) is not None:
        return rest - divisor * known
    if coarsened := _coarsened(rest, divisor):
        factor, coarse, fine = coarsened
        return _remainder(coarse, _quotient(divisor, factor)) * factor + fine
    # An inner remainder changes nothing if all that it takes away are multiples of the divisor.
    for inner, scale in _remainders(terms(rest)):
        if split(inner.right * scale, divisor)[1] == 0:
            return _remainder(rest + (inner.left - _from_atom(inner)) * scale, divisor)
    largest = high(divisor) - 1 if low(rest) < 0 else min(high(divisor) - 1, high(rest))
    return _from_atom(Operation("%", rest, divisor, 0, largest))


def _known_quotient(x: Size, divisor: Size) -> int | None:
    if isinstance(divisor, int):
        return low(x) // divisor if low(x) // divisor == high(x) // divisor else None
    if low(x) >= 0:
        return 0 if at_most(x + 1, divisor) else None
    return -1 if high(x) < 0 and at_most(-x, maximum(divisor, 1)) else None


def _coarsened(x: Size, divisor: Size) -> tuple[Size, Size, Size] | None:
    """`(factor, coarse, fine)` such that `x = factor * coarse + fine`.

    The factor divides the divisor, and is greater than `fine`.
    """
    content = math.gcd(*terms(divisor).values())
    numbers = {math.gcd(content, coefficient) for coefficient in terms(x).values()}
    numbers |= {math.gcd(a, b) for a in numbers for b in numbers}
    factors: list[Size] = [*sorted(numbers - {1}, reverse=True)]
    if len(terms(divisor)) == 1:
        factors += [_from_atom(atom) for monomial in terms(divisor) for atom in monomial]
    for factor in factors:
        if factor != divisor:
            coarse, fine = split(x, factor)
            if (carry := _known_quotient(fine, factor)) is not None:
                return factor, coarse + carry, fine - factor * carry
    return None


def _remainders(summed: _Terms) -> Iterator[tuple[Operation, Size]]:
    """Each `%` that is a factor of a term, with the rest of that term."""
    for monomial, coefficient in summed.items():
        for position, atom in enumerate(monomial):
            if isinstance(atom, Operation) and atom.operator == "%":
                others = monomial[:position] + monomial[position + 1 :]
                yield atom, _from_terms({others: coefficient}) if others else coefficient


def _rejoin_digits(summed: _Terms) -> Size:
    """Undo a split into digits: `x % m + m * (x // m)` is `x`, and likewise for inner digits."""
    result = _from_terms(summed)
    remainders = list(_remainders(summed)) if len(terms(result)) > 1 else []
    for digit, scale in remainders:
        x, base = digit.left, digit.right
        above = _quotient(x, base)
        without_digit = (result, _from_atom(digit) * -scale)
        if _contains(summed, terms(above * base * scale)):
            return total((*without_digit, above * base * -scale, x * scale))
        if (
            isinstance(base, int)
            and not has_counters(digit)
            and _contains(summed, terms(-x * scale))
        ):
            # A size that is cropped or padded to a multiple is spelt as that multiple.
            above = above if high(x) > 0 else -ceil_div(-x, base)
            return total((*without_digit, above * base * -scale, x * scale))
        for other, other_scale in remainders:
            is_next_digit = other != digit and other_scale == scale * base
            if is_next_digit and _contains(terms(other.left), terms(above)):
                joined = _remainder(x + (other.left - above) * base, base * other.right)
                return total((*without_digit, _from_atom(other) * base * -scale, joined * scale))
    return result


def _ceiling(x: Size) -> Size:
    """An upper bound of `x` in terms of symbols alone, sharper than `high` when sizes vary."""
    bounds = []
    for monomial, coefficient in terms(x).items():
        if any(atom.low < 0 for atom in monomial):
            term = _from_terms({monomial: coefficient})
            bounds.append(high(term) if has_counters(term) else term)
        elif coefficient > 0:
            bounds.append(product(map(_atom_ceiling, monomial)) * coefficient)
        else:
            least = (atom.low if has_counters(atom) else _from_atom(atom) for atom in monomial)
            bounds.append(product(least) * coefficient)
    return total(bounds)


def _atom_ceiling(atom: Atom) -> Size:
    if not has_counters(atom):
        return _from_atom(atom)
    if isinstance(atom, Variable):
        return atom.high if atom.extent is None else atom.extent - 1
    if atom.operator == "%" and isinstance(atom.right, Expr):
        return _ceiling(atom.right) - 1
    if atom.operator == "//" and not has_counters(atom.right):
        return _quotient(_ceiling(atom.left), atom.right)
    if atom.operator == "min":
        return minimum(_ceiling(atom.left), _ceiling(atom.right))
    return atom.high


def _has_related_parts(x: Expr) -> bool:
    """Whether `x` is the size of one axis whose atoms share a symbol, as in `n - max(n - 4, 0)`.

    A product of sizes is left out: there are too many of those, and each factor is already tight.
    """
    atoms = [atom for monomial in x.terms for atom in monomial]
    if all(type(atom) in (Variable, Stepped) for atom in atoms):
        return False
    is_shared = sum(len(atom.variables) for atom in atoms) > len(x.variables)
    return is_shared and all(sum(atom.high > 1 for atom in each) <= 1 for each in x.terms)


@_memoised
def _tight_bounds(x: Expr | Operation, most_cells: int) -> tuple[int, int]:
    if _magnitude(x) >= LARGEST_EXACT:
        return x.low, x.high
    least, most = _extremes(x, most_cells)
    return (max(x.low, int(least)), min(x.high, int(most))) if least <= most else (x.low, x.high)


def _magnitude(x: Size | Atom) -> int:
    """A bound on every number that computing `x` meets."""
    if isinstance(x, Operation):
        return max(_magnitude(x.left), _magnitude(x.right))
    if isinstance(x, Expr):
        own = sum(abs(n) * math.prod(max(-a.low, a.high) for a in m) for m, n in x.terms.items())
        return max(own, *(_magnitude(atom) for monomial in x.terms for atom in monomial))
    return abs(x) if isinstance(x, int) else x.high


def _extremes(x: Expr | Operation | Real, most_cells: int) -> tuple[float, float]:
    symbols = free_symbols(x)
    grid = spans.cells([(symbol.low, symbol.high) for symbol in symbols], most_cells)
    least, most = span(x, dict(zip(symbols, grid, strict=True)))
    return float(np.min(least)), float(np.max(most))


def _function_of(x: Expr | Real) -> str:
    return f"f({', '.join(symbol.name for symbol in free_symbols(x))})"


def _key(x: Size) -> str:
    return str(x) if isinstance(x, int) else x.key


@_memoised
def _term(monomial: Monomial, coefficient: int) -> _Bounded:
    least = most = coefficient
    for atom in monomial:
        corners = [least * atom.low, least * atom.high, most * atom.low, most * atom.high]
        least, most = min(corners), max(corners)
    key = "*".join([str(coefficient), *(atom.key for atom in monomial)])
    return _Bounded(key, least, most, frozenset().union(*(atom.variables for atom in monomial)))


def _monomial_order(monomial: Monomial) -> tuple[int, list[str]]:
    return -len(monomial), [atom.key for atom in monomial]


@_memoised
def _from_atom(atom: Atom) -> Size:
    return atom.low if atom.low == atom.high else Expr({(atom,): 1})


def _from_terms(summed: _Terms) -> Size:
    present = {monomial: coefficient for monomial, coefficient in summed.items() if coefficient}
    if not any(present):
        return present.get((), 0)
    result = Expr(present)
    return result.low if result.low == result.high else result


def _accumulate(summed: _Terms, addend: _Terms, sign: int = 1) -> None:
    for monomial, coefficient in addend.items():
        summed[monomial] = summed.get(monomial, 0) + sign * coefficient
        if not summed[monomial]:
            del summed[monomial]


def _multiply(left: _Terms, right: _Terms) -> _Terms:
    result: _Terms = {}
    for first, a in left.items():
        for second, b in right.items():
            _accumulate(result, {tuple(sorted(first + second, key=lambda atom: atom.key)): a * b})
    return result


def _without(monomial: Monomial, factor: Monomial) -> Monomial | None:
    remaining = list(monomial)
    for atom in factor:
        if atom not in remaining:
            return None
        remaining.remove(atom)
    return tuple(remaining)


def _contains(whole: _Terms, part: _Terms) -> bool:
    """Whether `part` has terms other than its constant, and `whole` has all of them."""
    return any(part) and all(whole.get(key) == value for key, value in part.items() if key)
