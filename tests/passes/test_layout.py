from gfxpack._passes.layout import propagate_layout
from support.graphs import f32, graph


def test_a_transpose_moves_past_elementwise_work():
    before = graph(lambda x: -x.transpose((1, 0)), f32[3, 4])
    assert propagate_layout(before) == graph(lambda x: (-x).transpose((1, 0)), f32[3, 4])
