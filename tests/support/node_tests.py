"""The node tests of the `onnx` package, for anything that can compile and run a model."""

import functools
import re
import warnings
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

from gfxpack.frontends.onnx import small_types
from gfxpack.frontends.onnx.binding import bind
from gfxpack.ir import dtypes

MAX_DATA_SIZE = 64

# Tests whose expected values hold more than the specification says, with what can be asked instead.
UNATTAINABLE = {
    # They hold the rounding noise of NumPy's FFT where the answer is 0.
    r"test_dft_inverse(_opset19)?$": (1e-3, 1e-5),
    # They hold NumPy's rounding to fp16 after each step; two units in the last place are allowed.
    r"test_attention_.*fp16$": (2e-3, 1e-7),
    # The graph itself adds a tiny term to 1, and so loses what the expected value keeps.
    r"test_logsoftmax_small_log_probability_float16.*_expanded": (1e-3, 1e-4),
    r"test_logsoftmax_small_log_probability_float(32|64).*_expanded": (1e-3, 1e-7),
}
NOT_COMPARABLE = (
    # They expect the draws of NumPy's generator.
    r"test_bernoulli",
    # It divides by cells that overhang the padding, unlike ONNX Runtime and the other tests.
    r"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
)


@dataclass(frozen=True)
class NodeTest:
    name: str
    model: onnx.ModelProto
    inputs: dict
    expected: dict
    rtol: float
    atol: float

    def bind(self):
        """The settings for a build, and the graph that they give."""
        return bind(self.model, self.inputs, MAX_DATA_SIZE)

    def check(self, outputs):
        rtol, atol = next(
            (bounds for pattern, bounds in UNATTAINABLE.items() if re.search(pattern, self.name)),
            (self.rtol, self.atol),
        )
        assert outputs.keys() == self.expected.keys()
        for name, expected in self.expected.items():
            actual = outputs[name]
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), name
            if dtypes.is_float(expected.dtype):
                wide = actual.astype(np.float64), expected.astype(np.float64)
                least = 2**-6 if expected.dtype == dtypes.bf16 else 0  # As in onnx's own runner.
                np.testing.assert_allclose(*wide, max(rtol, least), atol, err_msg=name)
            elif expected.dtype in small_types.FLOATS:
                wide = actual.astype(np.float32), expected.astype(np.float32)
                np.testing.assert_array_equal(*wide, err_msg=name)
            else:
                np.testing.assert_array_equal(actual, expected, err_msg=name)


@functools.cache
def node_tests():
    """Those whose inputs and outputs are all numeric tensors."""
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    comparable = (case for case in cases if not re.match("|".join(NOT_COMPARABLE), case.name))
    return [test for case in comparable if (test := _numeric(case))]


def _numeric(case):
    graph, (inputs, outputs) = case.model.graph, case.data_sets[0]
    if not all(info.type.HasField("tensor_type") for info in (*graph.input, *graph.output)):
        return None
    inputs, outputs = _by_name(graph.input, inputs), _by_name(graph.output, outputs)
    if any(array.dtype.kind in "OSU" for array in (*inputs.values(), *outputs.values())):
        return None
    return NodeTest(case.name, case.model, inputs, outputs, case.rtol, case.atol)


def _by_name(infos, values):
    return {
        info.name: numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)
        for info, x in zip(infos, values, strict=False)
    }
