import pytest

from support.graphs import sample
from support.networks import NETWORKS


@pytest.mark.parametrize("network", NETWORKS.values(), ids=NETWORKS)
def test_a_small_network_in_fp16(executor, network):
    lengths = (1, 37, 70) if network.symbols else (None,)
    samples = [sample(network, length=length) for length in lengths]
    executor.check(network, *samples, precision="fp16")
