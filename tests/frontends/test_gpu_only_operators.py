"""What ONNX Runtime runs only on GPUs, held to other spellings that it runs on the CPU."""

import ml_dtypes
import numpy as np
import onnx
import pytest

from gfxpack import Error
from gfxpack._frontends.onnx import load
from gfxpack._ir import dtypes
from gfxpack._ir.interpreter import interpret
from support.graphs import calls
from support.models import normal
from support.operator_cases import CASES
from support.operator_cases.case import Case, random_bytes, run_onnxruntime

ROUTED = "float[3,64] x, float[3,4] logits"
INPUTS = {"x": normal(3, 64), "logits": normal(3, 4, seed=1)}
SWIGLU = 'k=2, activation_type="swiglu", normalize_routing_weights=1'
FIRST, DOWN = normal(4, 64, 64, scale=0.2), normal(4, 64, 32, scale=0.2)


def model(body, inputs=ROUTED, **weights):
    result = Case(inputs, body).model()
    result.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in weights.items())
    return result


def assert_mixes(subject, first, down, inputs=INPUTS):
    plain = f'y = com.microsoft.MoE<{SWIGLU}, swiglu_fusion=1>(x, logits, a, "", b)'
    expected = run_onnxruntime(model(plain, a=np.float32(first), b=np.float32(down)), inputs)
    np.testing.assert_allclose(interpret(load(subject), INPUTS)["y"], expected["y"], 1e-4, 1e-4)


def test_gate_and_up_may_be_halves_or_apart():
    gate, up = FIRST[:, ::2], FIRST[:, 1::2]
    halves = f'y = com.microsoft.MoE<{SWIGLU}, swiglu_fusion=2>(x, logits, a, "", b)'
    assert_mixes(model(halves, a=np.concatenate([gate, up], 1), b=DOWN), FIRST, DOWN)
    apart = f'y = com.microsoft.MoE<{SWIGLU}>(x, logits, a, "", b, "", c)'
    assert_mixes(model(apart, a=gate, b=DOWN, c=up), FIRST, DOWN)


@pytest.mark.parametrize(
    ("kind", "block", "scale_type"),
    [("fp4", 32, ml_dtypes.float8_e8m0fnu), ("nvfp4", 16, ml_dtypes.float8_e4m3fn)],
)
def test_four_bit_floats_are_packed_along_the_outputs_and_stay_packed(kind, block, scale_type):
    weights, real, factors = {}, [], np.float32([1, 0.5, 2, 0.25])
    for name, k in (("a", 64), ("b", 32)):
        codes = random_bytes(4, k, 64) % 16
        scales = np.exp2(-1.0 - random_bytes(4, 64, k // block) % 4)
        weights |= {
            name: codes[..., ::2] | codes[..., 1::2] << 4,
            f"{name}s": scales.astype(scale_type),
        }
        values = codes.view(ml_dtypes.float4_e2m1fn).astype("f").transpose(0, 2, 1)
        real.append(values * scales.repeat(block, 2) * factors[:, None, None])
    skipped = ", ".join(['""'] * 8)
    body = f"""y = com.microsoft.QMoE<{SWIGLU}, swiglu_fusion=1, quant_type="{kind}">
        (x, logits, a, as, "", b, bs, {skipped}, g, g)"""
    subject = model(body, g=factors, **weights)
    assert_mixes(subject, *real)
    types = [slot.dtype for call in calls(load(subject)) for slot in call.group.slots]
    assert types.count(dtypes.f4) == 2


def test_fp8_has_a_scale_for_each_square():
    a, b = (x.astype(ml_dtypes.float8_e4m3fn) for x in (FIRST, DOWN))
    scales = normal(4, 2, 2), normal(4, 2, 1)
    body = f"""y = com.microsoft.QMoE<{SWIGLU}, swiglu_fusion=1, quant_type="fp8", block_size=32>
        (x, logits, a, s, "", b, t)"""
    real = (
        x.astype("f") * s.repeat(32, 1).repeat(32, 2) for x, s in zip((a, b), scales, strict=True)
    )
    assert_mixes(model(body, a=a, b=b, s=scales[0], t=scales[1]), *real)


def test_the_sparse_mixer_shares_a_weight_only_among_near_scores():
    identity = np.stack([np.eye(4, dtype="f") * 10**n for n in range(4)])
    body = (
        'y = com.microsoft.MoE<k=2, activation_type="identity", use_sparse_mixer=1>(x, s, a, "", b)'
    )
    subject = model(body, "float[2,4] x, float[2,4] s", a=identity, b=np.sign(identity))
    scores = np.float32([[1, 3, 2, 0], [2, 1, 2, 2]])
    y = interpret(load(subject), {"x": np.ones((2, 4), "f"), "s": scores})["y"]
    np.testing.assert_allclose(y[:, 0], [10 + 100, 1 / 3 + 100 / 2], 1e-6)


def test_grouped_query_attention_normalises_each_head_before_it_turns():
    case = CASES["grouped-query attention after a past"]
    attention = """y, k2, v2 = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2,
        do_rotary=1 {}>({}, v, keys, values, last, total, cos, sin {})"""
    fused = attention.format(", qk_norm_epsilon=0.5", "q, k", ', "", "", "", "", "", qg, kg')
    norm = """{0}1 = Reshape({0}, heads)
        {0}n = SimplifiedLayerNormalization<epsilon=0.5>({0}1, {0}g) {0}3 = Reshape({0}n, rows) """
    apart = norm.format("q") + norm.format("k") + attention.format("", "q3, k3", "")
    weights = case.weights | {"qg": normal(16), "kg": normal(16, seed=1)}
    weights |= {"heads": np.int64([1, -1, 16]), "rows": np.int64([1, 3, -1])}
    graph = load(Case(case.inputs, fused, weights=weights).model())
    Case(case.inputs, apart, case.given, weights).check(lambda inputs: interpret(graph, inputs))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('MoE<router_bias=1>(x, logits, a, "", b)', "'router_bias' is not known"),
        ('MoE<k=5, activation_type="swiglu">(x, logits, a, "", b)', "cannot take 5 of 4"),
        ('MoE(x, logits, a, "", b)', r"fc1 weights are \[4, 64, 64\], not \[4, 32, 64\]"),
        ('QMoE<quant_type="wfp4afp8">(x, logits, a, a, "", b, b)', "quant_type is 'wfp4afp8'"),
        ('QMoE<quant_type="fp8">(x, logits, a, a, "", b, b, "", "", "", "", a)', "zero points"),
        ('QMoE(x, logits, a, a, "", b, b, "", "", "", "", "", "", "", "", a)', "global scales"),
        ("CausalConvWithState<state_window=2>(a, b)", "state_window is 2"),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(body, message):
    with pytest.raises(Error, match=message):
        load(model(f"y = com.microsoft.{body}", a=FIRST, b=DOWN))


@pytest.mark.parametrize("name", ["linear attention", "quantised experts"])
def test_recurrences_and_experts_run_in_kernels(runner, name):
    runner.build(CASES[name].model(), **CASES[name].settings(), jobs=1)
    CASES[name].check(runner.run)


@pytest.fixture
def target(first_target):
    return first_target
