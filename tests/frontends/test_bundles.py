"""From ONNX to results on a device, for a sample of what tests/conformance runs in full."""

import numpy as np
import pytest

import gfxpack_runtime
from gfxpack._frontends.onnx import load
from gfxpack._ir.interpreter import interpret
from gfxpack._options import Options
from gfxpack._passes import optimise
from support.models import normal, parse_model
from support.operator_cases import CASES
from support.random_graphs import RandomGraph

one_target = pytest.mark.parametrize("target", ["gfx1151"])


@pytest.mark.parametrize("seed", range(100))
def test_the_passes_keep_a_random_graph_s_meaning(seed):
    sample = RandomGraph(seed)
    graph = optimise(load(sample.model, sample.dims), Options())
    sample.check(lambda inputs: interpret(graph, inputs))


@pytest.mark.parametrize(
    ("target", "seed"), [("gfx1151", 0), ("gfx1151", 1), ("gfx942", 2), ("gfx942", 3)]
)
def test_a_random_graph_agrees_with_onnxruntime(runner, seed):
    sample = RandomGraph(seed)
    runner.build(sample.model, dims=sample.dims, jobs=1)
    sample.check(runner.run)


@one_target
@pytest.mark.parametrize("name", ["a predicted duration", "loop until a value is large"])
def test_the_schedule_follows_the_data(runner, name):
    runner.build(CASES[name].model(), **CASES[name].settings(), jobs=1)
    CASES[name].check(runner.run)


@one_target
def test_an_index_out_of_range_fails_the_run_and_names_the_node(runner):
    text = "(float[4] x, int64[1] i, float[1] u) => (y) { [put] y = ScatterElements(x, i, u) }"
    runner.build(parse_model(text))
    with pytest.raises(gfxpack_runtime.Error, match="'put'"):
        runner.run({"x": normal(4), "i": np.int64([4]), "u": normal(1)})


def test_each_pad_keeps_the_sign_of_its_zero(runner):
    text = "(float[1] x) => (y) { p = Pad(x, pads, plus) q = Pad(p, pads, minus) y = Div(one, q) }"
    numbers = {"plus": 0.0, "minus": -0.0, "one": 1.0}
    weights = {name: np.float32(number) for name, number in numbers.items()}
    runner.build(parse_model(text, pads=np.int64([1, 0]), **weights))
    assert runner.run({"x": np.float32([2])})["y"].tolist() == [-np.inf, np.inf, 0.5]


@one_target
def test_attention_takes_operands_whose_sizes_have_other_names(runner):
    inputs = "float[a,2,n,8] q, float[b,2,5,8] k, float[b,2,5,8] v, float[c,1,m,5] mask"
    model = parse_model(f"({inputs}) => (y) {{ y = Attention(q, k, v, mask) }}", opset=23)
    shapes = {"q": (2, 2, 3, 8), "k": (2, 2, 5, 8), "v": (2, 2, 5, 8), "mask": (1, 1, 3, 5)}
    sample = {name: normal(*shape, seed=ord(name[0])) for name, shape in shapes.items()}
    runner.check(model, sample, dims=dict.fromkeys("abcnm", (1, 4)))
    with pytest.raises(gfxpack_runtime.Error, match="does not fit"):
        runner.run(sample | {"mask": normal(3, 1, 3, 5)})
