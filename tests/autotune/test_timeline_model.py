"""The model of the timeline counts what clang emits, and its fit finds the factors behind times."""

import re
from dataclasses import replace

import pytest

from benchmarks.amd_choices import UNSEEN
from benchmarks.amd_problems import PROCESSORS, Attention, Matmul
from benchmarks.amd_refit import compare, drawn_problems, sample_of
from benchmarks.least_squares import fit_factors
from benchmarks.simulated_kernels import group_of
from gfxpack._kernels import generate, rank, source_of
from gfxpack._kernels.gemm.config import GemmConfig
from gfxpack._kernels.timeline_model import Factors
from gfxpack._targets import resolve
from gfxpack._toolchain import compile_kernel, default_cache

TARGET = resolve("gfx1151")
WMMA = "v_wmma_f32_16x16x16_f16"


@pytest.mark.parametrize(
    ("k", "config"),
    [
        (1024, GemmConfig(64, 64, 64, 2, 2, 1, 1, WMMA)),
        (1024, GemmConfig(64, 64, 64, 2, 2, 1, 2, WMMA)),
        (1088, GemmConfig(32, 96, 128, 1, 2, 2, 1, WMMA)),
        (1024, GemmConfig(48, 32, 64, 1, 1, 4, 2, WMMA, "interleaved")),
    ],
    ids=["one stage", "two stages", "ragged K", "only slice carried"],
)
def test_a_steps_vector_instructions_are_those_of_the_assembly(k, config):
    group = group_of(Matmul(200, 192, k), TARGET)
    generated = generate(group, TARGET, config)
    compiled = compile_kernel(source_of(generated, TARGET), generated.name, TARGET, default_cache())
    loop = re.search(r"(?ms)^(\.LBB\w+):(.*?)s_cbranch_\w+ \1$", compiled.assembly)[2]
    (kernel,) = sample_of(group, TARGET, {config: 1}).families
    emitted = len(re.findall(r"\n\s+v_(?!wmma)", loop))
    assert kernel.step.vector[0] == pytest.approx(emitted, rel=0.15, abs=2)


def test_a_fit_recovers_a_changed_factor():
    actual = replace(Factors(), lds_use=2 * Factors().lds_use)
    samples = []
    for problem in Matmul(200, 700, 1024), Matmul(1500, 800, 512), Attention(8, 600, 64):
        group = group_of(problem, TARGET)
        configs = (x.config for x in rank(group, TARGET, 200)[::5])
        sample = sample_of(group, TARGET, {x: 1 for x in configs if x.schedule == "plain"})
        ((seconds, _),) = compare([sample], actual)
        samples.append(sample._replace(seconds=seconds))
    fitted = fit_factors(Factors(), lambda factors: compare(samples, factors))
    assert fitted.lds_use == pytest.approx(actual.lds_use, rel=0.15)


def test_the_benchmarks_shapes_are_outside_the_fit():
    assert not {x for name in PROCESSORS for x in drawn_problems(name, 100)} & set(UNSEEN)
