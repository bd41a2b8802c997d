"""Each pass, by a graph before and the graph after."""

import numpy as np
import pytest

from gfxpack._ir import dtypes, ops
from gfxpack._ir.primitives import Attention, Contract, Formula
from gfxpack._ir.tensor import Tensor, apply, constant
from gfxpack._passes.attention import recognise_attention
from gfxpack._passes.constants import fold_constants
from gfxpack._passes.contractions import align_contractions, order_depths, reduce_thin_contractions
from gfxpack._passes.fast_math import relax_rounding
from gfxpack._passes.layout import propagate_layout
from gfxpack._passes.precision import use_half_operands
from gfxpack._passes.reductions import split_long_reductions
from gfxpack._passes.scales import fold_scales
from gfxpack._passes.siblings import merge_siblings
from gfxpack._passes.simplify import share_common_nodes, simplify
from support.graphs import f16, f32, graph, i64, relu, softmax, weights

W, OTHER_W = (weights(1, 8, 16, seed=seed) for seed in (0, 1))
BIAS, SCALE = (weights(1, 1, 8, seed=seed) for seed in (2, 3))
X = f32[1, 5, 16]


def array(tensor):
    return tensor.op.array


def test_identities_go():
    assert simplify(graph(lambda x: relu((x + 0) * 1), X)) == graph(relu, X)


def test_a_small_power_becomes_products():
    assert simplify(graph(lambda x: apply("pow", x, 3), X)) == graph(lambda x: x * x * x, X)


def test_widening_and_narrowing_again_cancel_but_not_the_reverse():
    exact = graph(lambda x: relu(x.cast(dtypes.f32).cast(dtypes.f16)), f16[4])
    rounding = graph(lambda x: x.cast(dtypes.f16).cast(dtypes.f32), f32[4])
    assert simplify(exact) == graph(relu, f16[4])
    assert simplify(rounding) == rounding


def test_a_function_of_a_broadcast_is_computed_before_it():
    before = graph(lambda x: -x.broadcast((3, 4)), f32[1, 4])
    assert simplify(before) == graph(lambda x: (-x).broadcast((3, 4)), f32[1, 4])


def test_equal_nodes_become_one():
    shared = share_common_nodes(graph(lambda x: (-x) * (-x), X))
    left, right = shared.outputs["y0"].inputs
    assert left is right


def test_constants_fold():
    before = graph(lambda x: ops.contract(x, W * 2 + OTHER_W), X)
    after = graph(lambda x: ops.contract(x, constant(array(W) * 2 + array(OTHER_W))), X)
    assert fold_constants(before) == after


def test_a_large_outer_product_of_small_constants_is_not_folded():
    before = graph(lambda x: x + weights(500, 1) * weights(1, 500), f32[500, 500])
    assert fold_constants(before) == before


def test_a_transpose_moves_past_elementwise_work():
    before = graph(lambda x: -x.transpose((1, 0)), f32[3, 4])
    assert propagate_layout(before) == graph(lambda x: (-x).transpose((1, 0)), f32[3, 4])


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


def test_sibling_contractions_become_slices_of_one():
    def merged(x):
        wide = ops.contract(x, constant(np.concatenate([array(W), array(OTHER_W)], axis=1)))
        return ops.narrow(wide, 2, 0, 8), ops.narrow(wide, 2, 8, 8)

    before = graph(lambda x: (ops.contract(x, W), ops.contract(x, OTHER_W)), X)
    assert merge_siblings(before) == graph(merged, X)


def test_two_contractions_around_a_softmax_are_attention():
    types = f32[2, 5, 8], f32[2, 7, 8], f32[2, 4, 7], f32[2, 5, 7]

    def fused(q, k, v, mask):
        op = Attention(dtypes.f32, Formula("add", (0, 1), dtypes.f32), zero_nan_rows=False)
        return Tensor(op, (q, k, v, mask), (2, 5, 4), dtypes.f32)

    before = graph(lambda q, k, v, m: ops.contract(softmax(ops.contract(q, k) + m), v), *types)
    assert recognise_attention(before) == graph(fused, *types)


def test_a_softmax_over_the_queries_is_not_attention():
    types = f32[2, 7, 8], f32[2, 7, 8], f32[2, 4, 7]
    before = graph(lambda q, k, v: ops.contract(softmax(ops.contract(q, k), 1), v), *types)
    assert recognise_attention(before) == before


def test_fp16_halves_the_weights_and_keeps_the_result_wide():
    def halved(x):
        half = constant(array(W).astype(np.float16))
        return Tensor(Contract(dtypes.f16), (x, half), (1, 5, 8), dtypes.f32)

    assert use_half_operands(graph(lambda x: ops.contract(x, W), X)) == graph(halved, X)


def test_weights_too_large_for_fp16_stay_wide():
    before = graph(lambda x: ops.contract(x, constant(array(W) * 1e6)), X)
    assert use_half_operands(before) == before


def test_a_matrix_vector_product_becomes_a_sum():
    before = graph(lambda x: ops.contract(x, W), f32[1, 1, 16])
    after = graph(
        lambda x: (x.reshape((1, 1, 1, 16)) * W.reshape((1, 1, 8, 16))).sum(-1), f32[1, 1, 16]
    )
    assert reduce_thin_contractions(before) == after


def test_the_depth_follows_the_memory_of_the_activations():
    def by_columns(x):
        return ops.contract(x.transpose((0, 1, 3, 2)).reshape((1, 5, 16)), W)

    by_rows = constant(array(W).reshape(1, 8, 8, 2).swapaxes(2, 3).reshape(1, 8, 16))
    after = graph(lambda x: ops.contract(x.reshape((1, 5, 16)), by_rows), f32[1, 5, 2, 8])
    assert order_depths(graph(by_columns, f32[1, 5, 2, 8])) == after


def test_an_odd_depth_is_padded_to_whole_vectors():
    odd, widths = weights(1, 8, 7), [(0, 0), (0, 0), (0, 1)]
    before = graph(lambda x: ops.contract(x, odd), f32[1, 5, 7])
    padded = constant(np.pad(array(odd), widths))
    after = graph(lambda x: ops.contract(ops.pad(x, widths), padded), f32[1, 5, 7])
    assert align_contractions(before) == after


def test_a_long_sum_is_taken_in_parts():
    before = graph(lambda x: x.sum(), i64[1 << 20])
    after = graph(lambda x: x.reshape((128, 8192)).sum(-1).sum(-1), i64[1 << 20])
    assert split_long_reductions(before) == after


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (lambda x: x / apply("sqrt", x), lambda x: x * apply("rsqrt", x)),
        (lambda x: apply("pow", x, 0.5), lambda x: apply("sqrt", x)),
    ],
)
def test_fast_math_takes_cheaper_forms(before, after):
    assert relax_rounding(graph(before, X)) == graph(after, X)


def test_a_roll_is_one_view():
    before = graph(
        lambda x: ops.concat([ops.narrow(x, 0, 3, 5), ops.narrow(x, 0, 0, 3)], 0), f32[8]
    )
    assert simplify(before) == graph(
        lambda x: ops.reindex(x, [8], lambda at: [(at[0] + 3) % 8]), f32[8]
    )


def test_a_gather_by_index_arithmetic_is_a_view_only_if_it_stays_in_range():
    def every_other(count):
        return graph(lambda x: ops.gather(x, [ops.iota([count], lambda at: 2 * at[0])]), f32[8])

    assert simplify(every_other(4)) == graph(lambda x: ops.narrow(x, 0, 0, 4, 2), f32[8])
    assert simplify(every_other(5)) == every_other(5)
