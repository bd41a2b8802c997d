"""Scans, sorts and scatters."""

import numpy as np
import pytest

from gfxpack._ir import dtypes, ops
from gfxpack._ir import index as ix
from gfxpack._ir.ordered import argsort, scan, scatter
from gfxpack._ir.tensor import apply
from support.graphs import f16, f32, f64, graph, i8, i32, i64, relu, sample

N = ix.symbol("n", 0, 2500)


def test_scans_of_each_kind_with_their_neighbours(executor):
    def scans(x, counts):
        return relu(scan(x * 2)) + 1, scan(x.transpose((1, 0)), "max"), scan(counts)

    program = executor.check(graph(scans, f32[5, 131], i64[3, 7]))
    assert len(program.kernels) == 3


def test_a_long_scan_is_split(executor):
    length = ix.symbol("n", 0, 20_000)
    subject = graph(scan, i32[2, length])
    executor.check(subject, *(sample(subject, n=n) for n in (0, 1, 1024, 19_999)))


@pytest.mark.parametrize("descending", [False, True])
def test_a_sort_is_stable_and_puts_nan_above_infinity(executor, descending):
    special = [np.nan, -0.0, 0.0, np.inf, -np.inf, -np.nan, 1, -1, 1e-40]
    x = np.random.default_rng(0).choice(special, (7, 21))
    subject = graph(
        lambda *xs: tuple(argsort(x, descending) for x in xs), f32[7, 21], f64[7, 21], i8[300]
    )
    small = np.random.default_rng(0).integers(-128, 128, 300, np.int8)
    executor.check(subject, {"x0": x.astype(np.float32), "x1": x, "x2": small})


def test_a_long_sort_merges_its_parts(executor):
    subject = graph(argsort, i32[N])
    executor.check(subject, *(sample(subject, n=n) for n in (0, 1, 1025, 2500)))


def test_the_first_few_of_a_long_row_take_two_launches(executor):
    def top(x):
        positions = argsort(x, descending=True, count=5)
        return positions, ops.gather(x, [ops.iota((2, 5), lambda at: at[0]), positions])

    assert len(executor.check(graph(top, f16[2, 3000])).steps) == 2


@pytest.mark.parametrize(("kind", "count"), [("set", 9), ("sum", 9), ("set", 200), ("sum", 200)])
def test_a_scatter_applies_updates_in_order_and_skips_rows_outside(executor, kind, count):
    def scattered(data, rows, updates):
        return relu(scatter(data + 1, apply("rem", rows, 9) - 1, updates, kind))

    subject = graph(scattered, f32[2, 7, 6], i32[2, count], f32[2, count, 6])
    assert len(executor.check(subject, relative_l2=1e-30).steps) <= 1 + (count > 9)


def test_rising_rows_need_no_sort(executor):
    def compress(x, keep):
        flags = (keep < 50).cast(dtypes.i32)
        return scatter(x * 0, scan(flags) - flags, x, rising=True)

    subject = graph(compress, i64[1, N, 1], i32[1, N])
    program = executor.check(subject, *(sample(subject, n=n) for n in (0, 1, 777)))
    assert len(program.steps) == 2
