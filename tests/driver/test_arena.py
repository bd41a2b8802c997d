"""A context's memory follows the sizes that it runs."""

import numpy as np
import pytest

import gfxpack_runtime
from gfxpack_runtime._core.emulator import checking
from gfxpack_runtime._tools.timing import graph_counts
from support.bundles import THREADS, rewrite
from support.models import normal, parse_model
from support.native import MockDriver
from support.operator_cases.case import run_onnxruntime

# `early` is in use across the read of a count, and the buffers after that read depend on the count.
PICKING = parse_model(
    """(float[n,8] x, float[n] scores) => (y, total) <float zero={0}, int64[1] first={0}> {
        mixed = MatMul(x, w)
        early = Softmax<axis=0>(mixed)
        good = Greater(scores, zero)
        rows = Compress<axis=0>(early, good)
        wide = MatMul(rows, up)
        shares = Softmax<axis=0>(wide)
        narrow = MatMul(shares, down)
        total = ReduceMax<keepdims=0>(narrow, first)
        y = Mul(early, total)
    }""",
    w=normal(8, 8),
    up=normal(8, 640, seed=1),
    down=normal(640, 8, seed=2),
)
LAYERS = parse_model(
    """(float[n,8] x) => (y) {
        wide = MatMul(x, up)
        shares = Softmax<axis=0>(wide)
        y = MatMul(shares, down)
    }""",
    up=normal(8, 96),
    down=normal(96, 8, seed=1),
)


@pytest.fixture
def target(first_target):
    return first_target


@pytest.mark.parametrize("reserves", [False, True])
def test_results_stay_right_as_memory_moves_under_graphs(runner, reserves):
    runner.build(PICKING, dims={"n": (1, 400)})
    with gfxpack_runtime.load(runner.bundle, runner.device, graphs=True) as model:
        context = model.context()
        for n, count in [(40, 2), (40, 33), (3, 1), (40, 2), (300, 5), (40, 33), (300, 60)]:
            inputs = {"x": normal(n, 8, seed=count), "scores": np.float32(np.arange(n) < count)}
            expected = run_onnxruntime(PICKING, inputs)
            for _ in range(3):
                with checking():
                    actual = context.run(inputs)
                np.testing.assert_allclose(actual["y"], expected["y"], 1e-3, 1e-6)
            if reserves and count == 1:
                context.reserve()
        assert graph_counts(context).captured or runner.device.startswith("cpu")


def with_the_mocks_kernels(manifest):
    (program,) = manifest["entries"][0]["programs"]
    for kernel in program["kernels"]:
        kernel.update(symbol="add", threads=THREADS)
    for step in program["steps"]:
        step["arguments"] = (step["arguments"] * 4)[:4]


@pytest.fixture
def generous(runner, target):
    """A mock GPU, and a model on it that needs 38 MB at its bound."""
    if not target.startswith("gfx"):
        pytest.skip("the mock driver is for AMD GPUs")
    runner.build(LAYERS, dims={"n": (1, 100_000)})
    rewrite(runner.bundle, with_the_mocks_kernels)
    mock = MockDriver.with_gpus(target)
    mock.skips_kernels = 1
    with mock.load(runner.bundle) as model:
        yield mock, model


def run(model, n):
    return model.run({"x": np.zeros((n, 8), np.float32)})["y"]


def test_a_generous_bound_costs_nothing_until_it_is_used(generous):
    mock, model = generous
    mock.max_bytes = 300_000
    run(model, 50)
    for too_much in (model.reserve, lambda: run(model, 1000), lambda: run(model, 100_000)):
        with pytest.raises(gfxpack_runtime.Error, match=r"(allocating|pinning) \d+ bytes"):
            too_much()
        run(model, 50)


def test_a_size_that_creeps_up_seldom_allocates(generous):
    mock, model = generous
    run(model, 1000)
    mock.max_bytes = 1
    for n in (*range(1000, 1200), 1, 500):
        run(model, n)
    with pytest.raises(gfxpack_runtime.Error, match="pinning"):
        run(model, 3000)


def test_no_run_allocates_after_reserve(generous):
    mock, model = generous
    model.reserve()
    mock.max_bytes = 1
    for n in (1, 100_000, 7):
        assert run(model, n).shape == (n, 8)


@pytest.mark.parametrize(
    "change",
    [
        lambda parts: parts.reverse(),
        lambda parts: parts[-1].update(max_bytes=2**40),
        lambda parts: [x.update(offset=x["offset"] + 1, max_bytes=0) for x in parts],
        lambda parts: parts[0].update(bytes=["dim", 9]),
    ],
)
def test_parts_that_do_not_fit_the_program_are_refused(runner, change):
    runner.build(PICKING, dims={"n": (1, 400)})
    rewrite(runner.bundle, lambda x: change(x["entries"][0]["programs"][0]["arena_parts"]))
    with pytest.raises(gfxpack_runtime.Error, match="is damaged"):
        gfxpack_runtime.load(runner.bundle, runner.device)
