import pytest

from gfxpack._ir import control, ops
from gfxpack._ir import index as ix
from gfxpack._ir.index import Variable
from gfxpack._ir.symbols import all_symbols, is_static
from gfxpack._ir.tensor import placeholder
from support.graphs import f32, graph, weights

LENGTH = ix.symbol("length", 1, 8)
TABLE = weights(9, 4)


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        (ops.narrow(TABLE, 0, 3, 1), True),
        (ops.iota([4], lambda at: 2 * at[0]), True),
        (ops.narrow(TABLE, 0, 0, LENGTH), False),
        (ops.narrow(TABLE, 0, LENGTH, 1), False),
        (ops.iota([4], lambda at: LENGTH + at[0]), False),
        (placeholder("x", [4], TABLE.dtype), False),
    ],
)
def test_a_node_is_static_unless_the_run_decides_something_of_it(node, expected):
    assert is_static(node) == expected


def test_a_loop_s_counter_follows_the_inputs_sizes_and_ends_one_higher():
    def function(x):
        carried = placeholder("carried", x.shape, x.dtype)
        body = control.Block([-carried])
        return control.loop({carried: x}, body, Variable("step", 0, 4), 5, [x])[0]

    subject, length = graph(function, f32[LENGTH]), Variable("length", 1, 8)
    assert all_symbols(subject) == [length, Variable("step", 0, 4)]
    assert all_symbols(subject, after=True) == [length, Variable("step", 0, 5)]
