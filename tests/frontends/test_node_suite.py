"""A sample of onnx's node tests through the interpreter. All run in tests/conformance."""

from gfxpack.errors import Error
from gfxpack.ir.interpreter import interpret
from support.node_tests import node_tests


def test_every_fourth_node_test_is_right_or_refused():
    sample, refused = node_tests()[::4], []
    for test in sample:
        try:
            outputs = interpret(test.bind()[1], test.inputs)
        except Error:
            refused.append(test.name)
        else:
            test.check(outputs)
    assert len(refused) < 0.03 * len(sample), refused
