from gfxpack._ir import ops
from gfxpack._passes.vectors import reduce_slices_apart, repeat_statistics
from support.graphs import f32, graph, weights

MATRIX = weights(8, 16)


def test_each_slice_of_a_sum_gets_a_sum_of_its_own():
    def together(x):
        sums = x.sum(-1)
        return ops.narrow(sums, 0, 0, 4) * ops.narrow(sums, 0, 4, 4)

    def apart(x):
        return ops.narrow(x, 0, 0, 4).sum(-1) * ops.narrow(x, 0, 4, 4).sum(-1)

    assert reduce_slices_apart(graph(together, f32[8, 16])) == graph(apart, f32[8, 16])


def test_each_row_of_a_product_normalises_the_vector_for_itself():
    def normalised(x):
        return x / x.sum(-1, keepdims=True)

    before = graph(lambda x: (normalised(x) * MATRIX).sum(-1), f32[16])
    after = graph(lambda x: (normalised(x.broadcast((8, 16))) * MATRIX).sum(-1), f32[16])
    assert repeat_statistics(before) == after
