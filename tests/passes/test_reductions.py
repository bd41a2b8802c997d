import numpy as np
import pytest

from gfxpack._ir import index as ix
from gfxpack._ir.interpreter import interpret
from gfxpack._ir.tensor import apply
from gfxpack._passes.reductions import split_long_reductions
from support.graphs import Executor, assert_agree, calls, f32, f64, graph, i64, sample, softmax


def test_a_long_sum_is_taken_in_parts():
    before = graph(lambda x: x.sum(), i64[1 << 20])
    after = graph(lambda x: x.reshape((1, 128, 1, 8192)).sum(-1).reshape([128]).sum(), i64[1 << 20])
    assert split_long_reductions(before) == after


def group_norm(x):
    """Of an image that has its channels last, in groups of 6."""
    grouped = x.reshape((*x.shape[:2], x.shape[2] // 6, 6))
    centred = grouped - grouped.sum((1, 3), keepdims=True) / (x.shape[1] * 6)
    spread = (centred * centred).sum((1, 3), keepdims=True) / (x.shape[1] * 6)
    return (centred * apply("rsqrt", spread + 1e-5)).reshape(x.shape)


@pytest.mark.parametrize("length", [5504, 5471, ix.symbol("n", 1, 6000)], ids=str)
def test_a_mean_and_a_variance_take_one_pass_and_lose_nothing_to_an_offset(tmp_path, length):
    subject = graph(group_norm, f32[8, length, 48])
    assert [any(x.input for x in call.reads) for call in calls(subject)] == [True, False, True]
    samples = [{"x0": sample(subject, n=n)["x0"] + 1000} for n in (3, 200)]
    executor = Executor("cpu", "cpu", tmp_path)
    executor.build(subject)
    for inputs in samples:
        exact = interpret(
            graph(group_norm, f64[inputs["x0"].shape]), {"x0": inputs["x0"].astype("d")}
        )
        assert_agree(executor.run(inputs), {"y0": exact["y0"].astype("f")}, 1e-3)


@pytest.mark.parametrize("kind", ["sum", "max"])
@pytest.mark.parametrize(("shape", "axes"), [((1, 17001, 24), 1), ((2, 300, 2, 300), (1, 3))])
def test_a_pool_with_few_results_is_cut_along_its_memory(kind, shape, axes):
    before = graph(lambda x: x.reduce(kind, axes), i64[shape])
    after = split_long_reductions(before)
    assert len(calls(after)) == 2
    assert split_long_reductions(after) == after
    assert_agree(interpret(after, sample(before)), interpret(before, sample(before)), 0)


def test_a_long_softmax_stays_in_one_kernel():
    assert len(calls(graph(softmax, f32[4, 1 << 17]))) == 1


@pytest.mark.parametrize("centre", [lambda x, c: c, lambda x, c: x.max()], ids=["input", "max"])
@pytest.mark.parametrize("first", [1000.1, -np.inf])
def test_distances_from_what_is_no_mean_are_summed_as_they_are(centre, first):
    def distance(x, c):
        offsets = x - centre(x, c)
        return (offsets * offsets).sum()

    subject = graph(distance, f32[1 << 18], f32)
    inputs = {"x0": np.full(1 << 18, 1000.1, "f"), "x1": np.float32(1000.1)}
    inputs["x0"][0] = first
    assert_agree(interpret(split_long_reductions(subject), inputs), interpret(subject, inputs), 0)
