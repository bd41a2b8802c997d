"""Precisions as a user meets them: flags, calibration data, notes, and `verify`."""

import json
import re

import numpy as np
import onnx
import pytest

import gfxpack
import gfxpack_runtime
from support.command import gfxpack as command
from support.command import succeed
from support.models import normal, parse_model

ROWS = normal(64, 32, seed=1)


def two_layers(first_scale=0.2, second_scale=0.2, rows=40):
    return parse_model(
        f"""(float[{rows}, 32] x) => (float[{rows}, 16] y) {{
            [up] wide = MatMul(x, first)
            [activate] active = Relu(wide)
            [down] y = MatMul(active, second)
        }}""",
        first=normal(32, 64, scale=first_scale),
        second=normal(64, 16, scale=second_scale),
    )


@pytest.fixture
def target():
    """Nothing here depends on the kind of matrix unit."""
    return "gfx1151"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(two_layers(rows=16), "m.onnx")
    np.savez("samples.npz", x=ROWS)
    return tmp_path


def build(flags, targets="gfx1151"):
    return command("build", "m.onnx", "-t", targets, "-o", "m.gfxpack", *flags.split())


def types_by_node(target="gfx1151"):
    kernels = json.loads(succeed("inspect", "m.gfxpack", "--json"))["targets"][target]["kernels"]
    return {node: set(kernel["types"]) for kernel in kernels for node in kernel["nodes"]}


def test_calibration_keeps_wide_what_would_overflow(runner, caplog):
    model, inputs = two_layers(first_scale=10), {"x": normal(40, 32, scale=1e3)}
    runner.build(model, precision="fp16")
    with pytest.raises(gfxpack_runtime.Error, match="the result of node 'activate' passed 65504"):
        runner.run(inputs)
    samples = [{"x": 1e3 * ROWS[:40]}]
    runner.check(model, inputs, precision="fp16", calibration=samples, relative_l2=1e-3)
    assert "would overflow fp16" in caplog.text
    runner.check(model, inputs, precision="bf16", relative_l2=1e-2)


def test_calibration_keeps_wide_what_would_underflow(runner, caplog):
    model, inputs = two_layers(), {"x": normal(40, 32, scale=1e-7)}
    samples = [{"x": ROWS[:40]}, {"x": 1e-7 * ROWS[:40]}]
    runner.check(model, inputs, precision="fp16", calibration=samples, relative_l2=1e-5)
    assert "would underflow fp16" in caplog.text


def test_masks_are_not_mistaken_for_overflow(runner, caplog):
    model = parse_model(
        """(float[40, 32] x) => (float[40, 32] y) {
            scores = MatMul(x, w)
            masked = Add(scores, mask)
            shares = Softmax(masked)
            y = MatMul(shares, w)
        }""",
        w=normal(32, 32, scale=0.2),
        mask=np.float32(-1e9) * (np.arange(32) > 20),
    )
    inputs = {"x": ROWS[:40]}
    runner.check(model, inputs, precision="fp16", calibration=inputs, relative_l2=2e-3)
    assert not caplog.text


@pytest.mark.parametrize("precision", ["fp16", "int8", "int4"])
def test_a_pinned_node_reads_and_writes_fp32(precision):
    assert build(f"--precision {precision} --calibration samples.npz --keep-fp32 d*n").status == 0
    types = types_by_node()
    assert types["down"] == {"float32"}
    assert types["up"] > {"float32"}


def test_each_target_gets_its_own_fp8_and_one_without_is_named():
    outcome = build("--precision fp8 --calibration samples.npz", "gfx942,gfx1201,gfx950,gfx1151")
    assert outcome.err == "note: gfx1151 has no fp8 instructions, so it gets fp16 arithmetic.\n"
    formats = {"gfx942": "float8_e4m3fnuz", "gfx1201": "float8_e4m3fn", "gfx950": "float8_e4m3fn"}
    for target, name in (formats | {"gfx1151": "float16"}).items():
        assert types_by_node(target)["down"] == {"float32", name}
    assert "Verified 4 targets" in succeed("verify", "m.gfxpack", "--model", "m.onnx")


def test_per_layer_names_the_node_to_pin_without_the_samples(folder):
    model = two_layers(rows=16)
    first, second = (onnx.numpy_helper.to_array(x).copy() for x in model.graph.initializer)
    first[:, 0], second[0] = 300 * first[:, 0], 0  # An outlier that the answer does not need.
    for tensor, values in zip(model.graph.initializer, (first, second), strict=True):
        tensor.raw_data = values.tobytes()
    onnx.save(model, "m.onnx")
    np.savez("in.npz", x=ROWS[:16])
    verify = ("verify", "m.gfxpack", "--model", "m.onnx", "--inputs", "in.npz", "--per-layer")
    build("--precision int8 --calibration samples.npz")
    (folder / "samples.npz").rename("moved.npz")
    outcome = command(*verify)
    assert outcome.status == 1
    assert re.findall(r"(\w+) +MatMul", outcome.out)[0] == "down"
    build("--precision int8 --calibration moved.npz --keep-fp32 down")
    assert command(*verify).status == 0


