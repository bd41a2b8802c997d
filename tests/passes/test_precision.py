import numpy as np

from gfxpack._ir import dtypes, ops
from gfxpack._ir.primitives import Contract
from gfxpack._ir.tensor import Tensor, constant
from gfxpack._passes.precision import use_half_operands
from support.graphs import graph
from support.products import W, X, array


def test_fp16_halves_the_weights_and_keeps_the_result_wide():
    def halved(x):
        half = constant(array(W).astype(np.float16))
        return Tensor(Contract(dtypes.f16), (x, half), (1, 5, 8), dtypes.f32)

    assert use_half_operands(graph(lambda x: ops.contract(x, W), X)) == graph(halved, X)


def test_weights_too_large_for_fp16_stay_wide():
    before = graph(lambda x: ops.contract(x, constant(array(W) * 1e6)), X)
    assert use_half_operands(before) == before
