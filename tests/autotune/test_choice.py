"""Which of the cost model's candidates is built when some of them spill."""

from dataclasses import replace

import pytest

from gfxpack._autotune import build_implementations, build_problems, building, choice
from gfxpack._kernels import rank
from gfxpack._options import Options
from gfxpack._targets import resolve
from gfxpack._toolchain import CompiledKernel, CrashError
from gfxpack._workers import no_progress
from support.graphs import calls, f32, graph, softmax


@pytest.mark.parametrize(
    ("registers", "spills", "chosen", "attempts"),
    [
        ([90, 80], [0], 0, 1),
        ([90, 80, 70, 60], [9, 4, 0], 2, 3),
        ([90, 90, 95, 70, 60], [9, 0], 3, 2),
        ([90, 95, 99, 70], [9, 5, 4, 7], 1, 4),
    ],
    ids=["the best", "the first that fits", "a leaner one first", "the one that spills least"],
)
def test_the_order_in_which_candidates_are_compiled(
    monkeypatch, registers, spills, chosen, attempts
):
    target, (call,) = resolve("gfx1151"), calls(graph(softmax, f32[64, 256]))
    pairs = zip(rank(call.group, target), registers, strict=False)
    candidates = [replace(candidate, registers=count) for candidate, count in pairs]
    waiting = [CompiledKernel(b"", "", spills=count) for count in spills]
    monkeypatch.setattr(choice, "rank", lambda *_: candidates)
    monkeypatch.setattr(building, "compile_kernel", lambda *_: waiting.pop(0))
    problems = {(target, "softmax"): call.group}
    (built,) = build_implementations(problems, Options(jobs=1, cache=False), no_progress).values()
    assert built.kernels[0].candidate == candidates[chosen]
    assert len(spills) - len(waiting) == attempts


def test_a_crash_of_the_compiler_fails_a_build_only_if_every_candidate_causes_one(monkeypatch):
    target, (call,) = resolve("gfx1151"), calls(graph(softmax, f32[64, 256]))
    waiting = [None, CompiledKernel(b"", "")]

    def compile_or_crash(*_):
        if waiting and (compiled := waiting.pop(0)):
            return compiled
        raise CrashError("clang died")

    monkeypatch.setattr(building, "compile_kernel", compile_or_crash)
    arguments = {(target, "softmax"): call.group}, Options(jobs=1, cache=False), no_progress
    (built,) = build_implementations(*arguments).values()
    assert built.kernels[0].candidate == rank(call.group, target)[1]
    with pytest.raises(CrashError, match="clang died"):
        build_implementations(*arguments)


def test_a_candidate_that_crashes_the_compiler_is_left_out_of_a_tuning_bundle(monkeypatch, caplog):
    target, (call,) = resolve("gfx1151"), calls(graph(softmax, f32[64, 256]))
    waiting = [CompiledKernel(b"", ""), None, CompiledKernel(b"", "")]

    def compile_or_crash(*_):
        if compiled := waiting.pop(0):
            return compiled
        raise CrashError("clang died")

    monkeypatch.setattr(building, "compile_kernel", compile_or_crash)
    options = Options(jobs=1, cache=False)
    (problem,) = build_problems({target: {"softmax": call}}, options, 3, no_progress)
    assert len(problem.trials["gfx1151"]) == 2
    assert "crashed on 1 of 3 candidates" in caplog.text
