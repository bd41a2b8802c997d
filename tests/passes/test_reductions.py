from gfxpack._passes.reductions import split_long_reductions
from support.graphs import graph, i64


def test_a_long_sum_is_taken_in_parts():
    before = graph(lambda x: x.sum(), i64[1 << 20])
    after = graph(lambda x: x.reshape((128, 8192)).sum(-1).sum(-1), i64[1 << 20])
    assert split_long_reductions(before) == after
