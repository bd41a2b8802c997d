import numpy as np
import pytest

from gfxpack._ir import dtypes, ops
from gfxpack._ir.primitives import Contract
from gfxpack._ir.tensor import Tensor, constant
from gfxpack._options import Options
from gfxpack._passes.precision import use_half_operands
from support.graphs import graph
from support.products import W, X, array

FP16 = Options("fp16")


def test_fp16_halves_the_weights_and_keeps_the_result_wide():
    def halved(x):
        half = constant(array(W).astype(np.float16))
        return Tensor(Contract(dtypes.f16), (x, half), (1, 5, 8), dtypes.f32)

    assert use_half_operands(graph(lambda x: ops.contract(x, W), X), FP16) == graph(halved, X)


@pytest.mark.parametrize("size", [1e6, 1e-6])
def test_weights_too_large_or_too_small_for_fp16_stay_wide(size):
    before = graph(lambda x: ops.contract(x, constant(array(W) * size)), X)
    assert use_half_operands(before, FP16) == before


@pytest.mark.parametrize("values", [[0, 0], [1, 1e-9], [1, -np.inf], [np.nan, 0]])
def test_zeros_and_what_is_not_finite_do_not_keep_weights_wide(values):
    before = graph(lambda x: ops.contract(x, constant(np.resize(values, W.shape), dtypes.f32)), X)
    assert use_half_operands(before, FP16).outputs["y0"].op == Contract(dtypes.f16)
