import pytest

from benchmarks.scaling import TOKENS, WIDTH, deep_network
from support.models import normal


@pytest.fixture
def target(first_target):
    return first_target


def test_fifty_thousand_nodes_build_with_the_kernels_of_fifty_and_run(runner):
    def distinct_kernels(built):
        return len({kernel["name"] for kernel in built["kernels"]})

    shallow = runner.build(deep_network(50))
    deep = runner.check(deep_network(50_000), {"x": normal(TOKENS, WIDTH)})
    assert distinct_kernels(deep) <= distinct_kernels(shallow)
