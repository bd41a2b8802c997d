"""Merged calls give what the separate ones give, and the cost model takes those that pay."""

from dataclasses import replace
from functools import partial

import numpy as np
import onnx
import pytest

import gfxpack_runtime
from gfxpack._autotune import choice, choose_merges, merges
from gfxpack._driver.fusing import fuse_graph, merge_entries
from gfxpack._ir import dtypes, ops
from gfxpack._ir import index as ix
from gfxpack._ir.tensor import apply
from gfxpack._kernels import generate, rank, source_of
from gfxpack._lowering.chains import chain_calls
from gfxpack._lowering.merging import Merge, Merger
from gfxpack._options import Options
from gfxpack._targets import resolve
from gfxpack_runtime._bundle.manifest import read_manifest
from gfxpack_runtime._candidate_timing.campaign import time_candidates
from gfxpack_runtime._candidate_timing.record import Measurement, add_measurements
from support.command import succeed
from support.graphs import Executor, calls, f16, f32, graph, i64, layer_norm, relu, sample, weights
from support.merging import merging_all
from support.models import normal, parse_model
from support.networks import conv, dense

ROWS = ix.symbol("rows", 1, 70)


@pytest.fixture
def check(executor):
    """Makes the longest merges of one kind that fit, whatever they cost, and checks the results."""
    if executor.target.is_cpu:
        pytest.skip("a CPU merges no calls")

    def check_merged(kind, launches, subject, *samples, **options):
        if kind not in merges.merge_kinds(executor.target):
            pytest.skip("the target does not fold norms")
        with merging_all(executor.target, [kind]):
            program = executor.check(subject, *samples, **{"precision": "fp16", **options})
        assert len(program.steps) == launches

    return check_merged


def affine(x):
    return x * (weights(x.shape[-1], seed=1) * 0.3 + 1) + weights(x.shape[-1], seed=2)


def wide(x):
    return x.cast(dtypes.f32)


def pre_norm(x):
    return relu(dense(affine(layer_norm(wide(x))), 72))


def post_norm(x):
    normalised = affine(layer_norm(wide(x)))
    return dense(relu(dense(normalised, 2 * x.shape[-1])), x.shape[-1]) + normalised


def post_norms(x, norm=layer_norm):
    """Each residual is a norm of what a kernel has stored, so its reader can compute it again."""
    x = dense(wide(x), 64) + 2
    for seed in range(2):
        x = affine(norm(x))
        x = dense(relu(dense(x, 48, seed=seed)), 64, seed=seed) + x
    return dense(x, 8)


def rms_norm(x):
    return x * apply("rsqrt", (x * x).sum(-1, keepdims=True) / x.shape[-1] + 1e-6)


def gated(x):
    x = wide(x)
    normalised = x * apply("rsqrt", (x * x).sum(-1, keepdims=True) / 96 + 1e-6) * weights(96)
    return apply("sigmoid", dense(normalised, 48, seed=1)) * dense(normalised, 48, seed=2)


def bottleneck(x, stride=1):
    x = conv(x, 16, 1)
    expanded = relu(conv(x, 48, 1))
    y = conv(relu(conv(expanded, 48, 3, stride, groups=48)), 16, 1, seed=1)
    y = y + x if stride == 1 else y
    return relu(conv(y, 40, 1, seed=2)), y


def mlp(x):
    return dense(relu(dense(x, 104)), 24, seed=1)


def squeeze_and_excite(x):
    pooled = x.sum((2, 3), keepdims=True) / 30
    return conv(x * apply("sigmoid", conv(relu(conv(pooled, 8, 1)), 32, 1)), 16, 1)


@pytest.mark.parametrize(
    ("function", "shape", "launches"),
    [
        (pre_norm, (37, 200), 1),
        (pre_norm, (2, 9, 1032), 1),
        (post_norm, (50, 64), 2),
        (gated, (19, 96), 1),
    ],
)
def test_a_norm_folds_into_its_product(check, function, shape, launches):
    check("norm", launches, graph(function, f16[shape]))


