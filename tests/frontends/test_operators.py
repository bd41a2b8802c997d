"""Each operator's values, and the primitives that it comes down to."""

from functools import partial

import ml_dtypes
import numpy as np
import onnx
import pytest

from gfxpack import Error
from gfxpack._frontends.onnx import load
from gfxpack._frontends.onnx.model.opsets import NEWEST_OPSET
from gfxpack._ir import dtypes
from gfxpack._ir.interpreter import interpret
from gfxpack._ir.primitives import Concat, Contract, Gather, Input
from support import operator_manual
from support.models import normal, parse_model
from support.operator_cases import CASES


@pytest.mark.parametrize("name", CASES)
def test_operators_agree_with_onnxruntime(name):
    case = CASES[name]
    case.check(partial(interpret, load(case.model(), **case.settings())))


@pytest.mark.parametrize("name", ["nearest resize", "cubic resize", "transposed convolutions"])
def test_known_indices_make_views_and_not_gathers(name):
    graph = load(CASES[name].model(), CASES[name].dims())
    assert not any(isinstance(node.op, Gather) for node in graph.nodes)


@pytest.mark.parametrize(("opset", "dtype"), [(9, np.float32), (10, np.bool_)])
def test_the_type_of_a_dropout_s_mask_follows_the_opset(opset, dtype):
    model = parse_model("(float[2] x) => (y, mask) { y, mask = Dropout(x) }", opset)
    mask = interpret(load(model), {"x": np.float32([1, 2])})["mask"]
    np.testing.assert_array_equal(mask, np.ones(2, dtype), strict=True)


def test_grouped_query_attention_appends_to_its_cache():
    case = CASES["grouped-query attention after a past"]
    graph = load(case.model())
    present = graph.outputs["y2"]
    assert (present.op, present.inputs[0].op) == (Concat(2), Input("keys"))
    with pytest.raises(Error, match="lengths"):
        case.check(lambda inputs: interpret(graph, inputs | {"last": np.int32([4])}))


@pytest.mark.parametrize(
    "case", ["integer products", "integer convolutions with zero points from the data"]
)
def test_integer_products_stay_on_eight_bits(case):
    graph = load(CASES[case].model(), CASES[case].dims())
    products = [node for node in graph.nodes if isinstance(node.op, Contract)]
    types = {(*(x.dtype for x in node.inputs), node.dtype) for node in products}
    assert types == {(dtypes.i8, dtypes.i8, dtypes.i32)}


def test_causal_attention_to_keys_of_another_sequence_is_refused():
    def attend(queries):
        node = "y = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>(q, k, k)"
        return load(parse_model(f"(float[1,{queries},8] q, float[1,5,8] k) => (y) {{ {node} }}"))

    assert attend(1).outputs["y"].shape == (1, 1, 8)
    with pytest.raises(Error, match="a key for each query"):
        attend(3)


def test_weights_of_four_bits_are_dequantised():
    model = parse_model(
        "() => (float[4] y) { y = DequantizeLinear<axis=0, block_size=2>(q, scale) }",
        opset=21,
        q=np.array([-8, 7, -1, 3], ml_dtypes.int4),
        scale=np.float32([1, 0.5]),
    )
    assert interpret(load(model), {})["y"].tolist() == [-8, 7, -0.5, 1.5]


def test_an_average_whose_divisor_is_disputed_is_refused():
    def pool(width):
        attributes = "kernel_shape=[2], dilations=[2], strides=[2], ceil_mode=1"
        node = f"y = AveragePool<{attributes}, count_include_pad=1>(x)"
        return load(parse_model(f"(float[1,1,{width}] x) => (y) {{ {node} }}"))

    assert interpret(pool(5), {"x": np.float32([[[1, 0, 3, 0, 7]]])})["y"].tolist() == [[[2, 5]]]
    with pytest.raises(Error, match="use pads in place of ceil_mode"):
        pool(4)


def test_random_operators_follow_their_distributions_and_seeds():
    model = parse_model(
        """(float[20000] p) => (a, b, c, hits, draws) {
            a = RandomNormalLike<mean=3.0, scale=2.0, seed=1.0>(p)
            b = RandomNormalLike<mean=3.0, scale=2.0, seed=2.0>(p)
            c = RandomUniform<low=-1.0, high=3.0, shape=[20000]>()
            hits = Bernoulli(p)
            draws = Multinomial<sample_size=20000>(logits)
        }""",
        logits=np.log(np.float32([[0.1, 0.3, 0.6]])),
    )
    drawn = interpret(load(model), {"p": np.full(20000, 0.2, np.float32)})
    assert (drawn["a"].mean(), drawn["a"].std()) == pytest.approx((3, 2), abs=0.05)
    assert np.corrcoef(drawn["a"], drawn["b"])[0, 1] == pytest.approx(0, abs=0.03)
    assert np.quantile(drawn["c"], [0, 0.25, 1]) == pytest.approx([-1, 0, 3], abs=0.05)
    assert drawn["hits"].mean() == pytest.approx(0.2, abs=0.01)
    assert np.bincount(drawn["draws"][0]) / 20000 == pytest.approx([0.1, 0.3, 0.6], abs=0.015)


