from gfxpack._ir import ops
from gfxpack._ir.tensor import constant
from gfxpack._passes.pairs import pair_columns
from support.graphs import graph
from support.products import BIAS, W, X, array

INTERLEAVED = [0, 4, 1, 5, 2, 6, 3, 7]


def halves(y):
    return ops.narrow(y, 2, 0, 4), ops.narrow(y, 2, 4, 4)


def gate(y):
    first, second = halves(y)
    return first * second


def test_columns_that_meet_become_neighbours():
    def paired(x):
        matrix, bias = constant(array(W)[:, INTERLEAVED]), constant(array(BIAS)[..., INTERLEAVED])
        y = ops.contract(x, matrix) + bias
        return ops.narrow(y, 2, 0, 4, step=2) * ops.narrow(y, 2, 1, 4, step=2)

    assert pair_columns(graph(lambda x: gate(ops.contract(x, W) + BIAS), X)) == graph(paired, X)


def test_columns_that_never_meet_stay():
    before = graph(lambda x: tuple(-half for half in halves(ops.contract(x, W))), X)
    assert pair_columns(before) == before


def test_a_product_that_is_also_read_whole_stays():
    def function(x):
        y = ops.contract(x, W)
        return gate(y), y

    assert pair_columns(graph(function, X)) == graph(function, X)
