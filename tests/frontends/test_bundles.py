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
