import numpy as np
import pytest

from gfxpack._ir.interpreter import interpret
from gfxpack._ir.tensor import apply
from gfxpack._passes.log_softmax import keep_small_terms
from support.graphs import f32, graph


def log_total(x, shifted_along=0):
    shifted = x - x.max(shifted_along, keepdims=True)
    return apply("log", apply("exp", shifted).sum(0, keepdims=True))


def run(function, x):
    rewritten = keep_small_terms(graph(function, f32[x.shape]))
    assert keep_small_terms(rewritten) == rewritten
    (result,) = interpret(rewritten, dict.fromkeys(rewritten.inputs, x)).values()
    return result[0]


def test_terms_below_the_precision_of_1_still_count():
    x = np.float32([[0, 4, 1, 2], [-18, 4, 0.5, -np.inf], [-18, 4, -9, -np.inf]])
    expected = [2 * np.exp(-18), np.log(3), np.log1p(np.exp(-0.5) + np.exp(-10)), 0]
    assert run(log_total, x) == pytest.approx(expected, rel=1e-6, abs=0)


def test_a_sum_without_a_peak_is_still_right():
    x = np.float32([[0, -30, -200], [0, -31, -200]])
    expected = [np.log(2), np.logaddexp(-30, -31), -np.inf]
    assert run(lambda x: log_total(x, shifted_along=1), x) == pytest.approx(expected, rel=1e-6)
