"""A proven bound must hold, and those of norms must be tight enough to be of use."""

import numpy as np
import pytest

from gfxpack._ir import dtypes, ops
from gfxpack._ir import index as ix
from gfxpack._ir.interpreter import interpret
from gfxpack._ir.primitives import Input
from gfxpack._ir.tensor import apply, constant
from gfxpack._options import Options
from gfxpack._passes import optimise
from gfxpack._passes.constants import fold_constants
from gfxpack._passes.precision.ranges import find_ranges
from support.graphs import f32, graph, layer_norm, sample, softmax, weights
from support.networks import NETWORKS
from support.random_primitives import random_graph


def assert_bounds_hold(subject, inputs):
    ranges, proven = find_ranges(subject), []

    def check(node, values):
        if node in ranges and values.dtype != object:
            wide, own = values.astype(np.float64), ranges[node]
            finite = wide[np.isfinite(wide)]
            slack = (1e-2 if node.dtype.itemsize == 2 else 1e-4) * np.abs(finite) + 1e-30
            assert np.all((own.low - slack <= finite) & (finite <= own.high + slack)), node.op
            proven.append(own.is_proven)

    interpret(subject, inputs, check)
    return proven


def with_bounded_inputs(subject):
    def rule(node, _):
        is_real = isinstance(node.op, Input) and dtypes.is_float(node.dtype)
        return apply("sin", node) * 3 if is_real else None

    return subject.rewrite(rule)


@pytest.mark.parametrize("seed", range(150))
def test_bounds_hold_on_random_graphs(seed):
    subject = with_bounded_inputs(random_graph(seed))
    assert any(assert_bounds_hold(subject, sample(subject, m=seed % 10, n=1 + seed % 40)))


@pytest.mark.parametrize("network", NETWORKS.values(), ids=NETWORKS)
@pytest.mark.parametrize("size", [1, 1e4])
def test_bounds_hold_on_networks(network, size):
    inputs = {name: x * x.dtype.type(size) for name, x in sample(network, length=11).items()}
    for subject in (network, optimise(network, Options()), with_bounded_inputs(network)):
        assert any(assert_bounds_hold(subject, inputs))


def mean_square(x, axis=-1):
    return (x * x).sum(axis, keepdims=True) / x.shape[axis]


def bound_of(function, shape=(16, 64)):
    subject = graph(function, f32[shape])
    return find_ranges(subject)[subject.outputs["y0"]].bound


@pytest.mark.parametrize(
    ("norm", "bound"),
    [
        (layer_norm, 8),
        (lambda x: x * apply("rsqrt", mean_square(x) + 1e-6), 8),
        (lambda x: apply("rsqrt", mean_square(x, 0)) * x, 4),
        (lambda x: x * (1 / apply("sqrt", mean_square(x) + 1e-6)), 8),
        (lambda x: x * apply("pow", mean_square(x) + 1e-6, -0.5), 8),
        (lambda x: x / (apply("sqrt", mean_square(x)) + 1e-6), 8),
        (lambda x: x / apply("max", apply("sqrt", (x * x).sum(-1, keepdims=True)), 1e-12), 1),
        (softmax, 1),
    ],
)
def test_a_norm_bounds_its_result_however_it_is_spelt(norm, bound):
    assert bound_of(norm) == pytest.approx(bound)


def test_a_norm_of_a_varying_length_is_bounded_by_the_longest():
    assert bound_of(layer_norm_of_any_length, (4, ix.symbol("n", 1, 100))) == pytest.approx(10)


def layer_norm_of_any_length(x):
    return x * apply("rsqrt", mean_square(x) + 1e-6)


@pytest.mark.parametrize(
    "lookalike",
    [
        lambda x: x * apply("rsqrt", mean_square(x).transpose((1, 0))),
        lambda x: x * apply("rsqrt", mean_square(x + 1)),
        lambda x: x * apply("rsqrt", mean_square(x) - 1),
        lambda x: x * apply("sqrt", mean_square(x)),
        lambda x: x / mean_square(x),
        lambda x: x / x.sum(-1, keepdims=True),
        lambda x: apply("exp", x - x.max(-1, keepdims=True).transpose((1, 0))),
    ],
)
def test_what_only_looks_like_a_norm_has_no_bound(lookalike):
    assert bound_of(lookalike, (16, 16)) == np.inf


def test_a_product_after_a_norm_is_bounded_by_the_longest_row_of_its_weights():
    matrix = weights(1, 32, 64)
    longest = np.linalg.norm(matrix.op.array, axis=-1).max()
    found = bound_of(lambda x: ops.contract(layer_norm(x), matrix), (1, 16, 64))
    assert found == pytest.approx(8 * longest, 1e-5)


def test_a_row_that_is_longer_than_a_slice_counts_in_full():
    k = 600_000
    ones = constant(np.ones((1, 2, k), np.float32))
    subject = graph(lambda x: ops.contract(apply("tanh", x), ones / 64), f32[1, 1, k])
    subject = fold_constants(subject)
    assert find_ranges(subject)[subject.outputs["y0"]].bound >= k / 64
    assert_bounds_hold(subject, {"x0": np.full((1, 1, k), 9, np.float32)})


def test_bounds_hold_where_a_division_of_integers_truncates():
    subject = graph(lambda: (ops.iota([3], lambda at: at[0] + 5) / 2).cast(dtypes.f32))
    assert all(assert_bounds_hold(subject, {}))
