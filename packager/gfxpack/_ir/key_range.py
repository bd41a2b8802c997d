"""Which keys an attention's masks hide by their position alone, however the masks were spelt.

The score's formula and the masks' elementwise functions are joined into one tree. Each comparison
of positions in it is then assumed to fail in turn. If that sinks the score, it bounds the keys.
"""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from itertools import product

import ml_dtypes
import numpy as np

from gfxpack._ir import dtypes
from gfxpack._ir import index as ix
from gfxpack._ir.graph import ancestors
from gfxpack._ir.index import Atom, Size, Variable
from gfxpack._ir.indexmap import Index, IndexMap, Mask, axes, bind, inside, within
from gfxpack._ir.interpreter import evaluate
from gfxpack._ir.patterns import scalar_value
from gfxpack._ir.primitives import Attention, Concat, Constant, Formula, Iota, Map, View
from gfxpack._ir.tensor import Tensor, apply, as_tensor, constant, placeholder

OFFSET_LIMIT = 1 << 28
"""An offset from the data is clamped to this magnitude, which is far beyond any key."""

_MOST_HIDDEN_SCORE = -1000  # A higher one is a bias, which may well count.
_UNKNOWN_SHARE = 0.45  # The lowest number still sinks a score plus a bias.
_MOST_DEPTH = 24
_MOST_VALUES = 8
_POSITION_TYPES = (dtypes.i32, dtypes.i64)

_Values = frozenset[dtypes.Number] | None
"""All the values that a node can take, if they are few."""


@dataclass(frozen=True)
class KeyRange:
    """The keys of each query for which all `bounds` are zero or more."""

    bounds: Mask
    """In terms of the scores' axes. Each only rises, or only falls, from key to key."""
    offsets: dict[Variable, Tensor]
    """The variables of the bounds that stand for data: `OFFSET_LIMIT` plus a value per group."""
    inside: Tensor
    """An attention whose scores are the same within the range, without the masks that made it."""
    outside: float
    """The highest score outside the range. If finite, it matters in rows with no higher score."""
    masks: frozenset[Tensor]
    """The nodes that lead from positions to the scores. They are cheaper to compute than load."""

    @staticmethod
    def whole(attention: Tensor) -> KeyRange:
        return KeyRange((), {}, attention, -math.inf, frozenset())


def key_range(attention: Tensor) -> KeyRange:
    tree = _ScoreTree(attention)
    hiding = _hiding_bounds(tree)
    values = tree.values(list(hiding))
    if not any(_only(values[x]) is not None for x in tree.margins):
        return replace(KeyRange.whole(attention), masks=tree.masks())
    used = {variable for bound in hiding for variable in ix.variables(bound)}
    return KeyRange(
        tuple(hiding),
        {variable: x for variable, x in tree.offsets.items() if variable in used},
        tree.simplified(values),
        max(hiding.values(), default=-math.inf),
        tree.masks(),
    )


def scores_shape(attention: Tensor) -> tuple[Size, Size, Size]:
    return attention.shape[0], attention.shape[1], attention.inputs[1].shape[1]


def direction(x: Size, counter: Size) -> int | None:
    """1 if `x` never falls as the counter rises, -1 if it never rises, and 0 if it stays."""
    own = ix.variables(counter)

    def of_atom(atom: Atom) -> int | None:
        if isinstance(atom, Variable):
            return 1
        if atom.operator == "//" and not own & ix.variables(atom.right):
            return direction(atom.left, counter)
        return None

    found: set[int | None] = set()
    for monomial, coefficient in ix.terms(x).items():
        if moving := [atom for atom in monomial if own & atom.variables]:
            is_plain = len(moving) == 1 and all(a.low >= 0 for a in monomial if a is not moving[0])
            sign = of_atom(moving[0]) if is_plain else None
            found.add(sign and (sign if coefficient > 0 else -sign))
    return found.pop() if len(found) == 1 else None if found else 0


def greatest(x: Size, counter: Size) -> Size:
    """A bound on `x` for all values of the counter. It is reached if `x` has a direction."""
    for variable in ix.variables(counter):
        x = ix.total(
            ix.high(term)
            if (sign := direction(term, counter)) is None
            else ix.substitute(term, {variable: variable.high if sign > 0 else 0})
            for term in ix.addends(x)
        )
    return x


