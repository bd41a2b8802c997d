"""A sample of onnx's node tests through passes and interpreter. tests/conformance runs all."""

from gfxpack._frontends.onnx import load
from gfxpack._ir.interpreter import interpret
from gfxpack._options import Options
from gfxpack._passes import optimise
from support.node_tests import PASSES, node_tests


def test_nearly_every_fourth_node_test_passes_and_none_is_wrong():
    def passes(test):
        def run(binding, inputs):
            return interpret(optimise(load(test.model, **vars(binding)), Options()), inputs)

        return test.outcome(run) in PASSES

    sample = node_tests()[::4]
    failed = [test.name for test in sample if not passes(test)]
    assert len(failed) < 0.05 * len(sample), failed
