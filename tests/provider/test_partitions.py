"""Which nodes `--ep-context` leaves to ONNX Runtime, and how it groups the others."""

import numpy as np
import onnx
import pytest

import gfxpack
import gfxpack_runtime
from support.command import gfxpack as command
from support.command import succeed
from support.models import normal
from support.provider import assert_same_results, build, mixed_model, operators, session

OURS, LEFT = "EPContext", "Inverse"
INVERSE = "com.microsoft.Inverse"
BATCH = ("--dim", "n=1..8")


def matrices(n, seed=0):
    return {"x": normal(n, 4, 4, seed=seed) + 4 * np.eye(4, dtype=np.float32)}


def over_matrices(body, outputs="float[n, 4, 4] y", **weights):
    return mixed_model(f"(float[n, 4, 4] x) => ({outputs}) {{ {body} }}", **weights)


SANDWICH = f"a = MatMul(x, w)\n [middle] b = {INVERSE}(a)\n c = MatMul(b, w)\n y = Add(c, a)"
W = normal(4, 4, scale=0.1) + np.eye(4, dtype=np.float32)


def test_a_node_that_cannot_be_compiled_stays_and_is_listed(tmp_path):
    printed = build(tmp_path, over_matrices(SANDWICH, w=W), *BATCH)
    assert "2 partitions, and 1 node for ONNX Runtime" in printed
    assert f"{INVERSE} in node 'middle'" in printed
    assert operators(tmp_path) == [OURS, LEFT, OURS]
    assert not onnx.load(tmp_path / "m.ctx.onnx").graph.initializer
    assert_same_results(tmp_path, matrices(1), matrices(8))
    with pytest.raises(Exception, match="gfxpack: dimension 'n' is 9"):
        session(tmp_path / "m.ctx.onnx").run(None, matrices(9))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("a = I(x)\n y = Tanh(a)", [LEFT, OURS]),
        ("a = Neg(x)\n y = I(a)", [OURS, LEFT]),
        ("a = Neg(x)\n b = I(a)\n c = I(b)\n y = Tanh(c)", [OURS, LEFT, LEFT, OURS]),
        # In the file's order this would take three.
        (
            "a = Neg(x)\n b = I(a)\n c = Add(x, x)\n d = I(c)\n y = Sub(b, d)",
            [OURS, LEFT, LEFT, OURS],
        ),
        ("a = I(x)\n b = Neg(a)\n c = I(b)\n y = Sum(c, b, x)", [LEFT, OURS, LEFT, OURS]),
        # What follows from weights alone needs no partition.
        ("v = Transpose(w)\n a = I(v)\n b = MatMul(x, a)\n y = MatMul(b, v)", [LEFT, OURS]),
        ("dead = I(x)\n y = Tanh(x)", [OURS]),
        # ONNX Runtime merges these two, so that the partition gets one input twice.
        ("a = I(x)\n b = I(x)\n y = Mul(a, b)", [LEFT, LEFT, OURS]),
    ],
)
def test_there_are_as_few_partitions_as_the_graph_allows(tmp_path, body, expected):
    build(tmp_path, over_matrices(body.replace("I(", f"{INVERSE}("), w=W), *BATCH)
    assert operators(tmp_path) == expected
    assert_same_results(tmp_path, matrices(3))


def test_shapes_stay_known_and_related_in_later_partitions(tmp_path):
    body = f"""shape = Shape(x)
        twice = Concat<axis = 0>(x, x)
        a = {INVERSE}(twice)
        first, second = Split<num_outputs = 2>(a)
        flat = Flatten(first)
        b = Reshape(flat, shape)
        y = Sum(b, second, x)"""
    for dimension in ("n=1..8", "n=2..8:2", "n=2,1..8"):
        build(tmp_path, over_matrices(body), "--dim", dimension)
        assert operators(tmp_path) == [OURS, LEFT, OURS]
        assert_same_results(tmp_path, matrices(2), matrices(6))
        with gfxpack_runtime.load(tmp_path / "m.gfxpack") as model:
            assert len(model.entries["part2"].dimensions) == 1


def test_partitions_share_one_load_of_the_bundle(tmp_path, capfd):
    build(tmp_path, over_matrices(SANDWICH, w=W), *BATCH)
    session(tmp_path / "m.ctx.onnx", log_level=1)
    assert capfd.readouterr().err.count("m.gfxpack' runs on cpu") == 1


def test_a_normalizer_keeps_its_shape_although_onnx_does_not_say_so(tmp_path):
    body = 'a = ai.onnx.ml.Normalizer<norm = "L2">(x)\n y = MatMul(a, w)'
    build(tmp_path, mixed_model(f"(double[n, 4] x) => (float[n, 4] y) {{ {body} }}", w=W), *BATCH)
    assert operators(tmp_path) == ["Normalizer", OURS]
    assert_same_results(tmp_path, {"x": normal(3, 4).astype(np.float64)})


def test_random_numbers_are_drawn_once(tmp_path):
    body = f"r = RandomNormal<shape = [4, 4]>()\n a = Add(x, r)\n b = {INVERSE}(a)\n"
    body += "c = Add(x, r)\n d = Add(b, r)\n e = Sub(d, r)\n y = MatMul(e, c)"
    build(tmp_path, over_matrices(body), *BATCH)
    (y,) = session(tmp_path / "m.ctx.onnx").run(None, {"x": 10 * matrices(1)["x"]})
    np.testing.assert_allclose(y[0], np.eye(4), atol=1e-4)


