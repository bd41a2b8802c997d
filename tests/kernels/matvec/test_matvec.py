"""Matrix-vector products on GPUs."""

import numpy as np
import pytest

from gfxpack._ir import dtypes, ops
from gfxpack._ir import index as ix
from gfxpack._ir.interpreter import interpret
from gfxpack._ir.tensor import apply
from gfxpack._kernels import generate, rank, source_of
from gfxpack._targets import resolve
from support import nibbles
from support.graphs import Executor, calls, f16, f32, graph, i64, layer_norm, sample, weights


def times(x, rows, seed=0):
    matrix = weights(rows, x.shape[-1], seed=seed) * x.shape[-1] ** -0.5
    return ops.matmul(x, matrix.transpose((1, 0)))


def rms_norm(x):
    return x * apply("rsqrt", (x * x).sum(-1, keepdims=True) / x.shape[-1] + 1e-5)


def gated(x, rows):
    return apply("sigmoid", times(x, rows)) * times(x, rows, seed=1)


def kinds(program):
    return [kernel.symbol.partition("_")[0] for kernel in program.kernels]


@pytest.mark.parametrize(
    ("rows", "columns", "fields"),
    [
        (251, 576, {"threads_per_row": 32, "steps": 2}),  # Spare rows and spare columns.
        (264, 512, {"threads_per_row": 128, "rows": 8, "steps": 4}),
        (96, 1536, {"threads_per_row": 192, "rows": 2}),  # A team of three or six waves.
        (4104, 32, {"threads_per_row": 8, "rows": 8}),  # Each lane is left with one row.
    ],
)
def test_rows_and_columns_are_shared_out(executor, choose, rows, columns, fields):
    if executor.target.is_cpu:
        pytest.skip("a CPU's thread adds a whole row by itself")
    choose(**fields)
    subject = graph(lambda x, y: times(x, rows) + y, f32[1, columns], f32[1, rows])
    assert kinds(executor.check(subject)) == ["matvec"]


@pytest.mark.parametrize(
    ("precision", "tolerance"),
    [(None, 1e-6), ("fp16", 2e-3), ("bf16", 1e-2), ("int8", 2e-2), ("int4", 0.2), ("mxfp4", 0.2)],
)
def test_a_norm_and_a_gate_share_the_kernel(executor, precision, tolerance):
    subject = graph(lambda x: gated(rms_norm(x) * weights(576), 240), f32[1, 576])
    program = executor.check(subject, precision=precision, relative_l2=tolerance)
    assert kinds(program) == ["matvec"]


def test_a_norm_of_two_passes_joins_a_product_of_4_bit_weights(executor):
    subject = graph(lambda x: times(layer_norm(x.cast(dtypes.f32)), 136), f16[1, 1024])
    program = executor.check(subject, precision="int4", relative_l2=0.2)
    assert kinds(program) == ["matvec"]


def test_amd_adds_the_products_of_4_bit_weights_in_fp32(executor):
    if "v_dot2_f32_f16" not in {x.name for x in executor.target.matrix}:
        pytest.skip("this target has no such dot product")
    random = np.random.default_rng(0)
    values, zeros = random.integers(0, 16, (256, 512)), random.integers(0, 16, (256, 16))
    scales = random.integers(1, 4, zeros.shape)
    rows = nibbles.grouped(values, 32, zero=nibbles.nibbles(zeros), scale=np.float16(scales))
    executor.build(graph(lambda x: nibbles.times(x.cast(dtypes.f32), rows), f16[1, 512]))
    x = random.integers(-500, 500, (1, 512))  # Every sum is a whole number that only fp32 holds.
    (result,) = executor.run({"x0": np.float16(x)}).values()
    exact = (values - zeros.repeat(32, 1)) * scales.repeat(32, 1)
    np.testing.assert_array_equal(result, x @ exact.T)


@pytest.mark.parametrize("size", [1e-6, 1e-4, 1.999, 65000])
def test_4_bit_weights_meet_vectors_of_any_size_in_fp16(executor, size, tmp_path):
    if executor.device.startswith("emu"):  # It needs a GPU that has no fp32 dot product.
        executor = Executor("gfx1010", "emu:gfx1010", tmp_path)
    rows = nibbles.seeded(256, 512, 32, ["zero", "scale"])
    subject = graph(lambda x: nibbles.times(x.cast(dtypes.f32), rows), f16[1, 512])
    executor.build(subject)
    inputs = {"x0": np.float16(size * np.random.default_rng(0).uniform(0.5, 1, (1, 512)))}
    (result,), (expected,) = executor.run(inputs).values(), interpret(subject, inputs).values()
    assert np.linalg.norm(result - expected) < 2e-3 * np.linalg.norm(expected)


@pytest.mark.parametrize(("gain", "in_pairs"), [(1, True), (1e5, False)])
def test_a_normalised_vector_is_rounded_to_fp16_only_if_it_fits(gain, in_pairs):
    subject = graph(lambda x: times(rms_norm(x) * (weights(2048) * gain), 2100), f32[1, 2048])
    (call,), target = calls(subject, precision="int4"), resolve("gfx1151")
    kernel = generate(call.group, target, rank(call.group, target, 1)[0].config)
    assert ("narrow::dot_nibbles" in kernel.function.calls) == in_pairs


@pytest.mark.parametrize(("precision", "kind"), [("fp16", "f16, 8"), ("int4", "u32, 4")])
def test_weights_are_the_first_to_leave_the_caches(precision, kind):
    subject = graph(lambda x: times(x, 256), f32[1, 1024])
    (call,), target = calls(subject, precision=precision), resolve("sm_90")
    kernel = generate(call.group, target, rank(call.group, target, 1)[0].config)
    assert f"load_once<vec<{kind}>>" in source_of(kernel, target)


def test_a_normalised_vector_that_lds_cannot_hold_takes_the_general_kernel():
    subject = graph(lambda x: times(rms_norm(x) * (weights(16384) * 1e5), 16), f32[1, 16384])
    *_, call = calls(subject, precision="int4")
    target = resolve("gfx1151")
    kernel = generate(call.group, target, rank(call.group, target, 1)[0].config)
    assert kernel.function.lds_bytes <= target.lds_bytes


def test_the_vector_may_be_a_row_of_a_table(executor):
    def looked_up(ids):
        row = ops.gather(weights(9, 512), [ids, ops.iota([512], lambda at: at[0])])
        return times(rms_norm(row), 256)

    subject = graph(looked_up, i64[1, 1])
    assert kinds(executor.check(subject, {"x0": sample(subject)["x0"] % 9})) == ["matvec"]


def test_each_batch_has_a_vector_and_a_matrix_of_its_own(executor):
    batch = ix.symbol("batch", 1, 5)
    subject = graph(lambda x, y: (x * y).sum(2), f32[batch, 1, 256], f32[batch, 120, 256])
    program = executor.check(subject, *(sample(subject, batch=n) for n in (1, 3, 5)))
    assert set(kinds(program)) == {"matvec"}
