"""Whichever call to the driver fails, the result is a clear error or the right answer."""

import pytest

from gfxpack.bundle import Bundle
from gfxpack_runtime import Error
from gfxpack_runtime._benchmark import time_runs, time_steps
from support.bundles import check_diamond, diamond_inputs, entry, program
from support.native import MockDriver

OUT_OF_MEMORY, LAUNCH_FAILURE = 2, 719


def use(mock, path, graphs):
    with mock.load(path, graphs=graphs) as model:
        check_diamond(model, 5)
        check_diamond(model, 100)
        time_runs(model, diamond_inputs(5), repeats=1, samples=1)
        time_steps(model, diamond_inputs(5), repeats=1)


@pytest.mark.parametrize("gpu", ["gfx1151", "sm_90"])
@pytest.mark.parametrize(("graphs", "failure"), [(True, OUT_OF_MEMORY), (False, LAUNCH_FAILURE)])
def test_each_call_fails_in_turn_and_nothing_leaks(diamond_path, gpu, graphs, failure):
    mock = MockDriver.with_gpus(gpu)
    use(mock, diamond_path, graphs)
    call_count, messages = mock.calls, []
    for call in range(1, call_count + 1):
        mock.calls, mock.failing_call, mock.failure = 0, call, failure
        try:
            use(mock, diamond_path, graphs)
        except Error as error:
            messages.append(str(error))
        assert mock.alive == 0, f"after call {call} failed"
    # The others were within a capture, or were made while freeing.
    assert len(messages) > call_count / 2
    assert all("the mock says no" in text and f"error {failure}" in text for text in messages)


@pytest.mark.parametrize("graphs", [True, False])
def test_a_context_works_again_after_any_call_of_a_run_has_failed(mock, diamond_path, graphs):
    with mock.load(diamond_path, graphs=graphs) as model:
        failures = 0
        for call in range(1, 50):
            with model.context() as context:
                mock.calls, mock.failing_call, mock.failure = 0, call, LAUNCH_FAILURE
                try:
                    check_diamond(context, 70)
                except Error:
                    failures += 1
                mock.failing_call = 0
                check_diamond(context, 70, seed=1)
    assert 8 < failures < 49


def test_running_out_of_memory_says_what_for(mock, write):
    path = write(Bundle((entry({"gfx1151": (program("gfx1151", arena_bytes=1 << 40),)}),)))
    with mock.load(path) as model, pytest.raises(Error, match="1099511627776 bytes for the arena"):
        model.run(diamond_inputs(1))
