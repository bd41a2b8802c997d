import numpy as np
import pytest

from gfxpack._ir import dtypes, ops
from gfxpack._ir import index as ix
from gfxpack._ir.tensor import apply, constant
from gfxpack._passes.simplify import share_common_nodes, simplify
from support.graphs import f16, f32, graph, relu


def test_identities_go():
    assert simplify(graph(lambda x: relu((x + 0) * 1), f32[5, 16])) == graph(relu, f32[5, 16])


def test_a_small_power_becomes_products():
    assert simplify(graph(lambda x: apply("pow", x, 3), f32[5, 16])) == graph(
        lambda x: x * x * x, f32[5, 16]
    )


def test_widening_and_narrowing_again_cancel_but_not_the_reverse():
    exact = graph(lambda x: relu(x.cast(dtypes.f32).cast(dtypes.f16)), f16[4])
    rounding = graph(lambda x: x.cast(dtypes.f16).cast(dtypes.f32), f32[4])
    assert simplify(exact) == graph(relu, f16[4])
    assert simplify(rounding) == rounding


def test_a_function_of_a_broadcast_is_computed_before_it():
    before = graph(lambda x: -x.broadcast((3, 4)), f32[1, 4])
    assert simplify(before) == graph(lambda x: (-x).broadcast((3, 4)), f32[1, 4])


def test_a_roll_is_one_view():
    before = graph(
        lambda x: ops.concat([ops.narrow(x, 0, 3, 5), ops.narrow(x, 0, 0, 3)], 0), f32[8]
    )
    assert simplify(before) == graph(
        lambda x: ops.reindex(x, [8], lambda at: [(at[0] + 3) % 8]), f32[8]
    )


def test_a_gather_by_index_arithmetic_is_a_view_only_if_it_stays_in_range():
    def every_other(count):
        return graph(lambda x: ops.gather(x, [ops.iota([count], lambda at: 2 * at[0])]), f32[8])

    assert simplify(every_other(4)) == graph(lambda x: ops.narrow(x, 0, 0, 4, 2), f32[8])
    assert simplify(every_other(5)) == every_other(5)


def test_equal_nodes_become_one():
    shared = share_common_nodes(graph(lambda x: (-x) * (-x), f32[5, 16]))
    left, right = shared.outputs["y0"].inputs
    assert left is right


def test_a_gather_by_a_constant_that_counts_is_a_view():
    length = ix.symbol("length", 1, 6)

    def at(*ids):
        positions = ops.narrow(constant(np.array(ids)), 0, 0, length)
        return graph(lambda x, y: ops.gather(x, [positions]) + y, f32[8], f32[length])

    after = graph(lambda x, y: ops.narrow(x, 0, 0, length) + y, f32[8], f32[length])
    assert simplify(at(0, 1, 2, 3, 4, 5)) == after
    assert simplify(at(0, 1, 2, 3, 5, 4)) == at(0, 1, 2, 3, 5, 4)


@pytest.mark.parametrize(
    ("function", "limit", "outcome"),
    [("le", 5, True), ("lt", 6, True), ("lt", 0, False), ("lt", 5, None), ("le", 0, None)],
)
def test_bounds_settle_a_comparison_of_positions(function, limit, outcome):
    length = ix.symbol("length", 1, 6)
    is_early = apply(function, ops.iota([length], lambda at: at[0]), limit)
    before = graph(lambda x: ops.where(is_early, relu(x), -x), f32[length])
    after = {True: graph(relu, f32[length]), False: graph(lambda x: -x, f32[length]), None: before}
    assert simplify(before) == after[outcome]
