"""Small graphs through bundles, against ONNX Runtime."""

import pytest

from support.operator_cases import CASES
from support.random_graphs import RandomGraph


@pytest.mark.parametrize("name", CASES)
def test_operators_agree_with_onnxruntime(runner, name):
    runner.build(CASES[name].model(), **CASES[name].settings(), jobs=1)
    CASES[name].check(runner.run)


@pytest.mark.parametrize(
    ("target", "seed"), [(("gfx1151", "gfx942")[seed % 2], seed) for seed in range(2000)]
)
def test_a_random_graph_agrees_with_onnxruntime(runner, seed):
    sample = RandomGraph(seed)
    runner.build(sample.model, dims=sample.dims, jobs=1)
    sample.check(runner.run)


@pytest.mark.parametrize("seed", range(2000, 2050))
def test_a_random_graph_stays_close_in_fp16(runner, seed):
    sample = RandomGraph(seed, has_jumps=False)
    runner.build(sample.model, dims=sample.dims, precision="fp16", jobs=1)
    sample.check(runner.run, tolerance=2e-2)
