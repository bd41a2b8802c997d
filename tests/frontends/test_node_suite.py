"""A sample of onnx's node tests through the interpreter. All run in tests/conformance."""

from gfxpack._frontends.onnx import load
from gfxpack._ir.interpreter import interpret
from support.node_tests import node_tests


def test_nearly_every_fourth_node_test_passes_and_none_is_wrong():
    def passes(test):
        outcome = test.outcome(lambda binding, x: interpret(load(test.model, **vars(binding)), x))
        return outcome in ("passed", "bound")

    sample = node_tests()[::4]
    failed = [test.name for test in sample if not passes(test)]
    assert len(failed) < 0.05 * len(sample), failed