def test_every_form_of_the_same_samples_gives_the_same_bundle(folder):
    (folder / "many").mkdir()
    for number, part in enumerate(np.split(ROWS, 2)):
        np.savez(f"many/{number}.npz", x=part)
    forms = [
        "samples.npz",
        folder / "many",
        {"x": ROWS.reshape(4, 16, 32).astype(np.float64)},
        ({"x": part} for part in np.split(ROWS, 4)),
        np.split(ROWS, 4),
    ]
    bundles = set()
    for form in forms:
        gfxpack.build("m.onnx", targets=["gfx1151"], precision="int8", calibration=form, output="b")
        bundles.add((folder / "b").read_bytes())
    assert len(bundles) == 1


def test_specialised_programs_share_the_calibration(runner):
    samples = [{"x": ROWS[:rows]} for rows in (1, 9, 30)]
    options = {"precision": "int8", "calibration": {"x": ROWS}, "dims": {"rows": [1, (1, 40)]}}
    runner.check(two_layers(rows="rows"), *samples, relative_l2=0.03, **options)


def test_products_inside_a_loop_are_calibrated(runner):
    model = parse_model(
        """(float[16, 32] x) => (float[16, 32] y) <int64 trips = {3}, bool go = {1}> {
            y = Loop(trips, go, x) <body = step(int64 n, bool on, float[16, 32] old)
                => (bool still, float[16, 32] new) {
                still = Identity(on)
                product = MatMul(old, w)
                new = Tanh(product)
            }>
        }""",
        w=normal(32, 32, scale=0.2),
    )
    options = {"precision": "int8", "calibration": {"x": ROWS}, "relative_l2": 0.04}
    built = runner.check(model, {"x": ROWS[:16]}, **options)
    assert any("int8" in kernel["types"] for kernel in built["kernels"])


def with_value(value):
    spoilt = ROWS.copy()
    spoilt[20, 3] = value
    return spoilt


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (
            {"x": with_value(np.nan)},
            "'x' in the calibration file 'bad.npz' holds NaN, first at [20, 3]",
        ),
        (
            {"x": with_value(np.inf)},
            "on sample 1 of the calibration file 'bad.npz', an operand of node 'up' is not finite",
        ),
        ({"x": ROWS[:0]}, "'bad.npz' holds no sample"),
        ({"x": ROWS[:20]}, "has the shape [20, 32], which is no stack of the model's [16, 32]"),
        ({"x": ROWS.T}, "has the shape [32, 64]"),
        ({"x": ROWS.ravel()}, "has the shape [2048]"),
        ({"z": ROWS}, "lacks the input 'x'; it has ['z']"),
        ({"x": ROWS.astype(str)}, "but the model takes float32"),
    ],
)
def test_bad_samples_are_refused(folder, arrays, message):
    np.savez("bad.npz", **arrays)
    outcome = build("--precision int8 --calibration bad.npz")
    assert outcome.status == 1
    assert message in outcome.err
    assert not (folder / "m.gfxpack").exists()


def test_a_sample_that_the_inputs_type_cannot_hold_is_refused(tmp_path):
    model = parse_model(
        "(uint8[4, 32] x) => (y) { wide = Cast<to=1>(x)  y = MatMul(wide, w) }", w=normal(32, 8)
    )
    settings = {"precision": "int8", "calibration": [{"x": np.full((4, 32), 300)}]}
    with pytest.raises(gfxpack.Error, match="holds 300, which does not fit the model's uint8"):
        gfxpack.build(model, targets=["gfx1151"], output=tmp_path / "m.gfxpack", **settings)


@pytest.mark.parametrize("precision", ["int8", "bf16"])
def test_every_file_of_a_folder_must_be_of_use(folder, precision):
    (folder / "samples").mkdir()
    np.savez("samples/a.npz", x=ROWS)
    np.savez("samples/b.npz", input=ROWS)
    flags = f"--precision {precision} --calibration samples"
    assert "b.npz' lacks the input 'x'; it has ['input']" in build(flags).err
    (folder / "samples/b.npz").unlink()
    np.save("samples/c.npy", ROWS)
    assert "c.npy' is not a .npz file" in build(flags).err


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--precision int8", 2, "needs sample inputs"),
        ("--precision int8 --calibration absent.npz", 1, "'absent.npz': it is missing"),
        ("--precision int8 --calibration m.onnx", 1, "is not a .npz file"),
        ("--precision int8 --calibration empty", 1, "holds no .npz file"),
        ("--precision int8 --calibration samples.npz --estimator best", 2, "use mse, minmax or"),
        ("--precision int4 --group-size 48", 2, "use 16, 32, 64, 128 or 256"),
        ("--precision fp16 --keep-fp32 head*", 2, "'head*' matches no node"),
        ("--precision fp8 -t gfx942", 0, "only the weights are fp8"),
    ],
)
def test_flags_are_checked(folder, flags, status, message):
    (folder / "empty").mkdir()
    outcome = build(flags)
    assert outcome.status == status
    assert message in outcome.err


@pytest.mark.parametrize(
    ("calibration", "message"),
    [
        (iter(()), "has no samples"),
        (iter(lambda: {"x": 0}, None), "more than 10000 samples"),
        ([{"x": [[1], [2, 3]]}], "regular arrays"),
        ({"x": ROWS[:1]}, r"at least 2 sample\(s\), not 1"),
        (7, "a path or an iterable"),
    ],
)
def test_bad_iterables_are_refused(calibration, message):
    with pytest.raises(gfxpack.Error, match=message):
        gfxpack.build(
            two_layers(rows=1),
            targets=["gfx1151"],
            precision="int8",
            calibration=calibration,
            output="b",
        )
