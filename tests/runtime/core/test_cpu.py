"""Choosing the CPU, and its threads."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import gfxpack_runtime
from gfxpack._bundle import write_bundle
from gfxpack._ir import ops
from gfxpack._options import Options
from gfxpack._targets import resolve
from gfxpack_runtime._core.devices import list_devices
from support.graphs import compile_graph, f32, graph, relu, sample
from support.native import MockDriver

(OWN,) = (device.target for device in list_devices("cpu"))
(FOREIGN,) = {"cpu", "cpu-aarch64"} - {OWN}
THREADS = Path("/proc/self/task")
PRODUCT = graph(lambda a, b: relu(ops.matmul(a, b)), f32[200, 64], f32[64, 200])


@pytest.fixture
def build(tmp_path):
    def build(*targets, change=lambda kernel: kernel):
        built = compile_graph(PRODUCT, list(map(resolve, targets)), Options(jobs=1))
        (entry,) = built.entries
        programs = {
            name: (replace(program, kernels=tuple(map(change, program.kernels))),)
            for name, (program,) in entry.programs.items()
        }
        path = tmp_path / "product.gfxpack"
        write_bundle(path, replace(built, entries=(replace(entry, programs=programs),)))
        return path

    return build


@pytest.mark.parametrize(
    ("gpus", "chosen"), [(["gfx1151"], "hip:0"), (["gfx942"], "cpu"), ([], "cpu")]
)
def test_auto_takes_the_cpu_only_when_no_gpu_fits(build, gpus, chosen):
    path = build(OWN, "gfx1151", change=lambda x: replace(x, symbol="add"))  # The mock has that.
    with MockDriver.with_gpus(*gpus).load(path, "auto") as model:
        assert model.device == chosen


@pytest.mark.parametrize(
    ("device", "chosen"), [("auto", "cpu"), ("cpu:5", "cpu:5"), (f"emu:{OWN}", "cpu")]
)
def test_the_ways_to_name_it(build, device, chosen):
    with gfxpack_runtime.load(build(OWN), device) as model:
        assert (model.device, model.target) == (chosen, OWN)


def test_code_for_another_kind_of_cpu_is_not_run(build):
    with pytest.raises(gfxpack_runtime.Error, match=f"only for {FOREIGN}; .*--target {OWN}\\.$"):
        gfxpack_runtime.load(build(FOREIGN))
    with pytest.raises(gfxpack_runtime.Error, match=r"no GPU .*\n  The CPU cannot stand in: "):
        MockDriver.with_gpus().load(build(FOREIGN, "gfx1151"), "auto")


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda x: replace(x, code=x.code[:-1]), "malformed"),
        (lambda x: replace(x, code=b"\x7fELF" + x.code[4:]), "malformed"),
        (lambda x: replace(x, dynamic_lds_bytes=(1 << 20) + 1), "1 MiB of scratch"),
    ],
)
def test_a_bad_kernel_is_refused_at_load(build, change, complaint):
    with pytest.raises(gfxpack_runtime.Error, match=complaint):
        gfxpack_runtime.load(build(OWN, change=change))


def test_results_do_not_depend_on_the_threads_or_on_other_contexts(build):
    path, samples = build(OWN), [sample(PRODUCT, seed) for seed in range(4)]
    with gfxpack_runtime.load(path, "cpu:1") as model:
        expected = [model.run(inputs)["y0"] for inputs in samples]
    np.testing.assert_allclose(
        expected[0], np.maximum(np.matmul(*samples[0].values()), 0), atol=1e-4
    )

    with gfxpack_runtime.load(path, "cpu:4") as model, ThreadPoolExecutor(4) as callers:

        def always_agrees(inputs, wanted):
            with model.context() as context:
                return all(np.array_equal(context.run(inputs)["y0"], wanted) for _ in range(50))

        assert all(callers.map(always_agrees, samples, expected))


@pytest.mark.skipif(not THREADS.is_dir(), reason="counts threads as Linux does")
def test_threads_last_as_long_as_the_model(build):
    path, before = build(OWN), set(THREADS.iterdir())
    with gfxpack_runtime.load(path, "cpu:4"):
        helpers = set(THREADS.iterdir()) - before
    assert len(helpers) == 3
    assert not helpers & set(THREADS.iterdir())