@pytest.mark.parametrize("norm", [layer_norm, rms_norm])
def test_a_residual_is_computed_again_from_the_statistics_of_its_rows(check, norm):
    subject = graph(partial(post_norms, norm=norm), f16[ROWS, 64])
    check("norm", 6, subject, *(sample(subject, rows=n) for n in (1, 70)))


def test_a_folded_norm_finishes_each_row_once():
    target = resolve("sm_90")
    with merging_all(target, ["norm"]):
        options = Options(precision="fp16")
        fused = replace(fuse_graph(graph(pre_norm, f16[64, 128]), options), targets=(target,))
        (call,) = merge_entries({"main": [fused]}, options)["main"][0].fusion.calls
    # A lane has results in eight rows, but sums only one.
    tiling = {"m": 64, "n": 32, "k": 128, "waves_m": 1, "waves_n": 4, "waves_k": 1}
    config = replace(rank(call.group, target, 1)[0].config, **tiling)
    source = source_of(generate(call.group, target, config), target).rpartition("KERNEL(")[2]
    assert source.count("sqrt(") == 1


def test_a_folded_norm_takes_any_number_of_rows(check):
    subject = graph(post_norm, f16[ROWS, 64])
    check("norm", 2, subject, *(sample(subject, rows=n) for n in (1, 33, 70)))


@pytest.mark.parametrize("rows", ["large mean", "flat", "outlier first", "tiny", "huge"])
def test_a_folded_norm_loses_no_digits(check, rows):
    x = np.random.default_rng(0).standard_normal((24, 256))
    x = {
        "large mean": x + 300,
        "flat": x[:, :1] * 5000 + 0 * x,
        "outlier first": np.concatenate([x[:, :1] + 3000, x[:, 1:]], 1),
        "tiny": x * 3e-3,
        "huge": np.clip(x * 2e4, -6e4, 6e4),
    }[rows]
    check("norm", 1, graph(pre_norm, f16[24, 256]), {"x0": x.astype(np.float16)})


@pytest.mark.parametrize(
    "function",
    [
        lambda x: dense(relu(layer_norm(wide(x))), 64),
        lambda x: dense(layer_norm(wide(x), 0), 64),
        lambda x: dense(layer_norm(wide(x)), 64) + layer_norm(wide(x)),
        lambda x: dense(wide(x) / apply("abs", wide(x)).max(1, keepdims=True), 64),
        lambda x: dense(layer_norm(wide(x)) * wide(x), 64),
    ],
    ids=["rectified", "columns", "read again", "maximum", "gated"],
)
def test_what_is_no_plain_norm_is_not_folded(function):
    fusion = fuse_graph(graph(function, f16[64, 64]), Options(precision="fp16")).fusion
    assert Merger(fusion).merged(Merge("norm", len(fusion.calls) - 2, 2)) is None


@pytest.mark.parametrize(
    ("function", "kind", "launches"),
    [
        (mlp, f32[75, 40], 1),
        (lambda x: dense(gated(x), 20), f16[19, 96], 1),
        (lambda x: conv(relu(conv(x, 24, 3)), 50, 1), f32[2, 8, 7, 9], 1),
        (bottleneck, f32[1, 8, 12, 12], 2),
        (lambda x: bottleneck(x, 2), f32[2, 8, 13, 9], 2),
        (squeeze_and_excite, f32[1, 32, 5, 6], 2),
    ],
    ids=["mlp", "gated", "convolutions", "bottleneck", "strided", "excite"],
)
def test_a_chain(check, function, kind, launches):
    check("chain", launches, graph(function, kind))


def test_a_chain_takes_any_number_of_rows_in_fp32(check):
    subject = graph(mlp, f32[ROWS, 40])
    check("chain", 1, subject, *(sample(subject, rows=n) for n in (1, 33, 70)), precision=None)


def test_blocks_that_share_rows_write_all_of_a_kept_link(check):
    def function(x):
        hidden = relu(dense(x, 24))
        return dense(hidden, 600), dense(hidden.transpose((1, 0)), 8)

    check("chain", 2, graph(function, f32[40, 16]))