def formula_of(node: Tensor, inner: Container[Tensor], arguments: list[Tensor]) -> Formula | int:
    """The `inner` maps behind a node as a formula. What they read is added to `arguments`."""
    if node in inner and isinstance(node.op, Map):
        operands = tuple(formula_of(operand, inner, arguments) for operand in node.inputs)
        return Formula(node.op.function, operands, node.dtype)
    if node not in arguments:
        arguments.append(node)
    return arguments.index(node)


class _ScoreTree:
    """An attention's score as maps that all have the scores' shape, with views only at leaves."""

    def __init__(self, attention: Tensor) -> None:
        assert isinstance(attention.op, Attention)
        self.attention, self.op, self.shape = attention, attention.op, scores_shape(attention)
        self._moved: dict[tuple[Tensor, Index, bool], Tensor] = {}
        dtype = max((x.dtype for x in attention.inputs[:2]), key=lambda x: x.itemsize)
        self.products = placeholder("products", self.shape, dtype)
        extras = (self._at(x, axes(self.shape)) for x in attention.inputs[3:])
        self.root = self._spelt_out(self.op.score, [self.products, *extras])
        originals = {node for node, *_ in self._moved}
        self.nodes = ancestors([self.root], originals)
        self.offsets: dict[Variable, Tensor] = {}
        self.positions: dict[Tensor, Size] = {}
        """The nodes whose values are index arithmetic."""
        self.margins: dict[Tensor, Size] = {}
        """For each comparison of positions, what is zero or more where it holds."""
        for node in self.nodes:
            if (position := self._position(node)) is not None:
                self.positions[node] = position
            elif node.op in (Map("le"), Map("lt")) and set(node.inputs) <= self.positions.keys():
                lower, upper = (self.positions[x] for x in node.inputs)
                self.margins[node] = upper - lower - (node.op == Map("lt"))

    def values(self, assumed: Sequence[Size]) -> dict[Tensor, _Values]:
        """What each node can be where the `assumed` expressions are zero or more."""
        found: dict[Tensor, _Values] = {}

        def holds(margin: Size) -> bool:
            return any(ix.at_most(x, margin) for x in (0, *assumed))

        for node in self.nodes:
            values: _Values = None
            if (margin := self.margins.get(node)) is not None:
                values = frozenset(
                    x for x in (True, False) if not holds(-1 - margin if x else margin)
                )
            elif isinstance(node.op, Map):
                values = _mapped(node, [found[x] for x in node.inputs])
            elif (number := scalar_value(node)) is not None:
                values = frozenset([number])
            is_flag = node.dtype == dtypes.boolean
            found[node] = values or (frozenset([True, False]) if is_flag else None)
        return found

    def ceiling(self, values: dict[Tensor, _Values]) -> float:
        """The highest score. What is unknown counts as nearly half its type's largest number.

        So a mask that adds the lowest number sinks a score, but one that adds -10,000 does not.
        """
        tops: dict[Tensor, float] = {}
        for node in self.nodes:
            if dtypes.is_float(node.dtype):
                own = values[node]
                known = float(np.max(list(own))) if own else _ceiling(node, values, tops)
                info = ml_dtypes.finfo(node.dtype)  # type: ignore[no-untyped-call]
                tops[node] = float(info.max) * _UNKNOWN_SHARE if known is None else known
        return tops[self.root]

    def simplified(self, values: dict[Tensor, _Values]) -> Tensor:
        """The attention without the maps that these values make needless."""
        new: dict[Tensor, Tensor] = {}
        scored = {self.products}
        for node in self.nodes:
            new[node] = node
            if isinstance(node.op, Map):
                if (only := _only(values[node])) is not None:
                    new[node] = constant(only, node.dtype).broadcast(self.shape)
                elif passed := _passed_through(node, values):
                    new[node] = new[passed]
                else:
                    new[node] = node.with_inputs([new[x] for x in node.inputs])
                    if not scored.isdisjoint(new[node].inputs):
                        scored.add(new[node])
        arguments = [self.products]
        op = replace(self.op, score=formula_of(new[self.root], scored, arguments))
        operands = [*self.attention.inputs[:3], *arguments[1:]]
        return Tensor(op, operands, self.attention.shape, self.attention.dtype)

    def masks(self) -> frozenset[Tensor]:
        """The original nodes that are positions, or depend on a comparison that may bound keys."""
        key = axes(self.shape)[2]
        found = {x for x, margin in self.margins.items() if direction(margin, key)}
        for node in self.nodes:
            if not found.isdisjoint(node.inputs):
                found.add(node)
        found |= {x for x in self.positions if x not in self.offsets.values()}
        return frozenset(node for (node, *_), moved in self._moved.items() if moved in found)

    def _spelt_out(self, formula: Formula | int, arguments: Sequence[Tensor]) -> Tensor:
        if isinstance(formula, int):
            return arguments[formula]
        operands = [self._spelt_out(x, arguments) for x in formula.operands]
        return Tensor(Map(formula.function), operands, self.shape, formula.dtype)

    def _at(self, node: Tensor, index: Index, may_stray: bool = False, depth: int = 0) -> Tensor:
        """The node's elements at `index`, which under a mask may stray outside it."""
        key = node, index, may_stray
        if key not in self._moved:
            self._moved[key] = self._move(node, index, may_stray, depth + 1)
        return self._moved[key]

    def _move(self, node: Tensor, index: Index, may_stray: bool, depth: int) -> Tensor:
        mapping = IndexMap(self.shape, node.shape, index)
        match node.op if depth < _MOST_DEPTH and not mapping.is_unwieldy else None:
            case Iota(value):
                value = ix.substitute(value, bind(node.shape, index))
                return Tensor(Iota(value), (), self.shape, node.dtype)
            case Map():
                operands = [self._at(x, index, may_stray, depth) for x in node.inputs]
                return Tensor(node.op, operands, self.shape, node.dtype)
            case View(inner, fill) if (mask := inner.mask_at(index)) != (-1,):
                moved = self._at(node.base, inner(index), may_stray or bool(mask), depth)
                return self._where(mask, moved, as_tensor(fill, node.dtype))
            case Concat(axis):
                return self._joined(node.inputs, axis, index, depth)
        if isinstance(node.op, Constant) and node.max_size == 1:
            mapping = replace(mapping, index=(0,) * node.rank)
        elif may_stray:
            mapping = replace(mapping, mask=within(index, node.shape))
        return Tensor(View(mapping), [node], self.shape, node.dtype)

    def _joined(self, parts: Sequence[Tensor], axis: int, index: Index, depth: int) -> Tensor:
        result, offset = as_tensor(0, parts[0].dtype).broadcast(self.shape), index[axis]
        for part in parts:
            if inside(offset, part.shape[axis]) != (-1,):
                at = (*index[:axis], offset, *index[axis + 1 :])
                result = self._where((offset,), self._at(part, at, True, depth), result)
            offset -= part.shape[axis]
        return result

    def _where(self, mask: Mask, then: Tensor, otherwise: Tensor) -> Tensor:
        for margin in mask:
            zero, position = (Tensor(Iota(x), (), self.shape, dtypes.i64) for x in (0, margin))
            then = apply("select", zero <= position, then, otherwise)
        return then

    def _position(self, node: Tensor) -> Size | None:
        number = scalar_value(node)
        if number is not None:
            return int(number) if abs(number) < OFFSET_LIMIT and number == int(number) else None
        if isinstance(node.op, Iota):
            return node.op.value
        operands = [self.positions[x] for x in node.inputs if x in self.positions]
        if isinstance(node.op, Map) and len(operands) == len(node.inputs):
            result = _index_arithmetic(node.op.function, operands)
            if result is not None and _is_exact(result, node.dtype):
                return result
        if node.dtype in _POSITION_TYPES and self._is_per_group(node):
            offset = ix.symbol(f"<offset {len(self.offsets)}>", 0, 2 * OFFSET_LIMIT)
            self.offsets |= dict.fromkeys(ix.variables(offset), node)
            return offset - OFFSET_LIMIT
        return None

    def _is_per_group(self, node: Tensor) -> bool:
        if isinstance(node.op, Map):
            return all(map(self._is_per_group, node.inputs))
        if isinstance(node.op, Iota):
            return all(direction(node.op.value, x) == 0 for x in axes(self.shape)[1:])
        return not node.mapping.reads(1) and not node.mapping.reads(2)


