"""Fits a cost model's factors so that it ranks each problem's kernels as their times do."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

from gfxpack._kernels.cost_model import Numbers

Factors = TypeVar("Factors")
Comparison = tuple[Numbers, Numbers]
"""The modelled and the actual times of one problem's kernels."""

_ROUNDS = 8
_NUDGE = 1e-3
_PRIOR = 0.1  # How firmly a factor that the timings say little about stays where it was.
_SHARED_ERROR = 0.55  # This share of an error that all of a problem's kernels have is forgiven.
_OUTLIER = 0.08  # Larger errors count less than by their squares.


def fit_factors(start: Factors, compare: Callable[[Factors], Iterable[Comparison]]) -> Factors:
    """Least squares on the logarithms of the times and of a dataclass's positive fields."""
    first = np.log(list(vars(start).values()))

    def factors(logarithms: Numbers) -> Factors:
        return type(start)(*np.exp(logarithms).tolist())

    def residuals(logarithms: Numbers) -> Numbers:
        errors = (_errors(*each) for each in compare(factors(logarithms)))
        return np.concatenate([*errors, _PRIOR * (logarithms - first)])

    return factors(_least_squares(residuals, first))


def regrets_of(comparisons: Iterable[Comparison]) -> list[float]:
    """For each problem, the time of the model's choice among those timed, over the best."""
    return [actual[modelled.argmin()] / actual.min() for modelled, actual in comparisons]


def _errors(modelled: Numbers, actual: Numbers) -> Numbers:
    """The fastest kernels weigh most, as the choice is among them."""
    errors, weights = np.log(modelled / actual), (actual.min() / actual) ** 2
    errors = (errors - _SHARED_ERROR * np.average(errors, weights=weights**2)) * weights
    return np.asarray(errors / (1 + (errors / _OUTLIER) ** 2) ** 0.25)


def _least_squares(residuals: Callable[[Numbers], Numbers], point: Numbers) -> Numbers:
    """By Levenberg and Marquardt's method."""
    damping, unit, now = 0.01, np.eye(len(point)), residuals(point)
    for _ in range(_ROUNDS):
        slopes = np.array([(residuals(point + _NUDGE * axis) - now) / _NUDGE for axis in unit])
        while damping < 1 / _NUDGE:
            step = np.linalg.solve(slopes @ slopes.T + damping * unit, -slopes @ now)
            if (then := residuals(point + step)) @ then < now @ now:
                point, now, damping = point + step, then, damping / 3
                break
            damping *= 6
    return point