def test_a_chain_reports_an_overflow_of_its_link(check, executor):
    subject = graph(mlp, f32[32, 40])
    check("chain", 1, subject)
    with pytest.raises(gfxpack_runtime.Error, match="passed 65504"):
        executor.run({"x0": np.full((32, 40), 6e4, np.float32)})


def test_a_chain_reports_a_bad_index(check, executor):
    def function(ids):
        rows = ops.gather(weights(100, 32), [ids.reshape((20, 1)), ops.iota((32,), lambda x: x[0])])
        return dense(layer_norm(rows), 16)

    check("chain", 1, graph(function, i64[20]))
    with pytest.raises(gfxpack_runtime.Error, match="out of range"):
        executor.run({"x0": np.full(20, 100)})


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("kind", "function", "shape", "launches"),
    [("norm", post_norm, f16[45, 136], 2), ("chain", bottleneck, f32[1, 8, 14, 14], 2)],
    ids=["norm", "chain"],
)
def test_random_configurations(check, monkeypatch, kind, function, shape, launches, seed):
    def shuffled(group, target, _):
        found = rank(group, target, 300)
        return [found[n] for n in np.random.default_rng(seed).permutation(len(found))[:20]]

    monkeypatch.setattr(choice, "rank", shuffled)
    check(kind, launches, graph(function, shape))


def test_a_chain_overwrites_a_shortcut_only_if_no_blocks_share_rows(check):
    def layers(x, columns):
        x = relu(conv(x, 32, 1))
        y = relu(conv(conv(x, 8, 3), 32, 1) + x)
        return conv(conv(y, columns, 1), 32, 3) + y

    def overwrites(subject):
        fusion = fuse_graph(subject, Options(precision="fp16")).fusion
        return len(Merger(fusion).merged(Merge("chain", 2, 2)).overwrites)

    narrow, broad = (graph(partial(layers, columns=n), f32[1, 8, 48, 48]) for n in (24, 200))
    assert (overwrites(narrow), overwrites(broad)) == (1, 0)
    check("chain", 3, narrow)


def test_the_guard_of_fp16_sums_spares_the_links(tmp_path):
    executor = Executor("gfx900", "emu:gfx900", tmp_path)
    with merging_all(executor.target):
        program = executor.check(
            graph(lambda x: bottleneck(x)[0], f32[1, 8, 12, 12]), precision="fp16", relative_l2=1e-2
        )
    assert len(program.steps) == 2


def test_a_product_that_needs_other_rows_is_no_chain():
    subject = graph(lambda x: conv(relu(conv(x, 16, 1)), 16, 3), f32[1, 16, 12, 12])
    assert Merger(fuse_graph(subject, Options()).fusion).merged(Merge("chain", 0, 2)) is None


def chosen(subject, target, measured=()):
    fused = fuse_graph(subject, Options(precision="fp16"))
    return choose_merges(fused.merger, fused.keys, resolve(target), measured)


def test_a_chain_renumbers_the_places_of_a_store_with_its_slot():
    first, last = calls(graph(lambda x: dense(relu(dense(x, 64)), 32, seed=1), f32[40, 48]))
    (store,), place = last.group.stores, last.group.weight_slots[0]
    last = replace(last, group=replace(last.group, stores=(replace(store, places=(place,)),)))
    chain = chain_calls([first, last], outside=last.writes)
    (store,) = chain.group.stores
    assert [chain.buffers[x] for x in store.places] == [last.buffers[place]]


def test_the_cost_model_merges_only_what_pays():
    def large(x):
        return dense(relu(dense(x, 1024)), 1024, seed=1)

    assert chosen(graph(mlp, f32[512, 40]), "gfx1151") == (Merge("chain", 0, 2),)
    assert chosen(graph(mlp, f32[512, 40]), "cpu") == ()
    assert chosen(graph(large, f32[64, 1024]), "gfx1151") == ()


def test_calls_that_were_tuned_apart_stay_apart():
    subject = graph(mlp, f32[512, 40])
    assert chosen(subject, "gfx1151", fuse_graph(subject, Options(precision="fp16")).keys) == ()


