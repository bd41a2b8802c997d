import numpy as np
import pytest

from gfxpack._ir import ops
from gfxpack._ir.tensor import constant
from gfxpack._passes.scales import fold_scales
from support.graphs import Type, graph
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


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(("size", "scale"), [(0.01, 1e-4), (1000, 1000)])
def test_a_scale_does_not_take_weights_out_of_the_range_of_fp16(dtype, size, scale):
    before = graph(
        lambda x: ops.contract(x, constant(array(W) * size, dtype)) * scale,
        Type(np.dtype(dtype), X.shape),
    )
    assert fold_scales(before) == before


def test_a_scale_that_silences_only_some_channels_is_folded():
    silencing = array(SCALE) * np.float32([1e-9, 1] * 4)
    before = graph(lambda x: ops.contract(x, W) * constant(silencing), X)
    scaled = constant(array(W) * silencing.transpose(0, 2, 1))
    assert fold_scales(before) == graph(lambda x: ops.contract(x, scaled), X)
