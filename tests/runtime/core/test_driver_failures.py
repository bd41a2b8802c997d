"""Whichever call to the driver fails, the result is a clear error or the right answer."""

import contextlib

import numpy as np
import pytest

from gfxpack._bundle import Bundle
from gfxpack_runtime import Error
from gfxpack_runtime._tools.timing import time_last_run, time_steps
from support.bundles import (
    accumulator,
    check_controller,
    check_diamond,
    controller,
    diamond,
    diamond_inputs,
    entry,
    program,
)
from support.native import MockDriver

OUT_OF_MEMORY, LAUNCH_FAILURE = 2, 719


def use_diamond(model):
    check_diamond(model, 5)
    check_diamond(model, 100)
    with model.context() as context:
        context.run(diamond_inputs(5))
        time_last_run(context, repeats=1, samples=1)
    time_steps(model, diamond_inputs(5), repeats=1, samples=1)


def use_accumulator(model):
    x = model.to_device(np.int32([1, 2]))
    with model.context() as context:
        bound = context.bind({"x": x}, {"y": model.pinned([2], np.int32)})
        bound.submit(stream=1)
        bound.run()
        assert bound.outputs["y"].tolist() == (2 * x.numpy()).tolist()


USES = {
    diamond: use_diamond,
    accumulator: use_accumulator,
    controller: lambda model: check_controller(model, 2, 3, True),
}


@pytest.mark.parametrize("make", USES)
@pytest.mark.parametrize("gpu", ["gfx1151", "sm_90"])
@pytest.mark.parametrize(("graphs", "failure"), [(True, OUT_OF_MEMORY), (False, LAUNCH_FAILURE)])
def test_each_call_fails_in_turn_and_nothing_leaks(write, make, gpu, graphs, failure):
    mock, path = MockDriver.with_gpus(gpu), write(make(gpu))

    def use():
        with mock.load(path, graphs=graphs) as model:
            USES[make](model)

    use()
    call_count, messages = mock.calls, []
    for call in range(1, call_count + 1):
        mock.calls, mock.failing_call, mock.failure = 0, call, failure
        try:
            use()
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


@pytest.mark.parametrize("graphs", [True, False])
def test_the_state_survives_the_failure_of_any_call(mock, write, graphs):
    with mock.load(write(accumulator("gfx1151")), graphs=graphs) as model:
        totals = set()
        for call in range(1, 30):
            with model.context() as context:
                total = context.run({"x": [1]})["y"][0]
                mock.calls, mock.failing_call, mock.failure = 0, call, LAUNCH_FAILURE
                with contextlib.suppress(Error):
                    total = context.run({"x": [2]})["y"][0]
                mock.failing_call = 0
                assert context.run({"x": [4]})["y"][0] == total + 4
                totals.add(total)
    assert totals == {1, 3}


def test_running_out_of_memory_says_what_for(mock, write):
    path = write(Bundle((entry({"gfx1151": (program("gfx1151", arena_bytes=1 << 40),)}),)))
    with mock.load(path) as model, pytest.raises(Error, match="1099511627776 bytes for the arena"):
        model.run(diamond_inputs(1))