def _hiding_bounds(tree: _ScoreTree) -> dict[Size, float]:
    """The bounds, each with the highest score where it fails and the earlier ones hold."""
    key = axes(tree.shape)[2]
    found: dict[Size, float] = {}
    sides = (x for margin in tree.margins.values() for x in (margin, -1 - margin))
    # Each is tried twice, as it may count only where a later one holds.
    for bound in list(dict.fromkeys(sides)) * 2:
        if direction(bound, key) and not any(ix.at_most(x, bound) for x in (0, *found)):
            highest = tree.ceiling(tree.values([*found, -1 - bound]))
            if highest <= _MOST_HIDDEN_SCORE:
                found[bound] = highest
    return found


def _index_arithmetic(function: str, operands: Sequence[Size]) -> Size | None:
    match function, operands:
        case "cast", [x]:
            return x
        case "neg", [x]:
            return -x
        case "add", [x, y]:
            return x + y
        case "sub", [x, y]:
            return x - y
        case "mul", [x, y] if isinstance(x, int) or isinstance(y, int):
            return x * y
    return None


def _is_exact(x: Size, dtype: dtypes.DType) -> bool:
    """Whether the type holds every value of `x`."""
    if dtype not in (*_POSITION_TYPES, dtypes.f32, dtypes.f64):
        return False
    limit = 1 << 24 if dtype == dtypes.f32 else 1 << 31
    return -limit < ix.low(x) and ix.high(x) < limit


