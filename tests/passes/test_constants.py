from gfxpack._ir import ops
from gfxpack._ir.tensor import constant
from gfxpack._passes.constants import fold_constants
from support.graphs import f32, graph, weights
from support.products import OTHER_W, W, X, array


def test_constants_fold():
    before = graph(lambda x: ops.contract(x, W * 2 + OTHER_W), X)
    after = graph(lambda x: ops.contract(x, constant(array(W) * 2 + array(OTHER_W))), X)
    assert fold_constants(before) == after


def test_a_large_outer_product_of_small_constants_is_not_folded():
    before = graph(lambda x: x + weights(500, 1) * weights(1, 500), f32[500, 500])
    assert fold_constants(before) == before
