"""Refits the factors of the cost model for AMD's matrix kernels to simulated times.

Each run simulates the kernels that the model now ranks best, and adds them to those of earlier
runs. Delete build/amd_refit.pickle after a change to the kernels or to the timeline.
"""

import argparse
import pickle
import random
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np

from benchmarks.amd_problems import PROCESSORS, Attention, Convolution, Linear, Matmul, Problem
from benchmarks.least_squares import Comparison, fit_factors, regrets_of
from benchmarks.simulated_kernels import group_of, microseconds, simulate_choice
from gfxpack._autotune.choice import Choice
from gfxpack._codegen.tile.instruction import instructions_for
from gfxpack._fusion import Group
from gfxpack._ir import dtypes
from gfxpack._ir.key_range import key_range
from gfxpack._kernels import Config, rank
from gfxpack._kernels.attention.cost import _AttentionCost, seen_keys
from gfxpack._kernels.cost_model import Numbers, typical
from gfxpack._kernels.gemm.config import GemmConfig
from gfxpack._kernels.gemm.operands import loader_costs
from gfxpack._kernels.gemm.space import Family
from gfxpack._kernels.gemm.tiling import Tiling
from gfxpack._kernels.gemm.timeline_cost import TimelineCost
from gfxpack._kernels.timeline_model import Estimate, Factors, MatrixKernel
from gfxpack._lowering import implementations
from gfxpack._targets import Target, resolve

STORE = Path(__file__).parents[1] / "build" / "amd_refit.pickle"


class Sample(NamedTuple):
    """The simulated kernels of one problem on one target."""

    group: Group
    target: Target
    families: list[MatrixKernel]
    seconds: Numbers
    """Of all those families' configurations, in their order."""


def drawn_problems(seed: str, count: int) -> list[Problem]:
    """Products, convolutions and attentions in turn, with sizes like those in networks."""
    draw = random.Random(seed)

    def size(least: float, most: float, unit: int = 1) -> int:
        return unit * round(float(least * (most / least) ** draw.random()) / unit)

    def sides() -> tuple[int, int, int]:
        return size(48, 4000), size(256, 4096, 64), size(256, 4096, 64)

    def convolution(window: int) -> Problem:
        side = size(8, 112, 2)
        channels, filters = (size(2000 / side, 12000 / side, 32) for _ in range(2))
        return Convolution(side, channels, filters, window, draw.choice((1, 1, 1, 2)))

    def attention(causal: bool) -> Problem:
        return Attention(size(4, 32), size(96, 1600), draw.choice((32, 64, 64, 128)), causal)

    problems: list[Problem] = []
    while len(problems) < count:
        problems += Matmul(*sides()), convolution(3), Linear(*sides(), draw.random() < 0.5)
        problems += attention(len(problems) % 12 > 6), Matmul(*sides()), convolution(1)
    return problems[:count]


def simulate_best(group: Group, target: Target, count: int, times: dict[Config, float]) -> None:
    """Adds to `times`. Of the candidates that the model cannot tell apart, it takes the first."""
    plain = implementations(group, target)[0]
    for candidate in {x.seconds: x for x in reversed(rank(group, target, count))}.values():
        if candidate.config not in times:
            launches = simulate_choice(Choice(plain, (candidate,)), target)
            times[candidate.config] = microseconds(launches) / 1e6


def sample_of(group: Group, target: Target, times: Mapping[Any, float]) -> Sample:
    assert group.anchor is not None
    instructions, alike = instructions_for(target, dtypes.f16), defaultdict(list)
    for config in times:
        alike[instructions[config.instruction], config.schedule].append(config)
    families = []
    for (instruction, _), configs in alike.items():
        if isinstance(configs[0], GemmConfig):
            loaders = loader_costs(group, instruction)
            tiling = Tiling(group, target, Family(configs, instruction), loaders)
            families.append(TimelineCost(tiling).kernel())
        else:
            window = key_range(group.anchor)
            cost = _AttentionCost(group, window, seen_keys(window), target, instruction, configs)
            families.append(cost.kernel())
    return Sample(group, target, families, np.array([times[x] for y in alike.values() for x in y]))


def compare(samples: Sequence[Sample], factors: Factors) -> Iterator[Comparison]:
    """A kernel is simulated by itself, so the last cache keeps as much of its arrays as fits."""
    for group, target, families, simulated in samples:
        lost = max(1 - target.cache_bytes / typical(group.bytes_moved), 0)
        modelled = [Estimate(x, target, factors).seconds(lost * x.memory_seconds) for x in families]
        yield np.concatenate(modelled), simulated


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=int, default=12, help="for each target")
    parser.add_argument("--candidates", type=int, default=12, help="for each problem")
    arguments = parser.parse_args()
    known = pickle.loads(STORE.read_bytes()) if STORE.exists() else {}
    STORE.parent.mkdir(exist_ok=True)
    samples = []
    for target in map(resolve, PROCESSORS):
        for problem in drawn_problems(target.name, arguments.problems):
            group, times = group_of(problem, target), known.setdefault((target.name, problem), {})
            simulate_best(group, target, arguments.candidates, times)
            STORE.write_bytes(pickle.dumps(known))
            samples.append(sample_of(group, target, times))
    fitted = fit_factors(Factors(), lambda factors: compare(samples, factors))
    before, after = (geometric_mean(regrets_of(compare(samples, x))) for x in (Factors(), fitted))
    count = sum(len(sample.seconds) for sample in samples)
    print(f"# Over the best of {count} times: {after - 1:.1%}, from {before - 1:.1%}")
    print(*(f"{name}: float = {float(f'{x:.2g}'):g}" for name, x in vars(fitted).items()), sep="\n")


if __name__ == "__main__":
    main()
