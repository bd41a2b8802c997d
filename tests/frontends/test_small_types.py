"""Floats of 8 bits or fewer, and integers of 4 or fewer."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from gfxpack._frontends.onnx import load, small_types
from gfxpack._ir import dtypes
from gfxpack._ir.graph import Graph
from gfxpack._ir.interpreter import interpret
from gfxpack._ir.tensor import placeholder
from support.models import parse_model

ROUNDED = [dtype for dtype in small_types.FLOATS if dtype != dtypes.e8]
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
    actual = encoded(values, dtypes.e8, saturate=saturate, round_mode=mode)
    np.testing.assert_array_equal(actual.view(np.uint8), expected.view(np.uint8))


_MOVES = """(float[2,2] x, bool no, int64 trips) => (padded, filled, chosen, few, many, written) {
    padded = Pad(x, pads)
    filled = Pad(x, pads, item)
    chosen = If(no) <then_branch = a () => (p) { p = Identity(x) },
                     else_branch = b () => (p) { p = Transpose(x) }>
    even, few = Loop(two, "", x) <body = step (int64 i, bool go, a) => (go, b, a) {
        b = Transpose(a) }>
    odd, many = Loop(trips, "", x) <body = step (int64 i, bool go, a) => (go, b, a) {
        b = Transpose(a) }>
    written = TensorScatter<axis=1>(x, column, starts)
}"""


@pytest.mark.parametrize("target", ["gfx1151"])
@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.int4])
def test_small_types_are_moved_and_pass_through_branches_and_loops(runner, dtype):
    x = np.array([[1, -2], [3, -4]])
    weights = {"item": np.array(5, dtype), "column": np.array([[6], [7]], dtype)}
    model = parse_model(_MOVES, 24, pads=[1, 0, 0, 1], two=2, starts=[1, 0], **weights)
    model.graph.input[0].type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(
        np.dtype(dtype)
    )
    runner.build(model, max_data_size=4, jobs=1)
    outputs = runner.run({"x": x.astype(dtype), "no": np.bool_(False), "trips": np.int64(3)})
    assert {y.dtype for y in outputs.values()} == {np.dtype(dtype)}
    assert {name: y.astype(int).tolist() for name, y in outputs.items()} == {
        "padded": [[0, 0, 0], [1, -2, 0], [3, -4, 0]],
        "filled": [[5, 5, 5], [1, -2, 5], [3, -4, 5]],
        "chosen": x.T.tolist(),
        "few": np.stack([x, x.T]).tolist(),
        "many": np.stack([x, x.T, x]).tolist(),
        "written": [[1, 6], [7, -4]],
    }


@pytest.mark.skipif(not onnx.defs.has("BitCast"), reason="onnx is too old")
def test_small_floats_are_classified_and_read_as_bits():
    model = parse_model(
        """(uint8[3] codes) => (nan, infinite, bits) {
            x = BitCast<to=19>(codes) nan = IsNaN(x) infinite = IsInf(x) bits = BitCast<to=3>(x)
        }""",
        opset=26,
    )
    codes = np.array([1, np.nan, -np.inf], ml_dtypes.float8_e5m2).view(np.uint8)
    outputs = interpret(load(model), {"codes": codes})
    assert outputs["nan"].tolist() == [False, True, False]
    assert outputs["infinite"].tolist() == [False, False, True]
    assert outputs["bits"].tolist() == codes.view(np.int8).tolist()
