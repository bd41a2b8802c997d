import numpy as np
import pytest

from gfxpack._ir import dtypes, ops
from gfxpack._ir.interpreter import interpret
from gfxpack._ir.primitives import Contract
from gfxpack._ir.tensor import Tensor, apply, constant
from gfxpack._options import Options
from gfxpack._passes.precision import choose_formats, use_half_operands
from support.graphs import assert_agree, f32, graph, i64, sample, weights
from support.products import W, X, array

FP16 = Options("fp16")


def halved(values):
    subject = graph(lambda x: ops.contract(x, constant(values, dtypes.f32)), X)
    return use_half_operands(choose_formats(subject, FP16), FP16)


def half_product(x, values):
    return Tensor(Contract(dtypes.f16), (x, constant(values, dtypes.f16)), (1, 5, 8), dtypes.f32)


def test_fp16_halves_the_weights_and_keeps_the_result_wide():
    assert halved(array(W)) == graph(lambda x: half_product(x, array(W)), X)


def test_tiny_weights_are_scaled_up_and_the_result_down():
    expected = graph(lambda x: half_product(x, array(W)) * 2.0**-20, X)
    assert halved(array(W) * 2.0**-20) == expected


def test_weights_too_large_for_fp16_stay_wide():
    assert halved(array(W) * 1e6).outputs["y0"].op == Contract(dtypes.f32)


@pytest.mark.parametrize("values", [[0, 0], [1, 1e-9], [1, -np.inf], [np.nan, 0]])
def test_zeros_and_what_is_not_finite_do_not_keep_weights_wide(values):
    assert halved(np.resize(values, W.shape)).outputs["y0"].op == Contract(dtypes.f16)


@pytest.mark.parametrize(("fill", "operand_type"), [(1e-5, dtypes.f16), (8.0, dtypes.f32)])
def test_padding_must_fit_at_the_scale_of_the_tiny_values_that_it_surrounds(fill, operand_type):
    def product(x):
        padded = ops.pad(apply("sigmoid", x) * 1e-5, [(0, 0), (0, 0), (0, 16)], fill)
        return ops.contract(padded, weights(1, 32, 48))

    subject = graph(product, f32[1, 32, 32])
    narrowed, inputs = use_half_operands(choose_formats(subject, FP16), FP16), sample(subject)
    assert_agree(interpret(narrowed, inputs), interpret(subject, inputs), 2e-3)
    assert Contract(operand_type) in [node.op for node in narrowed.nodes]


def test_a_table_whose_padding_would_overflow_stays_wide():
    def look_up(positions):
        return ops.gather(ops.pad(weights(1 << 14), [(1 << 15, 0)], -1e9), [positions])

    subject, inputs = graph(look_up, i64[1]), {"x0": np.int64([0])}
    narrowed = use_half_operands(choose_formats(subject, FP16), FP16)
    assert interpret(narrowed, inputs)["y0"] == np.float32(-1e9)
