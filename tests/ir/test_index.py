import itertools
import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gfxpack._ir import index as ix

SEQ = ix.symbol("seq", 1, 5)
PAST = ix.symbol("past", 0, 3)
ROW, COLUMN, TOKEN = ix.counter("row", 4), ix.counter("column", 6), ix.counter("token", SEQ)
WIDE = ix.counter("wide", 24)
LEAVES = {"seq": SEQ, "past": PAST, "row": ROW, "column": COLUMN, "token": TOKEN}
POINTS = [
    dict(zip(LEAVES, point, strict=True))
    for point in itertools.product((1, 2, 5), (0, 3), (0, 1, 3), (0, 2, 5), range(5))
    if point[4] < point[0]
]

SYMBOLIC = {"+": operator.add, "-": operator.sub, "*": operator.mul}
SYMBOLIC |= {"//": operator.floordiv, "%": operator.mod, "min": ix.minimum, "max": ix.maximum}
NUMERIC = SYMBOLIC | {"min": min, "max": max}

divisors = st.sampled_from([1, 2, 3, 4, 6, 8, 12, 24, "seq", ("*", "seq", 4), ("+", "seq", "past")])
trees = st.recursive(
    st.sampled_from(list(LEAVES)) | st.integers(-6, 12),
    lambda inner: (
        st.tuples(st.sampled_from(["+", "+", "-", "min", "max"]), inner, inner)
        | st.tuples(st.sampled_from(["*", "//", "%"]), inner, divisors)
    ),
    max_leaves=8,
)
seeded = settings(max_examples=300, derandomize=True, deadline=None, database=None)


def evaluate(tree, leaves, operations):
    if isinstance(tree, tuple):
        name, left, right = tree
        return operations[name](*(evaluate(x, leaves, operations) for x in (left, right)))
    return leaves.get(tree, tree)


def value_at(expression, point):
    return ix.substitute(expression, {v: point[v.name] for v in ix.variables(expression)})


@seeded
@given(trees)
def test_simplifying_keeps_the_value_and_the_bounds_hold(tree):
    expression = evaluate(tree, LEAVES, SYMBOLIC)
    for point in POINTS:
        expected = evaluate(tree, point, NUMERIC)
        assert value_at(expression, point) == expected
        assert ix.low(expression) <= expected <= ix.high(expression)


@seeded
@given(trees, trees)
def test_a_proved_inequality_is_true(left, right):
    if ix.at_most(evaluate(left, LEAVES, SYMBOLIC), evaluate(right, LEAVES, SYMBOLIC)):
        assert all(evaluate(left, at, NUMERIC) <= evaluate(right, at, NUMERIC) for at in POINTS)


@pytest.mark.parametrize(
    ("written", "simplest"),
    [
        ((ROW * 6 + COLUMN) // 6, ROW),
        ((ROW * 6 + COLUMN) % 6, COLUMN),
        ((ROW * 6 + COLUMN) // 12, ROW // 2),
        (COLUMN // 4 * 4 + COLUMN % 4, COLUMN),
        ((ROW * SEQ + TOKEN) // SEQ, ROW),
        ((ROW * SEQ + TOKEN) % SEQ, TOKEN),
        (SEQ + PAST - SEQ, PAST),
        (ix.minimum(TOKEN, SEQ), TOKEN),
        (ROW // 4, 0),
        (WIDE % 2 * 5 + WIDE // 2 % 3 * 10, WIDE % 6 * 5),
    ],
)
def test_equal_indices_have_one_form(written, simplest):
    assert written == simplest


def test_a_counter_stays_below_its_symbolic_extent():
    assert ix.at_most(TOKEN + 1, SEQ + PAST)
    assert not ix.at_most(TOKEN + 2, SEQ)


def test_the_sizes_after_strided_convolutions_take_one_division():
    height = ix.symbol("height", 1, 999)
    assert ix.ceil_div(ix.ceil_div(ix.ceil_div(height, 2), 2), 2) == ix.ceil_div(height, 8)
