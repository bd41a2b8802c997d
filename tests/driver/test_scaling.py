"""The work of a build grows in proportion to a network's depth. It is counted, not timed."""

import cProfile
import pstats

from benchmarks.scaling import deep_network
from gfxpack._driver.arguments import make_request
from gfxpack._driver.builder import fuse_request, write_program


def test_each_further_layer_takes_as_many_calls_as_the_one_before(tmp_path):
    def calls(nodes):
        request = make_request(deep_network(nodes), "gfx1151", precision="fp16", jobs=1)
        with cProfile.Profile() as profile:
            write_program(request, fuse_request(request), tmp_path / "deep.gfxpack")
        return pstats.Stats(profile).total_calls

    calls(50)  # This fills the caches.
    short, middle, long = map(calls, (150, 300, 600))
    assert long - middle < 2.03 * (middle - short)
