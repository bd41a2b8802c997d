import numpy as np

from gfxpack._ir import ops
from gfxpack._ir.tensor import constant
from gfxpack._passes.siblings import merge_siblings
from support.graphs import graph
from support.products import OTHER_W, W, X, array


def test_sibling_contractions_become_slices_of_one():
    def merged(x):
        wide = ops.contract(x, constant(np.concatenate([array(W), array(OTHER_W)], axis=1)))
        return ops.narrow(wide, 2, 0, 8), ops.narrow(wide, 2, 8, 8)

    before = graph(lambda x: (ops.contract(x, W), ops.contract(x, OTHER_W)), X)
    assert merge_siblings(before) == graph(merged, X)
