import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

from gfxpack._frontends.onnx import load, small_types
from gfxpack._ir.graph import Graph
from gfxpack._ir.interpreter import interpret
from gfxpack._ir.tensor import placeholder
from support.models import parse_model

ROUNDED = [dtype for dtype in small_types.FLOATS if dtype != small_types.E8M0]
# Every fp16 number, which takes in each tie of the small floats and both of its neighbours.
SAMPLES = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)


def encoded(values, dtype, **options):
    x = placeholder("x", values.shape, values.dtype)
    y = small_types.to_bytes(small_types.encode(x, dtype, **options))
    return interpret(Graph({"x": x}, {"y": y}), {"x": values})["y"].view(dtype)


@pytest.mark.parametrize("saturate", [False, True])
@pytest.mark.parametrize("dtype", ROUNDED, ids=str)
def test_floats_round_as_ml_dtypes_does(dtype, saturate):
    largest = float(ml_dtypes.finfo(dtype).max)
    with np.errstate(all="ignore"):
        expected = (np.clip(SAMPLES, -largest, largest) if saturate else SAMPLES).astype(dtype)
    actual, expected = (
        x.astype(np.float32) for x in (encoded(SAMPLES, dtype, saturate=saturate), expected)
    )
    np.testing.assert_array_equal(actual, expected)
    numbers = ~np.isnan(SAMPLES) & ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


def test_a_double_just_past_a_tie_is_rounded_once():
    values = np.float64([1.0625, 1.0625 + 2**-40, 1.1875 - 2**-40])
    assert encoded(values, ROUNDED[0]).astype(float).tolist() == [1, 1.125, 1.125]


@pytest.mark.parametrize("saturate", [False, True])
@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
def test_powers_of_two_round_as_onnx_does(mode, saturate):
    values = (np.arange(2**12, dtype=np.uint32) << 19).view(np.float32)
    with np.errstate(all="ignore"):
        expected = numpy_helper.to_float8e8m0(values, saturate, mode)
    actual = encoded(values, small_types.E8M0, saturate=saturate, round_mode=mode)
    np.testing.assert_array_equal(actual.view(np.uint8), expected.view(np.uint8))


@pytest.mark.parametrize(
    ("name", "size"),
    {
        "q4_0": 18,
        "q4_1": 20,
        "q5_0": 22,
        "q5_1": 24,
        "q8_0": 34,
        "q8_1": 36,
        "iq4_nl": 18,
        "mxfp4": 17,
    }.items(),
)
def test_packed_blocks_decode_as_the_reference_does(name, size):
    if not onnx.defs.has("DequantizePacked"):
        pytest.skip("onnx is too old")
    node = f'y = DequantizePacked<format="gguf:{name}", shape=[20, 64]>(x)'
    model = parse_model(f"(uint8[{40 * size}] x) => (y) {{ {node} }}", opset=29)
    inputs = {"x": np.random.default_rng(0).integers(0, 256, 40 * size, np.uint8)}
    with np.errstate(all="ignore"):
        (expected,) = ReferenceEvaluator(model).run(None, inputs)
    np.testing.assert_array_equal(interpret(load(model), inputs)["y"], expected, strict=True)