def test_a_link_of_three_bytes_is_not_read_past_what_was_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse_model("(float[3,3] x) => (y) { y = Det(x) }"), "det.onnx")
    succeed("build", "det.onnx", "--target", "gfx1151", "-o", "det.gfxpack")
    assert "chain_" in succeed("inspect", "det.gfxpack", "--kernels")
    assert "Verified 1 target" in succeed("verify", "det.gfxpack", "--model", "det.onnx")


def test_verify_tuning_and_reports_with_targets_that_merge_differently(tmp_path, monkeypatch):
    text = """(float[96, 24] x) => (float[96, 768] y) {
        a = MatMul(x, u) b = Relu(a) c = MatMul(b, v) d = Tanh(c)
        e = LayerNormalization(d, gamma, beta) y = MatMul(e, w)
    }"""
    sizes = {"u": (24, 32), "v": (32, 1024), "gamma": (1024,), "beta": (1024,), "w": (1024, 768)}
    model = parse_model(text, **{name: normal(*x, scale=0.2) for name, x in sizes.items()})
    monkeypatch.chdir(tmp_path)
    onnx.save(model, "model.onnx")
    flags = ("model.onnx", "--precision", "fp16", "--target", "gfx1151")
    succeed("build", *flags, "--target", "cpu", "-o", "out", "--dump", "dump")
    programs = {x["target"]: x for x in read_manifest("out")["entries"][0]["programs"]}
    assert programs["gfx1151"]["recipe"]["merges"] == [["chain", 0, 2], ["norm", 2, 2]]
    assert [len(x["steps"]) for x in (programs["gfx1151"], programs["cpu"])] == [2, 4]
    verified = succeed("verify", "out", "--model", "model.onnx", "--no-check")
    assert verified.splitlines()[-1].startswith(("Verified 2 targets. Skipped: cpu-", "Verified 3"))
    assert "not tested" not in verified
    assert "part on" in succeed("show", *flags, "--after", "lowering")


def test_a_record_chooses_the_configuration_of_a_chain(tmp_path, monkeypatch):
    text = (
        "(float[64, 24] x) => (float[64, 16] y) { a = MatMul(x, u) b = Relu(a) y = MatMul(b, v) }"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gfxpack._driver.builder.USUAL_TRIALS", 2)
    onnx.save(parse_model(text, u=normal(24, 32), v=normal(32, 16)), "model.onnx")
    flags = ("build", "model.onnx", "--precision", "fp16", "--target", "gfx1151")
    succeed(*flags, "--target", "cpu", "--tuning-bundle", "trials")
    assert time_candidates("trials", "timed", "emu:gfx1151").failures == []
    problems = read_manifest("trials")["provenance"]["tuning"].items()
    ((key, trials),) = ((key, x["trials"]) for key, x in problems if x["trials"]["gfx1151"])
    assert trials["cpu"] == []
    last = trials["gfx1151"][-1]
    add_measurements(
        "record", [Measurement(key, "gfx1151", last["source"], last["config"], "a", 1)]
    )
    succeed(*flags, "--tuning", "record", "-o", "out")
    assert "measured" in succeed("inspect", "out", "--kernels")


@pytest.mark.parametrize("is_residual", [True, False])
def test_no_merge_raises_the_peak_of_the_arena(monkeypatch, is_residual):
    def layers(x):
        normalised = layer_norm(dense(x, 384))
        hidden = relu(dense(normalised, 1536))
        if is_residual:
            return dense(dense(hidden, 384) + normalised, 8)
        return dense(hidden, 16), ops.matmul(normalised, normalised.transpose((1, 0))).max(1)

    def peak(fusion):
        merger = Merger(fusion)
        return max(merger.live_bytes(call, n) for n, call in enumerate(fusion.calls))

    def merged():
        return fused.merged(choose_merges(fused.merger, fused.keys, resolve("gfx1151")))

    fused = fuse_graph(graph(layers, f32[128, 64]), Options(precision="fp16"))
    statistics = is_residual * 2 * 128 * 4
    assert peak(merged().fusion) <= peak(fused.fusion) + statistics
    assert (Merge("norm", 1, 2) in merged().merges) == is_residual
    monkeypatch.setattr(merges, "_MOST_ARENA_GROWTH", 2)
    assert Merge("norm", 1, 2) in merged().merges
