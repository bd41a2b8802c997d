"""Sizes that the data decides, and that no output has, stay on the device."""

import itertools

import numpy as np
import onnxruntime
import pytest

from gfxpack import Error
from gfxpack._frontends.onnx import load
from gfxpack._ir.interpreter import interpret
from support.models import parse_model

WEIGHTS = {"zero": [0], "one": [1], "four": [4], "flat": [-1], "filler": np.float32([7, 8, 9, 10])}
PADDED = "count = Shape(v) missing = Sub(four, count) pads = Concat<axis = 0>({}) y = Pad(v, pads)"


def model_of(tail):
    head = "found = NonZero(x) places = Reshape(found, flat) v = Gather(x, places)"
    return parse_model(f"(float[5] x) => (float[n] y) {{ {head} {tail} }}", **WEIGHTS)


def waits(graph):
    return sum(x.op.symbol.low < x.op.symbol.high for x in graph.sizes)


@pytest.mark.parametrize(
    ("tail", "expected_waits"),
    [
        (PADDED.format("zero, missing"), 0),
        (PADDED.format("missing, zero"), 0),
        ("both = Concat<axis = 0>(v, v, filler) y = Slice(both, zero, four)", 0),
        ("count = Shape(v) y = Cast<to = 1>(count)", 0),
        ("y = Neg(v)", 1),
        ("y = ReduceSum(v)", 1),
    ],
)
def test_results_are_the_same_at_every_size(tail, expected_waits):
    model = model_of(tail)
    graph, session = load(model), onnxruntime.InferenceSession(model.SerializeToString())
    assert waits(graph) == expected_waits
    for flags in itertools.product([0, 1], repeat=5):
        inputs = {"x": np.float32(flags) * np.float32([1, 2, 3, 4, 5])}
        np.testing.assert_array_equal(interpret(graph, inputs)["y"], session.run(None, inputs)[0])


def test_a_size_past_its_bound_still_fails_the_run():
    graph = load(model_of(PADDED.format("zero, missing")), max_data_size=4)
    assert not waits(graph)
    with pytest.raises(Error, match="--max-data-size above 4"):
        interpret(graph, {"x": np.ones(5, np.float32)})


@pytest.mark.parametrize(
    "body",
    [
        "missing = Sub(four, count) more = ConstantOfShape(missing) y = Concat<axis=0>(more, x)",
        """is_short = Less(count, four) y = If(is_short) <
            then_branch = a () => (float[?] same) { same = Identity(x) },
            else_branch = b () => (float[?] bad) { bad = Gather(filler, four) }>""",
    ],
    ids=["a negative size", "a branch that fails"],
)
def test_the_host_still_waits_for_a_check_that_later_kernels_rely_on(body):
    model = parse_model(f"(float[n] x) => (float[?] y) {{ count = Shape(x) {body} }}", **WEIGHTS)
    assert waits(load(model, {"n": (1, 9)})) == 1
