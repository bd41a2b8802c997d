import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from gfxpack import Error
from gfxpack._frontends.onnx import load
from gfxpack._ir.interpreter import interpret
from support.models import parse_model

pytestmark = pytest.mark.skipif(not onnx.defs.has("DequantizePacked"), reason="onnx is too old")

BYTES_FOR_256 = {
    "q1_0": 36,
    "q2_0": 72,
    "q4_0": 144,
    "q4_1": 160,
    "q5_0": 176,
    "q5_1": 192,
    "q8_0": 272,
    "q8_1": 288,
    "iq4_nl": 144,
    "iq4_xs": 136,
    "mxfp4": 136,
    "nvfp4": 144,
    "q2_k": 84,
    "q3_k": 110,
    "q4_k": 144,
    "q5_k": 176,
    "q6_k": 210,
    "q8_k": 292,
    "tq1_0": 54,
    "tq2_0": 66,
}


def decoder(name, size):
    node = f'y = DequantizePacked<format="gguf:{name}", shape=[32, 512]>(x)'
    return parse_model(f"(uint8[{size}] x) => (y) {{ {node} }}", opset=29)


def sample(name):
    size = 64 * BYTES_FOR_256[name]
    model = decoder(name, size)
    inputs = {"x": np.random.default_rng(0).integers(0, 256, size, np.uint8)}
    with np.errstate(all="ignore"):
        return model, inputs, ReferenceEvaluator(model).run(None, inputs)[0]


@pytest.mark.parametrize("name", BYTES_FOR_256)
def test_blocks_decode_as_the_reference_does(name):
    model, inputs, expected = sample(name)
    np.testing.assert_array_equal(interpret(load(model), inputs)["y"], expected, strict=True)


@pytest.mark.parametrize("name", ["q3_k", "q5_k", "tq1_0", "nvfp4"])
def test_kernels_decode_them_too(runner, name):
    model, inputs, expected = sample(name)
    runner.build(model)
    np.testing.assert_array_equal(runner.run(inputs)["y"], expected, strict=True)


@pytest.mark.parametrize(
    ("name", "complaint"), [("q4_k", "not whole q4_k blocks"), ("iq2_s", "format 'gguf:iq2_s'")]
)
def test_other_bytes_and_formats_are_refused(name, complaint):
    with pytest.raises(Error, match=complaint):
        load(decoder(name, 100))
