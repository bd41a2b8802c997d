"""Fits the factors of the cost model for matrix products to measured times."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from benchmarks.least_squares import Comparison, fit_factors, regrets_of
from gfxpack._fusion import Group
from gfxpack._kernels.gemm.config import GemmConfig
from gfxpack._kernels.gemm.cost import modelled_seconds
from gfxpack._targets import ProductFit, Target

Timings = Mapping[Group, Mapping[GemmConfig, float]]


def fit(timings: Timings, target: Target) -> ProductFit:
    return fit_factors(
        target.product_fit, lambda x: _compare(timings, replace(target, product_fit=x))
    )


def regrets(timings: Timings, target: Target) -> list[float]:
    return regrets_of(_compare(timings, target))


def _compare(timings: Timings, target: Target) -> Iterator[Comparison]:
    for group, times in timings.items():
        if modelled := modelled_seconds(group, target, times):
            configs = [x for x in times if x in modelled]
            yield np.array([modelled[x] for x in configs]), np.array([times[x] for x in configs])
