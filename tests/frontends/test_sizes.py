"""A ranged import gives what a pinned one gives, and what ONNX Runtime gives."""

import itertools

import numpy as np
import pytest

from gfxpack._errors import Error, UsageError
from gfxpack._frontends.onnx import load
from gfxpack._frontends.onnx.discovery import discover
from gfxpack._ir import index as ix
from gfxpack._ir.interpreter import interpret
from gfxpack._ir.symbols import all_symbols
from gfxpack._sizes import dimension, shape
from support.models import normal, parse_model
from support.operator_cases.case import run_onnxruntime
from support.shape_graphs import check_one_rule

INTS = {"zero": [0], "one": [1], "two": [2], "flat": [-1], "end": [2**62], "first": 0}
POOLED = """low = MaxPool<kernel_shape=[4], strides=[4] #>(x) up = Resize(low, "", fourfold)
    y = Concat<axis=1>(up, x)"""


def model_of(inputs, body, outputs="y", **weights):
    weights = INTS | {"fourfold": np.float32([1, 1, 4]), "yes": True} | weights
    return parse_model(f"({inputs}) => ({outputs}) {{ {body} }}", **weights)


def check_every_size(model, dims, **given):
    """Returns the ranged graph."""
    graph = load(model, dims)
    for sizes in itertools.product(*(range(low, high + 1) for low, high in dims.values())):
        sizes, inputs = dict(zip(dims, sizes, strict=True)), {}
        for info in model.graph.input:
            dims_of = info.type.tensor_type.shape.dim
            inputs[info.name] = normal(*(sizes.get(x.dim_param, x.dim_value) for x in dims_of))
        results = interpret(graph, inputs | given)
        for name, expected in run_onnxruntime(model, inputs | given).items():
            np.testing.assert_allclose(
                results[name], expected, 1e-5, 1e-5, True, sizes, strict=True
            )
    return graph


@pytest.mark.parametrize("seed", [*range(20), 257, 335])
def test_ranged_and_pinned_imports_agree_with_onnxruntime(seed):
    check_one_rule(seed)


def test_a_short_side_is_scaled_in_fp32_and_bounded_tightly():
    body = """size = Shape(x) real = Cast<to=1>(size) short = ReduceMin(real)
        scale = Div(side, short) long = Mul(real, scale) whole = Cast<to=7>(long)
        y = ConstantOfShape(whole)"""
    model = model_of("float[h,w] x", body, side=np.float32(24))
    graph = check_every_size(model, {"h": (35, 38), "w": (62, 64)})
    assert interpret(graph, {"x": normal(37, 64)})["y"].shape == (23, 41)
    assert not graph.sizes
    tall, _ = load(model, {"h": (1000, 4000), "w": (1000, 4000)}).outputs["y"].shape
    assert 96 <= ix.high(tall) <= 100


@pytest.mark.parametrize(("length", "scale", "new"), [(706, 224 / 706, 223), (10, 0.7, 7)])
def test_resize_multiplies_by_its_scale_in_fp32(length, scale, new):
    model = model_of("float[n] x", 'y = Resize(x, "", s)', s=np.float32([scale]))
    check_every_size(model, {"n": (length - 2, length + 2)})
    assert load(model, {"n": length}).outputs["y"].shape == (new,)


def test_floats_that_are_exact_stay_in_the_algebra():
    body = "n = Shape(x) r = Cast<to=1>(n) q = Div(r, seven) c = Ceil(q) y = Cast<to=7>(c)"
    graph = load(model_of("float[n] x", body, seven=np.float32(7)), {"n": (1, 2**23)})
    assert all_symbols(graph) == graph.symbols