def _only(values: _Values) -> dtypes.Number | None:
    return next(iter(values)) if values and len(values) == 1 else None


def _branches(select: Tensor, values: dict[Tensor, _Values]) -> list[Tensor]:
    return [select.inputs[1 if flag else 2] for flag in values[select.inputs[0]] or ()]


def _mapped(node: Tensor, operands: Sequence[_Values]) -> _Values:
    if node.op == Map("select"):
        taken = [operands[1 if flag else 2] for flag in operands[0] or ()]
        return None if None in taken else frozenset(x for each in taken for x in each or ())
    if None in operands or math.prod(len(x or ()) for x in operands) > _MOST_VALUES:
        return None
    columns = zip(*product(*(x or () for x in operands)), strict=True)
    with np.errstate(all="ignore"):
        arrays = [np.array(x, each.dtype) for x, each in zip(columns, node.inputs, strict=True)]
        return frozenset(
            evaluate(Tensor(node.op, (), arrays[0].shape, node.dtype), arrays).tolist()
        )


def _ceiling(
    node: Tensor, values: dict[Tensor, _Values], tops: dict[Tensor, float]
) -> float | None:
    """The highest value of a float node, if its operands tell."""
    if not isinstance(node.op, Map) or node.inputs[-1] not in tops:
        return None
    x, y = node.inputs[0], node.inputs[-1]
    if node.op.function == "mul" and _only(values[x]) is not None:
        x, y = y, x
    number = _only(values[y])
    match node.op.function:
        case "select":
            return max(tops[branch] for branch in _branches(node, values))
        case "cast":
            return tops[x]
        case "max":
            return max(tops[x], tops[y])
        case "add":
            return tops[x] + tops[y]
        case "sub" if values[y]:
            return tops[x] - min(values[y] or ())
        case "mul" if number == 0:
            return 0
        case "mul" if number is not None and number > 0 > tops[x]:
            return tops[x] * number
        case "div" if number is not None and number > 0 > tops[x]:
            return tops[x] / number
    return None


def _passed_through(node: Tensor, values: dict[Tensor, _Values]) -> Tensor | None:
    """The operand that a map equals, given the values of its others."""
    assert isinstance(node.op, Map)
    function = node.op.function
    if function == "select":
        taken = _branches(node, values)
        return taken[0] if len(taken) == 1 else None
    neutral = {"add": 0, "sub": 0, "mul": 1}.get(function)
    if node.dtype == dtypes.boolean:
        neutral = {"and": True, "or": False}.get(function)
    if neutral is not None:
        x, y = node.inputs
        if _only(values[y]) == neutral:
            return x
        if _only(values[x]) == neutral and function != "sub":
            return y
    return None
