import unittest
import warnings

import numpy as np
import pytest
from onnx import helper
from onnx.backend.test import BackendTest

from gfxpack import Error, onnx_backend
from support.models import normal, parse_model


def test_the_backend_builds_again_when_a_bound_input_changes():
    model = parse_model("(float[2,3] x, int64[1] axes) => (y) { y = ReduceMax(x, axes) }")
    prepared, x = onnx_backend.prepare(model), normal(2, 3)
    for axis in (0, 1):
        np.testing.assert_array_equal(
            prepared.run([x, np.int64([axis])]).y, x.max(axis, keepdims=True)
        )
    with pytest.raises(Error, match="takes the inputs"):
        prepared.run([x])


def test_the_backend_runs_a_node():
    (y,) = onnx_backend.run_node(helper.make_node("Neg", ["x"], ["y"]), [np.int32([1, -2])])
    assert y.tolist() == [-1, 2]
    assert onnx_backend.supports_device("CPU")
    assert not onnx_backend.supports_device("abacus")


def test_onnx_s_own_runner_drives_the_backend():
    with warnings.catch_warnings(action="ignore"):
        suite = BackendTest(onnx_backend, __name__)
    suite.include(r"test_(add_bcast|reshape_one_dim|top_k|if|gather_0|cast_FLOAT_to_BFLOAT16)_cpu")
    result = unittest.TestResult()
    suite.test_suite.run(result)
    assert result.errors + result.failures == []
    assert result.testsRun - len(result.skipped) == 6
