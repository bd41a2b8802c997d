"""The node tests of the `onnx` package, for anything that can compile and run a model."""

import functools
import re
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

import gfxpack
import gfxpack_runtime
from gfxpack._frontends.onnx import small_types
from gfxpack._frontends.onnx.binding import bind
from gfxpack._ir import dtypes

RESULTS = Path(__file__).parents[1] / "conformance" / "frontends" / "node_results.json"

# Tests that expect more than the specification says: why, and the tolerances that they must still
# meet. One that misses its own tolerance never counts as passed.
DISPUTED = {
    r"test_dft_inverse(_opset19)?$": ("They expect the noise of NumPy's FFT for 0.", (1e-3, 1e-5)),
    r"test_attention_.*fp16": ("They expect NumPy's rounding to fp16 at each step.", (2e-3, 1e-7)),
    r"test_logsoftmax_small_log_probability_.*_expanded": (
        "The graph adds a tiny term to 1, and so loses what the expected value keeps.",
        (1e-3, 1e-4),
    ),
    r"test_bernoulli": ("They expect the draws of NumPy's generator.", (0, 1)),
    r"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "It divides by cells beyond the padding, unlike ONNX Runtime and the other pooling tests.",
        (1, 1e-7),
    ),
}


@dataclass(frozen=True)
class NodeTest:
    name: str
    model: onnx.ModelProto
    inputs: dict
    expected: dict
    rtol: float
    atol: float

    def bind(self, binds_constants=True):
        """The settings for a build, and the graph that they give."""
        longest = max((n for x in self.expected.values() for n in x.shape), default=0)
        return bind(self.model, self.inputs, max(2 * longest, 16), binds_constants)

    def outcome(self, run, binds_constants=True):
        """ "passed", "bound", or why not. `run` takes a `Binding` and the inputs that are left.

        A wrong value is an AssertionError.
        """
        try:
            binding, _ = self.bind(binds_constants)
            outputs = run(binding, {name: self.inputs[name] for name in binding.shapes})
        except (gfxpack.Error, gfxpack_runtime.Error) as error:
            return f"refused: {_reason(error)}"
        try:
            self.check(outputs, self.rtol, self.atol)
        except AssertionError:
            for pattern, (reason, tolerances) in DISPUTED.items():
                if re.match(pattern, self.name):
                    self.check(outputs, *tolerances)
                    return f"differs: {reason}"
            raise
        return "bound" if binding.constants else "passed"

    def best_outcome(self, run):
        """Inputs are bound as constants only if the test cannot pass otherwise."""
        plain = self.outcome(run, binds_constants=False)
        return self.outcome(run) if plain.startswith("refused") else plain

    def check(self, outputs, rtol, atol):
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
    return [test for case in cases if (test := _numeric(case))]


def through_bundles(runner, model):
    """What `NodeTest.outcome` takes."""

    def run(binding, inputs):
        runner.build(model, jobs=1, **vars(binding))
        return runner.run(inputs)

    return run


def _reason(error):
    """The message without the names of nodes, so that tests can be listed under it."""
    last = str(error).splitlines()[-1].strip()
    return re.sub(r" in nodes? '.*|^node '.*?':? ?", "", last)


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
