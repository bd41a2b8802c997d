"""Folded heads and split keys give what the plain kernel gives, and load the cache only once."""

import numpy as np
import pytest

import gfxpack_runtime
from gfxpack._autotune import choice, rank_implementations
from gfxpack._ir import index as ix
from gfxpack._ir import ops
from gfxpack._ir.tensor import apply
from gfxpack._lowering import implementations
from gfxpack._targets import resolve
from support.attention import LOWEST, added, attention, band, selected, zero_for_nan
from support.graphs import bf16, boolean, calls, f16, f32, graph, sample, softmax, weights


@pytest.fixture
def target(first_target):
    """These take long, and `test_choices.py` of attention's kernels covers the other targets."""
    return first_target


def types(queries, keys, heads=2, shared=1, kind=f32, size=32):
    return kind[heads, queries, size], *[kind[heads // shared, keys, size]] * 2


@pytest.fixture
def check(monkeypatch, executor):
    """Holds the last implementation whose name has `word` in it to the interpreter."""

    def check_as(word, subject, *samples, **options):
        if executor.target.is_cpu and word == "split_keys":
            pytest.skip("a CPU does not split keys")

        def only(*problem):
            offered = implementations(*problem)
            return [x for x in offered if word in x.name.split()[-1]][-1:] or offered[:1]

        monkeypatch.setattr(choice, "implementations", only)
        program = executor.check(subject, *samples, **options)
        assert any(word in kernel.info["implementation"] for kernel in program.kernels)

    return check_as


@pytest.mark.parametrize("word", ["fold_heads", "split_keys"])
def test_each_head_keeps_its_own_bias_and_place(check, word):
    def layer(q, k, v, bias):
        heads = attention(q, k, v, lambda x: selected(x + bias, band(x, 520)))
        return heads.transpose((1, 0, 2)).reshape((7, 192)) * weights(7, 192)

    check(word, graph(layer, *types(7, 600, 6, 3), f32[6, 7, 600]), precision="fp16")


@pytest.mark.parametrize("kind", [f16, bf16, f32], ids=lambda kind: kind.dtype.name)
def test_every_type_is_split(check, kind):
    subject = graph(attention, *types(3, 512, kind=kind, size=20))
    check("split_keys", subject, relative_l2=1e-2 if kind is bf16 else None)


def test_every_size_may_vary(check):
    batch, queries = ix.symbol("batch", 1, 2), ix.symbol("queries", 1, 5)
    subject = graph(attention, *types(queries, ix.symbol("keys", 0, 2048), 2 * batch, 2))
    sizes = (1, 1, 0), (2, 5, 1), (1, 2, 65), (1, 1, 1100)
    samples = (sample(subject, batch=b, queries=m, keys=n) for b, m, n in sizes)
    check("split_keys", subject, *samples, precision="fp16")


@pytest.mark.parametrize(
    ("fill", "weigh"), [(LOWEST, softmax), (-np.inf, softmax), (-np.inf, zero_for_nan)]
)
def test_masks_may_empty_some_parts_or_all(check, fill, weigh):
    def padded(q, k, v, is_real):
        return attention(q, k, v, lambda x: added(x, band(x, 520) & is_real, fill), weigh)

    subject = graph(padded, *types(2, 700, heads=3), boolean[3, 1, 700])
    is_real = np.arange(700) >= np.reshape([0, 690, 700], (3, 1, 1))
    check("split_keys", subject, sample(subject) | {"x3": is_real}, precision="fp16")


def test_two_columns_meet_in_the_epilogue(check):
    def gated(*qkv):
        even, odd = (ops.narrow(attention(*qkv), 2, start, 16, 2) for start in (0, 1))
        return apply("tanh", even) * odd

    check("split_keys", graph(gated, *types(2, 300, 4, 2)))


def test_an_operand_that_overflows_fp16_fails_the_run(check, executor):
    subject = graph(attention, *types(2, 300, 4, 2))
    check("split_keys", subject, precision="fp16")
    for name in subject.inputs:
        inputs = sample(subject)
        inputs[name][-1, -1, -1] = 7e4
        with pytest.raises(gfxpack_runtime.Error, match="passed 65504"):
            executor.run(inputs)


def test_heads_with_values_of_their_own_are_not_folded():
    q, k, _ = types(1, 64, 4, 2)
    (call,) = calls(graph(attention, q, k, f32[4, 64, 32]))
    assert [x.name for x in implementations(call.group, resolve("gfx1151"))] == ["plain"]


@pytest.mark.parametrize(
    ("heads", "queries", "keys", "splits"),
    [(8, 4, 16384, True), (32, 4096, 4096, False), (12, 197, 197, False), (9, 1, 64, False)],
)
def test_the_cost_model_splits_only_many_keys_of_few_queries(heads, queries, keys, splits):
    (call,) = calls(graph(attention, *types(queries, keys, heads, kind=f16, size=128)))
    for name in ("gfx1100", "gfx1201", "gfx942", "sm_90"):
        best = rank_implementations(call.group, resolve(name))[0]
        assert ("split_keys" in best.implementation.name) == splits, name


def test_the_parts_of_many_queries_take_little_more_room_than_the_operands():
    (call,) = calls(graph(attention, *types(1500, 1500, 6, kind=f16, size=64)))
    offered = {x.name for x in implementations(call.group, resolve("gfx942"))}
    assert {name for name in offered if "split_keys" in name} == {"split_keys(2)"}
