import re

import numpy as np
import pytest

import gfxpack_runtime
from gfxpack._ir import dtypes, ops
from gfxpack._ir import index as ix
from gfxpack._ir.tensor import apply
from gfxpack._kernels import generate, rank, source_of
from gfxpack._targets import resolve
from gfxpack._toolchain import compile_kernel
from support.graphs import (
    boolean,
    calls,
    f16,
    f32,
    f64,
    graph,
    i8,
    i32,
    i64,
    layer_norm,
    relu,
    sample,
    softmax,
    weights,
)
from support.networks import conv, dense


@pytest.mark.parametrize(
    ("function", "argument"),
    [
        (lambda x: apply("tanh", x * 3 - 1).transpose((1, 0)), f32[13, 7]),
        (lambda x: ops.pad(ops.narrow(x, 1, 9, 4, -2), [(1, 0), (2, 3)], 5) * 2, i64[3, 11]),
        (lambda x: ops.concat([x, -x, x * x], 1), f16[5, 12]),
        (lambda x: (layer_norm(x) * weights(384), x.sum(-1)), f32[9, 384]),
        (layer_norm, f32[3, 9001]),
        (lambda x: softmax(x, 1), f16[2, 37, 24]),
        (lambda x: x.reduce("min", (0, 2)), i8[5, 6, 7]),
        (lambda x: x.reduce("prod", 0), f64[9, 130]),
        (lambda x: x.sum(), i32[70_001]),
        (lambda x: x.cast(dtypes.i32).sum(0) > 2, boolean[7, 3]),
        (lambda x: dense(x, 50), f32[1, 333]),
        (lambda x: relu(conv(x, 24, 3, 2, groups=24)), f32[1, 24, 9, 10]),
    ],
)
def test_maps_and_reductions(executor, function, argument):
    executor.check(graph(function, argument))


def test_arg_reductions_over_a_split_axis_settle_ties_either_way(executor):
    kinds = ("argmax", "argmin", "argmax_last", "argmin_last")
    subject = graph(
        lambda x: tuple(x.reshape((1, 48, 48, 17)).reduce(kind, 2) for kind in kinds),
        f32[1, 2304, 17],
    )
    program = executor.check(subject, {"x0": sample(subject)["x0"].round()})
    assert len(program.steps) == 1


def test_rows_and_columns_that_vary(executor):
    subject = graph(softmax, f32[ix.symbol("rows", 1, 40), ix.symbol("columns", 1, 600)])
    sizes = [(1, 1), (7, 600), (40, 33)]
    executor.check(subject, *(sample(subject, rows=m, columns=n) for m, n in sizes))


def test_a_gather_counts_from_the_end_and_reports_an_index_out_of_range(executor):
    def lookup(ids):
        return ops.gather(weights(10, 16), [ids.reshape((3, 1)), ops.iota((16,), lambda at: at[0])])

    executor.check(graph(lookup, i64[3]), {"x0": np.array([0, -1, 9])})
    with pytest.raises(gfxpack_runtime.Error, match="out of range"):
        executor.run({"x0": np.array([0, 10, 9])})


@pytest.mark.parametrize("most_rows", [4, 1 << 26])
def test_a_gather_reads_nothing_from_an_empty_table(executor, most_rows):
    def lookup(table, ids):
        return ops.gather(table, [ids.reshape((3, 1)), ops.iota((16,), lambda at: at[0])])

    subject = graph(lookup, f32[ix.symbol("rows", 0, most_rows), 16], i64[3])
    ids = np.array([0, -1, 1])
    executor.check(subject, sample(subject, rows=2) | {"x1": ids})
    with pytest.raises(gfxpack_runtime.Error, match="out of range"):
        executor.run(sample(subject, rows=0) | {"x1": ids})


def test_an_input_that_may_pass_2_gib_may_also_be_empty(executor):
    past = f32[ix.symbol("past", 0, 1 << 21), 512]
    subject = graph(lambda *parts: ops.concat(parts, 0).sum(1), past, f32[2, 512])
    executor.check(subject, sample(subject, past=0), sample(subject, past=3))


def test_only_a_smooth_way_to_fp16_lets_a_quotient_be_rough(executor):
    def quotients(x, y):
        return apply("floor", x / y).cast(dtypes.f16), (2 * x / (2 * y)).cast(dtypes.f16)

    divisors = np.arange(1, 513, dtype=np.float32)
    executor.build(graph(quotients, f32[512], f32[512]))
    results = executor.run({"x0": 7 * divisors, "x1": divisors})
    np.testing.assert_array_equal(list(results.values()), 7)


def test_a_narrow_store_takes_the_low_bits_of_a_float(executor):
    def low_bits(x):
        bits = ops.bitcast(x + 1, dtypes.i32)
        return bits.cast(dtypes.u8), bits.cast(dtypes.i16)

    executor.check(graph(low_bits, f32[37]))


@pytest.mark.parametrize("pixels", [2, 4])
def test_pixels_share_the_loads_of_their_groups_statistics(executor, choose, pixels):
    def scale_groups(x, scales):
        return x * ops.reindex(scales, x.shape, lambda at: (at[0], at[2] // 10))

    if executor.target.is_cpu:
        pytest.skip("a CPU has its own configurations")
    choose(rows_per_thread=pixels, width=8)
    executor.check(graph(scale_groups, f16[3, 36, 40], f16[3, 4]))


@pytest.mark.parametrize("pixels", [64, 61])
def test_a_thread_holds_its_part_of_a_row_between_a_mean_and_a_variance(executor, choose, pixels):
    def moments(x):
        mean = x.sum(0, keepdims=True) / pixels
        offsets = x - mean
        return mean, (offsets * offsets).sum(0)

    if executor.target.is_cpu:
        pytest.skip("a CPU has its own configurations")
    choose(threads_per_row=2, width=4, unroll=-(-pixels // 2))
    assert len(executor.check(graph(moments, f32[pixels, 72])).steps) == 1


def test_a_norm_of_a_tables_rows_reads_them_in_vectors(executor):
    def embed(ids):
        columns = ops.iota((64,), lambda at: at[0])
        return layer_norm(ops.gather(weights(50, 64), [ids.reshape((24, 1)), columns]))

    (kernel,) = executor.check(graph(embed, i64[24]), {"x0": np.arange(24) * 2}).kernels
    assert not kernel.info["config"]["along_rows"]


@pytest.mark.parametrize(("shape", "axis"), [((4096, 8192), 1), ((128, 1 << 18), 0)])
def test_statistics_of_a_large_array_leave_its_beginning_in_the_cache(shape, axis):
    def variance(x):
        wide = x.cast(dtypes.f32)
        offsets = wide - wide.sum(axis, keepdims=True) / shape[axis]
        return (offsets * offsets).sum(axis)

    target = resolve("sm_90")
    (call,) = calls(graph(variance, f16[shape]))
    kernel = generate(call.group, target, rank(call.group, target, 1)[0].config)
    source = source_of(kernel, target)
    assert "ld.global.L2::cache_hint" in compile_kernel(source, kernel.name, target).assembly
    (first_streamed,) = re.findall(r"<= i32\(-(\d+)\)", source)
    assert int(first_streamed) / kernel.blocks == pytest.approx(25 / 64, abs=0.01)
