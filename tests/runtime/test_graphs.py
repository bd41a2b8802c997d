"""Capturing, reusing and giving up on graphs; device memory; timing."""

from dataclasses import replace

import numpy as np
import pytest

from gfxpack.bundle import Bundle, Dimension, Launch
from gfxpack.ir.index import ceil_div
from gfxpack_runtime import Error
from gfxpack_runtime._arguments import DeviceArray
from gfxpack_runtime._benchmark import graph_counts, run_on_device, time_runs, time_steps
from support.bundles import (
    ADD,
    BLOCK,
    LENGTH,
    RAMP,
    TABLE,
    add,
    check_diamond,
    diamond_inputs,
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
        allocations = mock.allocations
        for seed in range(5):
            check_diamond(model, 100, seed)
    assert (mock.allocations, mock.replays, mock.launches) == (allocations, 6, 0)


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
    with mock.load(write(doubler(Launch(ADD, grid, DOUBLE.arguments)))) as model:
        check_doubling(model, 513)
    assert mock.last_grid == 25


def test_the_cache_is_bounded_and_drops_the_graph_used_longest_ago(mock, diamond_path):
    with mock.load(diamond_path) as model, model.context() as context:
        # The diamond's copy has another size, and so another graph, for each length.
        for length in range(2, 42):
            check_diamond(context, 1)
            check_diamond(context, length)
        assert graph_counts(context) == (41, 16)


@pytest.mark.parametrize("is_refused", [True, False])
def test_without_graphs_kernels_are_launched_one_by_one(mock, diamond_path, is_refused):
    mock.refuses_capture = is_refused
    with mock.load(diamond_path, graphs=is_refused) as model:
        check_diamond(model, 130)
        check_diamond(model, 131)
    assert (mock.replays, mock.launches, mock.last_grid) == (0, 6, 3)


def test_a_launch_with_an_empty_grid_is_skipped(mock, write):
    never = replace(DOUBLE, grid=(1, 0, 1), arguments=(BLOCK,))
    bundle = Bundle((entry({"gfx1151": (program("gfx1151", never, DOUBLE),)}),))
    with mock.load(write(bundle), graphs=False) as model:
        check_doubling(model, 0)
        assert mock.launches == 0
        check_doubling(model, 1)
        assert mock.launches == 1


def aligned(values, misalignment=0):
    """The mock's device memory is the host's."""
    room = np.zeros(len(values) + 128, np.int32)
    start = (-room.ctypes.data % 256 + misalignment) // 4
    array = room[start : start + len(values)]
    array[:] = values
    return array, DeviceArray(array.ctypes.data, array.nbytes, "int32", array.shape)


def test_tensors_in_device_memory_are_used_where_they_lie(mock, diamond_path):
    with mock.load(diamond_path) as model, model.context() as context:
        pairs = [(aligned(diamond_inputs(70, seed)["x"]), aligned([0] * 70)) for seed in (1, 2)]
        for (x, x_on_device), (y, y_on_device) in pairs * 2:
            y[:] = -1
            outputs = run_on_device(context, {"x": x_on_device}, {"y": y_on_device})
            np.testing.assert_array_equal(y, TABLE[x] + x + RAMP[:70])
            np.testing.assert_array_equal(outputs.pop("copy"), x)
            assert not outputs
        assert graph_counts(context).captured == 2


def test_device_memory_must_be_aligned_and_large_enough(mock, diamond_path):
    with mock.load(diamond_path) as model, model.context() as context:
        with pytest.raises(Error, match=r"input 'x' .* not aligned to 256"):
            run_on_device(context, {"x": aligned([1], misalignment=4)[1]}, {})
        with pytest.raises(Error, match="output 'y' needs 8 bytes, but was given 4"):
            run_on_device(context, diamond_inputs(2), {"y": aligned([0])[1]})


def test_timing_divides_the_time_between_two_events_by_the_repeats(mock, diamond_path):
    # The mock's events are always 12 ms apart.
    with mock.load(diamond_path) as model:
        assert time_runs(model, diamond_inputs(9), repeats=4, samples=2) == [3, 3]
        assert mock.replays == 1 + 2 * (1 + 4)
        steps = time_steps(model, diamond_inputs(9), repeats=6)
    assert [step[:5] for step in steps] == [
        ("look_up", ("take",), 2, 0, 0),
        ("add", ("shift",), 2, 9, 0),
        ("add", ("sum",), 2, 0, 108),
        ("copy", (), 2, 0, 72),
    ]
