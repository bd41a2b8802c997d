"""What is checked as a model runs, and what must be bounded when it is built."""

import numpy as np
import pytest

from gfxpack._errors import Error
from gfxpack._frontends.onnx import load
from gfxpack._ir.interpreter import interpret
from support.models import normal, parse_model
from support.operator_cases import CASES

RANGE = parse_model("(int64 n) => (y) { [count] y = Range(zero, n, one) }", zero=0, one=1)


def test_a_size_without_a_bound_names_the_flag():
    with pytest.raises(Error, match=r"node 'count'.*the data of 'n'.*--max-data-size"):
        load(RANGE)


def test_a_size_past_its_bound_is_an_error_and_not_cut():
    graph = load(RANGE, max_data_size=5)
    assert interpret(graph, {"n": np.int64(5)})["y"].tolist() == [0, 1, 2, 3, 4]
    with pytest.raises(Error, match=r"node 'count'.*0\.\.5.*--max-data-size"):
        interpret(graph, {"n": np.int64(6)})


@pytest.mark.parametrize(
    ("case", "bound"), [("loop until a value is large", 2), ("loop that grows a value", 5)]
)
def test_a_loop_past_its_bound_is_an_error(case, bound):
    graph = load(CASES[case].model(), CASES[case].dims(), max_data_size=bound)
    with pytest.raises(Error, match="--max-data-size"):
        CASES[case].check(lambda inputs: interpret(graph, inputs))


def test_sizes_that_turn_out_to_differ_name_the_node():
    case = CASES["a skip connection"]
    graph = load(case.model(), case.dims(), steps={})
    with pytest.raises(Error, match=r"node 'Concat#4'.*does not fit.*works where 'n' is 5, 7, 9"):
        interpret(graph, {"image": normal(1, 2, 4, 4)})


def test_sizes_that_are_tied_need_no_check():
    model = parse_model(
        "(float[h] x) => (y) { half = Slice(x, zero, end, zero, two) twice = Tile(half, two)"
        " y = Add(twice, x) }",
        zero=[0],
        two=[2],
        end=[99],
    )
    assert load(model, {"h": (2, 8)}, steps={}).sizes
    graph = load(model, {"h": "2*k", "k": (1, 4)})
    assert not graph.sizes
    assert interpret(graph, {"x": np.float32([1, 2, 3, 4])})["y"].tolist() == [2, 5, 4, 7]


def test_two_varying_sizes_broadcast_either_way():
    graph = load(
        parse_model("(float[a] p, float[b] q) => (y) { y = Add(p, q) }"), {"a": (1, 4), "b": (1, 4)}
    )
    for p, q in ([1], [1, 2]), ([1, 2], [1]), ([1, 1], [1, 2]):
        assert interpret(graph, {"p": np.float32(p), "q": np.float32(q)})["y"].tolist() == [2, 3]
    with pytest.raises(Error, match="does not fit"):
        interpret(graph, {"p": normal(2), "q": normal(3)})


@pytest.mark.parametrize("index", [4, -5, 2**32])
def test_a_scatter_out_of_range_names_the_node(index):
    model = parse_model(
        "(float[4] x, int64[1] i, float[1] u) => (y) { [put] y = ScatterElements(x, i, u) }"
    )
    with pytest.raises(Error, match=r"out of range.*'put'"):
        interpret(load(model), {"x": normal(4), "i": np.int64([index]), "u": normal(1)})


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
def test_a_short_axis_is_padded_as_in_numpy_and_an_empty_one_is_an_error(mode):
    model = parse_model(
        f"""(float[4] x, bool[4] keep) => (y) {{
            kept = Compress<axis=0>(x, keep) [border] y = Pad<mode="{mode}">(kept, pads) }}""",
        pads=[5, 2],
    )
    graph, x = load(model), normal(4)
    for count in range(1, 5):
        found = interpret(graph, {"x": x, "keep": np.arange(4) < count})["y"]
        np.testing.assert_array_equal(found, np.pad(x[:count], (5, 2), mode))
    with pytest.raises(Error, match=r"'border'.*an empty axis has no border"):
        interpret(graph, {"x": x, "keep": np.zeros(4, bool)})


def test_the_largest_of_no_elements_is_an_error():
    model = parse_model(
        """(float[4] x, bool[4] keep) => (y) {
            kept = Compress<axis=0>(x, keep) [best] y = ArgMax(kept) }"""
    )
    graph, x = load(model), np.float32([9, 1, 3, 2])
    assert interpret(graph, {"x": x, "keep": x < 5})["y"].tolist() == [1]
    with pytest.raises(Error, match=r"'best'.*is empty"):
        interpret(graph, {"x": x, "keep": x < 0})


def test_a_loop_cannot_stack_rows_of_unequal_shapes():
    model = parse_model(
        """(float[20, 3] x, bool[20, 3] keep) => (y) { [rows] y = Loop(trips, "") <
            body = step (int64 n, bool going) => (bool more, float[?] row) {
                more = Identity(going)  values = Gather(x, n)  flags = Gather(keep, n)
                row = Compress<axis=0>(values, flags) }> }""",
        trips=20,
    )
    graph, x, keep = load(model), normal(20, 3), np.tile([True, False, True], (20, 1))
    np.testing.assert_array_equal(interpret(graph, {"x": x, "keep": keep})["y"], x[:, ::2])
    keep[7, 1] = True
    with pytest.raises(Error, match=r"'rows'.*rows of unequal shapes"):
        interpret(graph, {"x": x, "keep": keep})


def test_branches_of_different_ranks_ask_for_the_condition():
    model = parse_model(
        """(float[2] x, bool flag) => (y) { y = If(flag) <
            then_branch = a () => (p) { p = Neg(x) },
            else_branch = b () => (p) { p = ReduceSum<keepdims=0>(x) }> }"""
    )
    with pytest.raises(Error, match=r"rank.*'flag'.*--constant"):
        load(model)
    assert load(model, constants={"flag": False}).outputs["y"].shape == ()


def test_a_range_that_starts_too_low_says_where_to_start():
    model = parse_model("(float[1,1,n] x) => (y) { y = Conv(x, w) }", w=normal(1, 1, 9))
    with pytest.raises(Error, match="start 'n' from 8"):
        load(model, {"n": (0, 20)})
