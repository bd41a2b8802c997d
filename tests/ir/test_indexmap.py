import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from gfxpack._ir import ops
from gfxpack._ir.graph import Graph
from gfxpack._ir.indexmap import Digit, IndexMap
from gfxpack._ir.interpreter import interpret
from gfxpack._ir.tensor import constant

seeded = settings(max_examples=200, derandomize=True, deadline=None, database=None)


def value(tensor):
    return interpret(Graph({}, {"y": tensor}), {})["y"]


def reshaped(draw, x, array):
    shape, rest = [], array.size
    for _ in range(draw(st.integers(0, 3))):
        shape.append(draw(st.sampled_from([n for n in range(1, rest + 1) if rest % n == 0])))
        rest //= shape[-1]
    return x.reshape([*shape, rest]), array.reshape([*shape, rest])


def transposed(draw, x, array):
    order = draw(st.permutations(range(array.ndim)))
    return x.transpose(order), array.transpose(order)


def sliced(draw, x, array):
    axis = draw(st.integers(0, array.ndim - 1))
    start, step = draw(st.integers(0, array.shape[axis] - 1)), draw(st.sampled_from([1, 2, -1]))
    part = array[(slice(None),) * axis + (slice(start, None, step),)]
    return ops.narrow(x, axis, start, part.shape[axis], step), part


def padded(draw, x, array):
    widths = [(draw(st.integers(0, 1)), draw(st.integers(0, 1))) for _ in array.shape]
    fill = draw(st.sampled_from([0, -1]))
    return ops.pad(x, widths, fill), np.pad(array, widths, constant_values=fill)


@st.composite
def views(draw, kinds):
    """A tensor of distinct numbers seen through several views, and NumPy's version of that."""
    shape = draw(st.lists(st.sampled_from([1, 2, 3, 4, 6]), min_size=1, max_size=4))
    array = np.arange(1, math.prod(shape) + 1).reshape(shape)
    x = constant(array)
    for kind in draw(st.lists(st.sampled_from(kinds), min_size=1, max_size=4)):
        x, array = kind(draw, x, array)
    return x, array


@seeded
@given(views([reshaped, transposed, sliced, padded]))
def test_composed_views_read_what_numpy_reads(view):
    np.testing.assert_array_equal(value(view[0]), view[1])


@seeded
@given(views([reshaped, transposed, sliced]))
def test_an_inverse_leads_back_to_the_source(view):
    x, array = view
    if (back := x.mapping.partial_inverse()) is not None:
        source = value(x.base)
        expected = np.where(np.isin(source, array), source, 0)
        np.testing.assert_array_equal(value(constant(array).view(back)), expected)


def test_splitting_heads_and_merging_them_again_is_no_view_at_all():
    x = constant(np.zeros((7, 12)))
    heads = x.reshape((7, 3, 4)).transpose((1, 0, 2))
    assert heads.transpose((1, 0, 2)).reshape((7, 12)) is x
    assert heads.mapping.inverse() == IndexMap.of(
        (7, 12), (3, 7, 4), lambda at: (at[1] // 4, at[0], at[1] % 4)
    )


def test_a_broadcast_has_no_inverse():
    assert constant(np.zeros((1, 4))).broadcast((3, 4)).mapping.partial_inverse() is None


def test_a_divisor_makes_digits_only_if_it_cuts_its_axis_evenly():
    def by_fours(length):
        return IndexMap.of((length,), (3,), lambda at: [at[0] // 4]).digits()

    assert by_fours(12) == (0, (Digit(0, 4, 3, stride=1), Digit(0, 1, 4, stride=0)))
    assert by_fours(10) is None
