from gfxpack._passes.sharing import share_common_nodes
from support.graphs import f32, graph


def test_equal_nodes_become_one():
    shared = share_common_nodes(graph(lambda x: (-x) * (-x), f32[5, 16]))
    left, right = shared.outputs["y0"].inputs
    assert left is right