def test_the_bounds_of_a_tail_and_of_a_quotient_are_tight():
    n, m = ix.symbol("n", 1, 4000), ix.symbol("m", 1, 60)
    assert ix.high(n - ix.maximum(n - 5, 0)) == 5
    assert ix.high((n + 2) * (m + 2) // (n * m)) == 9
    assert n + -n % 7 == 7 * ix.ceil_div(n, 7)


def test_minus_one_is_the_size_that_it_has_wherever_the_reshape_works():
    body = """n = Shape<end=1>(x) odd = Mod(n, two) pad = Concat<axis=0>(zero, zero, odd, zero)
        even = Pad(x, pad) long = Shape<end=1>(even) half = Div(long, two)
        pairs = Concat<axis=0>(half, two, flat) z = Reshape(even, pairs)
        y = LayerNormalization(z, g)"""
    graph = check_every_size(model_of("float[n,4] x", body, g=normal(4)), {"n": (1, 9)})
    assert graph.outputs["y"].shape[2] == 4


def test_an_operator_s_inputs_are_unified_and_checked():
    model = model_of("float[a,c] x, float[d] gain", "y = LayerNormalization(x, gain)")
    graph = load(model, {"a": (1, 3), "c": (2, 5), "d": (2, 5)})
    inputs = {"x": normal(2, 4), "gain": normal(4)}
    expected = run_onnxruntime(model, inputs)["y"]
    np.testing.assert_allclose(interpret(graph, inputs)["y"], expected, atol=1e-5)
    with pytest.raises(Error, match=r"LayerNormalization.*does not fit"):
        interpret(graph, {"x": normal(2, 4), "gain": normal(3)})


def test_a_size_is_unified_with_a_multiple_of_itself():
    graph = load(model_of("float[1,c,2,2] x", "y = DepthToSpace<blocksize=2>(x)"), {"c": (3, 13)})
    assert graph.inputs["x"].shape[1] == ix.stepped("c", 4, 12, 4)


@pytest.mark.parametrize("name", ["None", "*", "?", "-1"])
def test_a_placeholder_name_ties_nothing(name):
    model = model_of("float[a,b] x", "y = Relu(x)")
    for dim in model.graph.input[0].type.tensor_type.shape.dim:
        dim.dim_param = name
    for graph in load(model, shapes={"x": [(1, 8), (1, 8)]}), load(model, {name: (1, 8)}):
        assert interpret(graph, {"x": normal(3, 5)})["y"].shape == (3, 5)


def test_a_fault_in_a_branch_fails_only_the_runs_that_take_it():
    body = """y = If(pick) <then_branch = a () => (p) { [far] p = Gather(x, seven) },
        else_branch = b () => (p) { p = Gather(x, first) }>"""
    model = model_of("bool pick, float[3] x", body, seven=7)
    graph = check_every_size(model, {}, pick=np.array(False))
    with pytest.raises(Error, match=r"took a branch that fails.*far.*out of range"):
        interpret(graph, {"pick": np.array(True), "x": normal(3)})


def test_a_fault_in_a_loop_fails_only_the_runs_that_enter_it():
    body = """y, rows = Loop(trips, yes, x) <body = b (int64 i, bool c, float[3] v)
        => (bool d, float[3] w, float[2] row) {
            d = Identity(c) w = Neg(v) [far] row = Gather(v, sevens) }>"""
    model = model_of("int64 trips, float[3] x", body, "y, rows", sevens=[7, 7])
    graph, never = load(model, max_data_size=8), {"trips": np.array(0), "x": normal(3)}
    for name, expected in run_onnxruntime(model, never).items():
        np.testing.assert_array_equal(interpret(graph, never)[name], expected, strict=True)
    with pytest.raises(Error, match=r"took a step that fails.*far.*out of range"):
        interpret(graph, {"trips": np.array(1), "x": normal(3)})
    with pytest.raises(Error, match=r"^node .*far.*out of range"):
        load(model, constants={"trips": 40})


@pytest.mark.parametrize("kind", ["MaxPool<", "LpPool<", "AveragePool<count_include_pad=1,"])
@pytest.mark.parametrize(("kernel", "stride"), [(2, 2), (3, 2), (4, 4)])
def test_a_pool_over_less_than_its_window_gives_what_onnxruntime_does(kind, kernel, stride):
    pool = f"{kind} kernel_shape=[{kernel}], strides=[{stride}]>"
    model = model_of("float[1,1,n] x", f"y = {pool}(x)")
    check_every_size(model, {"n": (1, 9)})
    assert load(model, {"n": kernel - 1}).outputs["y"].shape == (1, 1, 1)


def test_a_branch_of_the_data_checks_a_window_only_when_it_runs():
    body = """y = If(pick) <then_branch = a () => (p) { p = MaxPool<kernel_shape=[6]>(x) },
        else_branch = b () => (p) { p = Neg(x) }>"""
    model = model_of("bool pick, float[1,1,n] x", body)
    graph = check_every_size(model, {"n": (1, 8)}, pick=np.array(False))
    assert interpret(graph, {"pick": np.array(True), "x": normal(1, 1, 8)})["y"].size == 3
    with pytest.raises(Error, match=r"MaxPool.*too small"):
        interpret(graph, {"pick": np.array(True), "x": normal(1, 1, 2)})


def test_an_unsupported_operator_in_a_branch_fails_the_build():
    body = """y = If(pick) <then_branch = a () => (p) { p = Unheard(x) },
        else_branch = b () => (p) { p = Neg(x) }>"""
    with pytest.raises(Error, match="Unheard"):
        load(model_of("bool pick, float[3] x", body))


def test_a_rank_that_varies_may_be_tested_and_restored():
    body = """s = Squeeze(x) shape = Shape(s) rank = Size(shape) low = Less(rank, pair)
        rows = If(low) <then_branch = a () => (p) { p = Unsqueeze(s, zero) },
            else_branch = b () => (p) { p = Identity(s) }>
        y = Gemm(rows, w)"""
    check_every_size(model_of("float[b,1,3] x", body, pair=2, w=normal(3, 2)), {"b": (1, 3)})


def test_an_output_keeps_its_declared_rank():
    graph = load(model_of("float[n,1] x", "y = Squeeze(x)", "float[?] y"), {"n": (1, 3)})
    assert interpret(graph, {"x": normal(2, 1)})["y"].shape == (2,)
    with pytest.raises(Error, match="declared rank"):
        interpret(graph, {"x": normal(1, 1)})


@pytest.mark.parametrize(
    "body",
    [
        "s = SplitToSequence<keepdims=0>(x) y = ConcatFromSequence<axis=1, new_axis=1>(s)",
        "s = SplitToSequence(x, pair) y = SequenceAt(s, last)",
        """s = SplitToSequence(x, pair) t = SequenceInsert(s, x, first) u = SequenceErase(t)
        y = ConcatFromSequence<axis=0>(u)""",
        """s = SplitToSequence(x, pair) t = SequenceMap<body = f (float[?,3] a) => (float[?,3] b) {
            b = Softmax<axis=0>(a) }>(s) y = ConcatFromSequence<axis=0>(t)""",
        """n = Shape<end=1>(x) trips = Squeeze(n) start = SequenceConstruct(x)
        s = Loop(trips, yes, start) <body = f (int64 i, bool go, seq(float[?,3]) old) => (on, new) {
            on = Identity(go) rest = Mod(i, pair) even = Equal(rest, first)
            new = If(even) <else_branch = a () => (p) { p = Identity(old) },
                then_branch = b () => (p) { z = SequenceAt(old, last) m = Tanh(z)
                    p = SequenceInsert(old, m) }> }>
        y = ConcatFromSequence<axis=1>(s)""",
    ],
    ids=["split", "at", "insert and erase", "map", "conditional append"],
)
def test_sequences_whose_length_varies(body):
    check_every_size(model_of("float[n,3] x", body, pair=2, last=-1), {"n": (1, 5)})


@pytest.mark.parametrize(
    ("grow", "most"),
    [
        ("new = Tile(old, two)", 160),
        ("k = Reshape(i, one) z = Expand(x0, k) new = Concat<axis=0>(old, z)", 25),
    ],
)
def test_a_loop_s_value_may_grow_faster_than_linearly(grow, most):
    body = f"""trips = Size(x) x0 = Gather(x, first) y = Loop(trips, yes, x) <body = f
        (int64 i, bool go, float[?] old) => (bool on, float[?] new) {{
            on = Identity(go) {grow} }}>"""
    graph = check_every_size(model_of("float[n] x", body), {"n": (1, 5)})
    assert graph.outputs["y"].max_size == most


def test_the_build_finds_a_step_and_then_checks_nothing():
    graph = load(model_of("float[1,1,n] x", POOLED.replace("#", "")), {"n": (6, 30)})
    assert (graph.inputs["x"].shape[2], graph.sizes) == (ix.stepped("n", 8, 28, 4), ())


def test_discovery_prefers_a_step_to_sizes_that_work_here_and_there():
    body = """a = MaxPool<kernel_shape=[2], strides=[2], ceil_mode=1>(x)
        b = MaxPool<kernel_shape=[4], strides=[4], ceil_mode=1>(a) c = Resize(b, "", fourfold)
        y = Add(c, a)"""
    model = model_of("float[1,1,n] x", body)
    assert load(model, {"n": (7, 64)}).inputs["x"].shape[2] == ix.symbol("n", 7, 64)
    assert discover(model, {"n": (1, 64)}) == {"n": "8..64:8"}


def test_discovery_finds_ties_and_least_sizes():
    body = """all = Concat<axis=2>(past, x) masked = Add(all, mask)
        y = MaxPool<kernel_shape=[5]>(x) z = Identity(masked)"""
    model = model_of("float[b,1,s] x, float[b,1,p] past, float[c,1,t] mask", body, "y, z")
    found = discover(model, dict.fromkeys("bspct", (1, 16)))
    assert found == {"b": "1..16", "s": "4..16", "p": "1..16", "c": "b", "t": "p+s"}


def test_the_advice_on_a_range_that_starts_too_low_holds_for_the_whole_model():
    body = "a = MaxPool<kernel_shape=[5], strides=[2]>(x) y = MaxPool<kernel_shape=[7]>(a)"
    model = model_of("float[1,1,n] x", body)
    with pytest.raises(Error, match="start 'n' from 15"):
        load(model, {"n": (1, 40)})
    load(model, {"n": (15, 40)})


def test_a_tie_may_subtract_and_a_name_may_hold_a_sign():
    model = model_of("float[a] x, float[b] z, float[c] u", "j = Concat<axis=0>(z, u) y = Add(j, x)")
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "all-in"
    graph = load(model, {"all-in": (1, 9), "b": (1, 4), "c": "all-in - b"})
    assert not graph.sizes
    assert interpret(graph, {"x": normal(5), "z": normal(2), "u": normal(3)})["y"].shape == (5,)


def test_steps_are_read_from_text_and_from_tuples():
    assert dimension("32..970:32", "h") == dimension((32, 960, 32), "h") == ((32, 960, 32),)
    assert dimension("48,32..96:32", "h") == ((32, 96, 32), 48, (32, 96, 16))
    assert shape("1x32..64:32", "x") == (1, (32, 64, 32))
    with pytest.raises(UsageError, match="step"):
        dimension("1..8:0", "h")


def test_a_tuple_of_three_sizes_is_not_taken_for_its_first():
    with pytest.raises(UsageError, match="steps of 16, which holds only 1"):
        dimension((1, 8, 16), "batch")


def test_an_error_shows_no_long_expression():
    size = ix.symbol("n", 1, 1000)
    for divisor in range(3, 7):
        size = ix.maximum(size - size // divisor, ix.minimum(size, divisor))
    assert len(repr(size)) <= 60


@pytest.mark.parametrize(
    ("missing", "works", "fails"),
    [("Sub(ten, n)", 10, 11), ("Sub(rest, one)", 5, 8)],
    ids=["falling", "periodic"],
)
@pytest.mark.parametrize("most", [20, 2**22], ids=["tabulated", "sampled"])
def test_a_size_that_turns_negative_later_in_its_range_fails_the_run(missing, works, fails, most):
    body = f"""n = Shape(x) rest = Mod(n, eight) missing = {missing}
        filled = ConstantOfShape(missing) y = Concat<axis=0>(filled, x)"""
    model = model_of("float[n] x", body, ten=[10], eight=[8])
    graph, inputs = load(model, {"n": (1, most)}), {"x": normal(works)}
    assert np.array_equal(interpret(graph, inputs)["y"], run_onnxruntime(model, inputs)["y"])
    with pytest.raises(Error, match="negative shape"):
        interpret(graph, {"x": normal(fails)})
