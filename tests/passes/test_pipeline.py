import pytest

from gfxpack.ir.interpreter import interpret
from gfxpack.options import Options
from gfxpack.passes import pipeline
from support.graphs import assert_agree, sample
from support.networks import NETWORKS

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
