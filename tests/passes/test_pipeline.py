import numpy as np
import pytest

from gfxpack._ir.interpreter import interpret
from gfxpack._options import Options
from gfxpack._passes import pipeline
from support.graphs import assert_agree, sample
from support.networks import NETWORKS
from support.random_primitives import random_graph

each_network = pytest.mark.parametrize("network", NETWORKS.values(), ids=NETWORKS)


@each_network
@pytest.mark.parametrize("options", [Options(), Options(precision="fp16", fast_math=True)])
def test_every_pass_is_deterministic_and_idempotent(network, options):
    for rewrite in pipeline(options):
        once = rewrite(network)
        assert rewrite(network) == once, rewrite.__name__
        assert rewrite(once) == once, rewrite.__name__
        network = once


@each_network
def test_every_pass_keeps_the_results(network):
    inputs = sample(network, length=11)
    expected = interpret(network, inputs)
    for rewrite in pipeline(Options(fast_math=True)):
        network = rewrite(network)
        assert_agree(interpret(network, inputs), expected, 1e-5)


@pytest.mark.parametrize("seed", range(60))
def test_the_passes_keep_the_results_of_random_graphs(seed):
    subject = random_graph(seed)
    inputs = sample(subject, m=seed % 10, n=1 + seed % 40)
    expected = interpret(subject, inputs)
    for rewrite in pipeline(Options()):
        subject = rewrite(subject)
        assert rewrite(subject) == subject, rewrite.__name__
    for name, actual in interpret(subject, inputs).items():
        np.testing.assert_allclose(actual, expected[name], 1e-4, 1e-4, strict=True)