def test_strings_and_sequences_stay_with_onnx_runtime(tmp_path):
    text = """(string[n] words) => (seq(float[n]) list, string[n] back) {
        x = Cast<to = 1>(words)
        y = Mul(x, x)
        list = SequenceConstruct(y, y)
        whole = Cast<to = 7>(y)
        back = Cast<to = 8>(whole)
    }"""
    printed = build(tmp_path, mixed_model(text), *BATCH)
    assert sorted(operators(tmp_path)) == ["Cast", "Cast", OURS, "SequenceConstruct"]
    assert "its result 'list' cannot pass" in printed
    assert_same_results(tmp_path, {"words": np.array(["2", "-3"], object)})


def test_the_advice_for_a_size_without_a_bound_works(tmp_path):
    text = "(float[6] x) => (float[k] y) { a = Abs(x)\n u, i, c = com.microsoft.Unique(a)\n"
    model = mixed_model(text + "y = Exp(u) }")
    inputs = {"x": np.array([1, -1, 2, 0, 2, 1], np.float32)}
    assert "as in --dim 'u.0=0..512'" in build(tmp_path, model)
    assert operators(tmp_path) == [OURS, "Unique", "Exp"]
    for flags in (("--dim", "u.0=0..512"), ("--max-data-size", 6)):
        build(tmp_path, model, *flags)
        assert operators(tmp_path) == [OURS, "Unique", OURS]
        assert_same_results(tmp_path, inputs)


def test_a_subgraph_stays_whole_and_reads_what_partitions_make(tmp_path):
    body = f"""a = Neg(x)
        total = ReduceSum<keepdims = 0>(a)
        sign = Less(total, zero)
        b = If(sign) <
            then_branch = yes () => (float[n, 4, 4] p) {{ p = {INVERSE}(a) }},
            else_branch = no () => (float[n, 4, 4] q) {{ q = MatMul(a, w) }}>
        y = Tanh(b)"""
    build(tmp_path, over_matrices(body, w=W, zero=np.float32(0)), *BATCH)
    assert operators(tmp_path) == [OURS, "If", OURS]
    assert_same_results(tmp_path, matrices(2), {"x": -matrices(3)["x"]})


def test_external_weights_reach_both_sides(tmp_path):
    text = f"(float[2, 40] x) => (float[2, 40] y) {{ v = {INVERSE}(w)\n a = MatMul(x, v)\n"
    model = mixed_model(text + "y = MatMul(a, w) }", w=normal(40, 40) + 9 * np.eye(40, dtype="f"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="w.data")
    (out := tmp_path / "out").mkdir()
    gfxpack.build(tmp_path / "m.onnx", targets=["cpu"], output=out / "b", ep_context=out / "c")
    x = normal(2, 40)
    np.testing.assert_allclose(session(out / "c").run(None, {"x": x})[0], x, atol=1e-4)


def test_each_partition_is_calibrated_on_what_reaches_it(tmp_path):
    np.savez(tmp_path / "samples.npz", **matrices(32))
    flags = ("--precision", "int8", "--calibration", tmp_path / "samples.npz")
    build(tmp_path, over_matrices(SANDWICH, w=W), *BATCH, *flags)
    assert_same_results(tmp_path, matrices(8), tolerance=0.1)


def test_python_warns_of_the_nodes_and_a_project_writes_the_same_bytes(tmp_path, caplog):
    onnx.save(over_matrices(SANDWICH, w=W), source := tmp_path / "m.onnx")
    files = {"output": tmp_path / "m.gfxpack", "ep_context": tmp_path / "m.ctx.onnx"}
    gfxpack.build(source, targets=["cpu"], dims={"n": (1, 8)}, **files)
    assert "in node 'middle'" in caplog.text
    (project := tmp_path / "gfxpack.toml").write_text(
        'targets = "cpu"\noutput = "dist/{model}.gfxpack"\nep_context = "dist/{model}.ctx.onnx"\n'
        '[models.m]\nfile = "m.onnx"\ndims = { n = "1..8" }\n'
    )
    assert "in node 'middle'" in succeed("build", "--project", project)
    for path in files.values():
        assert path.read_bytes() == (tmp_path / "dist" / path.name).read_bytes()


@pytest.mark.parametrize(
    ("body", "flags", "complaint"),
    [
        ("y = Neg(x)", ("--ep-context", "below/c.onnx"), "must lie within the folder"),
        ("y = Neg(x)", ("--ep-context", "m.onnx"), "would replace the model"),
        ("y = Neg(x)", ("--ep-context", "c.onnx", "--state", "x=y"), "cannot be used with --state"),
        (f"y = {INVERSE}(x)", ("--ep-context", "c.onnx"), "no part of the model can be compiled"),
        (f"a = {INVERSE}(x)\n y = Neg(a)", ("--ep-context", "c.onnx", "--dim", "m=3"), "'m'"),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, monkeypatch, body, flags, complaint):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "below").mkdir()
    onnx.save(over_matrices(body), "m.onnx")
    outcome = command("build", "m.onnx", "-t", "cpu", "-o", "m.gfxpack", *BATCH, *flags)
    assert outcome.status
    assert complaint in outcome.err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["below", "m.onnx"]


def test_too_large_a_file_is_refused_before_the_bundle_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr("gfxpack._driver.ep_context.wrapper._MOST_BYTES", 100)
    bundle, wrapper = tmp_path / "m.gfxpack", tmp_path / "m.ctx.onnx"
    bundle.write_bytes(b"older")
    model = over_matrices(SANDWICH, w=W)
    with pytest.raises(gfxpack.Error, match="over 2 GiB of weights"):
        gfxpack.build(model, targets=["cpu"], dims={"n": 1}, output=bundle, ep_context=wrapper)
    assert bundle.read_bytes() == b"older"
