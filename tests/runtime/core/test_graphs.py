"""Capturing, reusing and giving up on graphs, and choosing among programs."""

from dataclasses import replace

import numpy as np
import pytest

from gfxpack._bundle import Bundle, Dimension, LaunchStep
from gfxpack._ir.index import ceil_div
from gfxpack_runtime._tools.timing import graph_counts
from support.bundles import (
    ADD,
    BLOCK,
    LENGTH,
    add,
    check_diamond,
    entry,
    given,
    program,
    result,
)

DOUBLE = add(given(0), given(0), result(0))


def doubler(step=DOUBLE, **fields):
    return Bundle((entry({"gfx1151": (program("gfx1151", step, **fields),)}),))


def check_doubling(context, length):
    x = np.arange(length, dtype=np.int32)
    np.testing.assert_array_equal(context.run({"x": x})["y"], 2 * x)


def test_a_run_replays_its_graph_and_allocates_nothing(mock, diamond_path):
    with mock.load(diamond_path) as model:
        check_diamond(model, 100)
        assert (mock.replays, mock.launches) == (0, 3)
        check_diamond(model, 100)
        allocations = mock.allocations
        for seed in range(5):
            check_diamond(model, 100, seed)
    assert (mock.allocations, mock.replays, mock.launches) == (allocations, 6, 3)


def test_a_growing_length_captures_one_graph_for_each_bucket(mock, write):
    with mock.load(write(doubler())) as model, model.context() as context:
        grids = set()
        for length in range(1, 1001):
            check_doubling(context, length)
            grids.add(mock.last_grid)
        assert grids == {1, 2, 4, 8, 16}
        assert graph_counts(context).captured == 5


def test_a_bucket_stops_at_the_programs_guard(mock, write):
    with mock.load(write(doubler(guards=(Dimension("length", 0, 320),)))) as model:
        check_doubling(model, 257)
    assert mock.last_grid == 5


def test_a_grid_that_shrinks_with_its_dimension_is_not_cut_by_the_bucket(mock, write):
    grid = (ceil_div(2100 - LENGTH, 64), 1, 1)
    with mock.load(write(doubler(LaunchStep(ADD, grid, DOUBLE.arguments)))) as model:
        check_doubling(model, 513)
    assert mock.last_grid == 25


def test_the_cache_is_bounded_and_drops_the_graph_used_longest_ago(mock, diamond_path):
    with mock.load(diamond_path) as model, model.context() as context:
        # The diamond's copy has another size, and so another graph, for each length.
        for length in range(2, 42):
            check_diamond(context, 1)
            check_diamond(context, length)
            check_diamond(context, length)
        assert graph_counts(context) == (41, 16)


def test_a_check_replays_a_graph_in_its_first_run(mock, diamond_path):
    with mock.load(diamond_path) as model, model.context() as context:
        context._prepare_to_check()
        check_diamond(context, 5)
    assert (mock.replays, mock.launches) == (1, 0)


def test_keys_that_never_recur_cost_no_capture_and_evict_no_graph(mock, diamond_path):
    with mock.load(diamond_path) as model, model.context() as context:
        for length in (1, 1, *range(2, 42), 1):
            check_diamond(context, length)
        assert (graph_counts(context), mock.replays) == ((1, 1), 2)


@pytest.mark.parametrize(("version", "replays"), [(70152802, 2), (70226015, 0), (71200000, 2)])
def test_a_release_of_hip_whose_replays_go_wrong_gets_none(mock, diamond_path, version, replays):
    mock.version = version
    with mock.load(diamond_path) as model:
        for _ in range(3):
            check_diamond(model, 5)
    assert mock.replays == replays


@pytest.mark.parametrize("is_refused", [True, False])
def test_without_graphs_kernels_are_launched_one_by_one(mock, diamond_path, is_refused):
    mock.refuses_capture = is_refused
    with mock.load(diamond_path, graphs=is_refused) as model:
        for length in (130, 130, 131):
            check_diamond(model, length)
    assert (mock.replays, mock.launches, mock.last_grid) == (0, 9, 3)


def test_a_launch_with_an_empty_grid_is_skipped(mock, write):
    never = replace(DOUBLE, grid=(1, 0, 1), arguments=(BLOCK,))
    bundle = Bundle((entry({"gfx1151": (program("gfx1151", never, DOUBLE),)}),))
    with mock.load(write(bundle), graphs=False) as model:
        check_doubling(model, 0)
        assert mock.launches == 0
        check_doubling(model, 1)
        assert mock.launches == 1


def test_the_narrowest_program_that_fits_is_taken(mock, write):
    ranges = {1: None, 2: (0, 128), 3: (64, 64), 4: (1, 1)}
    programs = tuple(
        program(
            "gfx1151",
            replace(DOUBLE, grid=(16 + mark, 1, 1)),
            guards=(Dimension("length", *bounds),) if bounds else (),
        )
        for mark, bounds in ranges.items()
    )
    with mock.load(write(Bundle((entry({"gfx1151": programs}),)))) as model:
        for length, mark in {1: 4, 2: 2, 64: 3, 128: 2, 129: 1}.items():
            check_doubling(model, length)
            assert mock.last_grid == 16 + mark


def test_the_contexts_own_stream_outlives_a_refused_capture(mock, diamond_path):
    mock.refuses_capture = True
    with mock.load(diamond_path) as model, model.context() as context:
        bound, stream = context.bind({"x": np.int32([3])}), context.stream
        bound.run()
        alive = mock.alive
        bound.submit(stream)
        context.wait()
        assert (context.stream != stream, mock.alive) == (True, alive + 1)