@pytest.mark.skipif(onnx.defs.onnx_opset_version() < NEWEST_OPSET, reason="onnx is too old")
def test_the_manual_is_current():
    assert operator_manual.PAGE.read_text(encoding="utf-8") == operator_manual.page()


@pytest.mark.parametrize(
    ("normed", "gains"),
    [
        ("q = RMSNormalization<epsilon=1e-6>(a, gain) k = Identity(b)", "gain"),
        ("q = Identity(a) k = RMSNormalization<epsilon=1e-6>(b, gain)", '"", gain'),
    ],
)
def test_grouped_attention_applies_a_norm_that_only_one_side_has(normed, gains):
    def attended(nodes, *more):
        inputs = ", ".join(['q, k, v, "", "", last, total', *more])
        model = parse_model(
            f"""(float[1,3,8] a, float[1,3,8] b, float[1,3,8] v) => (y) {{ {nodes}
            y = com.microsoft.GroupQueryAttention<num_heads=1, kv_num_heads=1>({inputs}) }}""",
            23,
            gain=normal(8, seed=3),
            last=np.int32([2]),
            total=np.int32(3),
        )
        model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
        return interpret(load(model), {x: normal(1, 3, 8, seed=ord(x)) for x in "abv"})["y"]

    found = attended("q = Identity(a) k = Identity(b)", *['""'] * 7, gains)
    np.testing.assert_allclose(found, attended(normed), atol=1e-6)


def test_a_fused_activation_may_have_a_beta_and_no_alpha():
    fused = 'com.microsoft.FusedGemm<activation="HardSigmoid", activation_beta=0.25>(x, w)'
    model = parse_model(f"(float[1, 1] x) => (y) {{ y = {fused} }}", w=np.float32([[1]]))
    assert interpret(load(model), {"x": np.float32([[1]])})["y"] == pytest.approx(0.2 + 0.25)


def test_roi_align_follows_a_coordinate_mode_that_its_opset_does_not_list():
    def aligned(opset):
        body = 'y = RoiAlign<coordinate_transformation_mode="half_pixel">(x, rois, images)'
        given = {"rois": np.float32([[1, 1, 3, 3]]), "images": [0]}
        model = parse_model(f"(float[1, 1, 5, 5] x) => (y) {{ {body} }}", opset, **given)
        return interpret(load(model), {"x": normal(1, 1, 5, 5)})["y"]

    assert aligned(11) == aligned(16)


@pytest.mark.parametrize(
    "node",
    [
        "CausalConvWithState(x, w)",
        "LinearAttention<q_num_heads=1, kv_num_heads=1, update_rule='linear'>(w, w, w)",
    ],
)
def test_a_size_that_must_be_fixed_is_not_taken_at_its_bound(node):
    body = f"y = com.microsoft.{node}".replace("'", '"')
    model = parse_model(f"(float[1, 2, 5] x, float[2, 1, n] w) => (y) {{ {body} }}")
    with pytest.raises(Error, match="pin 'n'"):
        load(model, {"n": (2, 4)})


@pytest.mark.parametrize(("past", "total"), [(4, 4), (3, 4)], ids=["in place", "growing"])
def test_a_token_that_its_cache_has_no_room_for_fails_the_run(past, total):
    attention = "com.microsoft.GroupQueryAttention<num_heads=1, kv_num_heads=1>"
    model = parse_model(
        f"""(float[2, 1, 8] x, float[2, 1, {past}, 8] cache, int32[2] last) => (y) {{
            y = {attention}(x, x, x, cache, cache, last, total) }}""",
        total=np.int32(total),
    )
    graph, inputs = load(model), {"x": normal(2, 1, 8), "cache": normal(2, 1, past, 8)}
    interpret(graph, inputs | {"last": np.int32([1, 3])})
    with pytest.raises(Error, match=r"no room|lengths"):
        interpret(graph, inputs | {"last": np.int32([1, 4])})
