from gfxpack._ir import ops
from gfxpack._ir.tensor import constant
from gfxpack._passes.scales import fold_scales
from support.graphs import graph
from support.products import BIAS, SCALE, W, X, array


def test_a_scale_and_a_shift_after_a_contraction_move_into_its_weights_and_bias():
    before = graph(lambda x: (ops.contract(x, W) + BIAS) * SCALE + BIAS, X)
    scaled = constant(array(W) * array(SCALE).transpose(0, 2, 1))
    bias = constant(array(BIAS) * array(SCALE) + array(BIAS))
    assert fold_scales(before) == graph(lambda x: ops.contract(x, scaled) + bias, X)


def test_a_product_that_something_else_reads_keeps_its_weights():
    def both(x):
        product = ops.contract(x, W)
        return product * SCALE, product

    assert fold_scales(graph(both, X)) == graph(both, X)
