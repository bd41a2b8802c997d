"""State that stays on the device, and programs specialised for some sizes."""

import numpy as np
import pytest

import gfxpack_runtime
from gfxpack.bundle import Space, write_bundle
from gfxpack.compile import compile_entries, lower_entry
from gfxpack.ir import index as ix
from gfxpack.ir import ops
from gfxpack.ir.interpreter import interpret
from gfxpack.ir.tensor import apply
from gfxpack.options import Options
from gfxpack.workers import no_progress
from gfxpack_runtime._emulator import checking
from support.graphs import assert_agree, f32, graph, sample
from support.networks import decoder, dense

CACHE = {"x1": "y1", "x2": "y2"}


def build(executor, state, *variants, precision=None):
    options = Options(precision, jobs=1)
    entries = {"main": lower_entry(variants, options, state=state)}
    built = compile_entries(entries, [executor.target], options, no_progress)
    write_bundle(executor.path, built)
    return built.entries[0].programs[executor.target.name]


def follow(executor, subject, state, steps, relative_l2=1e-5):
    """Run the steps twice, with a reset between, beside the interpreter."""
    with checking(), gfxpack_runtime.load(executor.path, executor.device) as model:
        for _ in range(2):
            kept = {name: np.zeros_like(steps[0][name]) for name in state}
            for step in steps:
                expected = interpret(subject, step | kept)
                kept = {name: expected.pop(output) for name, output in state.items()}
                given = {name: x for name, x in step.items() if name not in state}
                assert_agree(model.run(given), expected, relative_l2)
            model.reset()


@pytest.mark.parametrize(("precision", "error"), [(None, 1e-5), ("fp16", 3e-3)])
def test_a_cache_grows_in_place_under_both_programs(executor, precision, error):
    general = decoder(ix.symbol("new", 1, 20))
    programs = build(executor, CACHE, decoder(1), general, precision=precision)
    assert [program.guards != () for program in programs] == [True, False]
    arguments = (x for each in programs for step in each.steps for x in step.arguments)
    assert Space.STATE not in {pointer.space for pointer in arguments}, "the past is copied"
    steps = [sample(general, seed, new=n, past=0) for seed, n in enumerate((5, 1, 1, 20, 1))]
    follow(executor, general, CACHE, steps, error)


def test_recurrent_state_and_a_sliding_window(executor):
    def step(x, hidden, window):
        hidden = apply("tanh", dense(hidden, 8) + x)
        window = ops.concat([ops.narrow(window, 0, 1, 2), hidden], 0)
        return window.sum(0), hidden, window

    subject = graph(step, f32[1, 8], f32[1, 8], f32[3, 8])
    build(executor, CACHE, subject)
    follow(executor, subject, CACHE, [sample(subject, seed) for seed in range(4)])


def test_the_past_of_a_growing_state_can_be_read_on_its_own(executor):
    def step(x, past):
        return past.sum(1), ops.concat([past, x * 2, x], 1)

    subject = graph(step, f32[3, ix.symbol("new", 0, 4)], f32[3, ix.symbol("past", 0, 20)])
    build(executor, {"x1": "y1"}, subject)
    steps = [sample(subject, seed, new=n, past=0) for seed, n in enumerate((2, 0, 4, 1))]
    follow(executor, subject, {"x1": "y1"}, steps)
