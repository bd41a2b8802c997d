"""onnx's node tests through bundles. `python -m support.node_results` records the outcomes."""

import json

import onnx
import pytest

from support.node_tests import PASSES, RESULTS, node_tests, through_bundles

RECORD = json.loads(RESULTS.read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    ("target", "test"),
    [
        pytest.param(target, test, id=f"{target}-{test.name}")
        for target, step in (("gfx1151", 1), ("gfx942", 7))
        for test in node_tests()[::step]
    ],
)
def test_a_node_test_passes_unless_the_manual_says_otherwise(runner, test):
    outcome = test.best_outcome(through_bundles(runner, test.model))
    if onnx.__version__ == RECORD["onnx"] and outcome not in PASSES:
        assert test.name in RECORD["outcomes"].get(outcome, ())


def test_at_least_92_percent_pass():
    passed = sum(len(RECORD["outcomes"][outcome]) for outcome in PASSES)
    assert passed >= 0.92 * len(node_tests())
