from support.graphs import calls, f32, graph, relu
from support.networks import dense

ROWS = f32[6, 64]


def test_equal_layers_share_a_kernel():
    def layers(x):
        for seed in range(4):
            x = dense(x, 64, seed)
        return x

    _, second, third, _ = calls(graph(layers, ROWS))
    assert second.group.signature == third.group.signature


def test_layers_that_differ_only_in_their_epilogue_do_not():
    (plain,) = calls(graph(lambda x: dense(x, 64), ROWS))
    (rectified,) = calls(graph(lambda x: relu(dense(x, 64)), ROWS))
    assert plain.group.signature != rectified.group.signature
