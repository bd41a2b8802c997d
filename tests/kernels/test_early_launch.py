"""A kernel that starts before the one before it has ended must touch no memory until it has."""

import re
from dataclasses import replace
from functools import partial

import pytest

import gfxpack_runtime
from gfxpack._driver.fusing import fuse_graph, merge_entries
from gfxpack._ir import dtypes, ops
from gfxpack._ir import index as ix
from gfxpack._kernels import generate, rank, source_of
from gfxpack._options import Options
from gfxpack._targets import resolve
from gfxpack._toolchain import compile_kernel
from support.graphs import calls, f16, f32, graph, i64, layer_norm, relu, sample, softmax, weights
from support.networks import NETWORKS, dense


def attention(q, k, v, bias=0):
    return ops.matmul(softmax(ops.matmul(q, k.transpose((0, 2, 1))) / 8 + bias), v)


TARGET = resolve("sm_90")
ROWS = ix.symbol("rows", 1, 300)
SUBJECTS = {
    "product": graph(
        lambda x, w, y: ops.matmul(x, w) + y, f32[200, 1024], f32[1024, 256], f32[256]
    ),
    "norm": graph(layer_norm, f32[11, 200]),
    "attention": graph(attention, *[f16[2, 300, 64]] * 3),
}
WITH_CONSTANTS = {
    "matrix-vector": graph(lambda x, y: dense(layer_norm(x), 256) + y, f32[1, 1024], f32[1, 256]),
    "product": graph(lambda x, y: dense(x.cast(dtypes.f32), 256) + y, f16[64, 1024], f32[256]),
    "norm": graph(lambda x, y: layer_norm(x * weights(200) + y), f32[11, 200], f32[200]),
    "attention": graph(partial(attention, bias=weights(2, 49, 49)), *[f32[2, 49, 32]] * 3),
}
ACCESS = re.compile(r"\b(ld|st|atom|cp\.async\.cg)\.(?!param)")


def kernel_of(name, target=TARGET):
    group = calls(SUBJECTS[name], precision="fp16")[-1].group
    return generate(group, target, rank(group, target, 1)[0].config)


@pytest.mark.parametrize("name", SUBJECTS)
def test_every_thread_waits_before_its_first_access(name):
    kernel = kernel_of(name)
    ptx = compile_kernel(source_of(kernel, TARGET), kernel.name, TARGET).assembly
    before, after = ptx.split("griddepcontrol.wait;")
    assert not ACCESS.search(before)
    assert ACCESS.search(after)
    assert set(re.findall(r"bra\S*\s+(\S+);", before)) <= set(re.findall(r"(\S+):", before))
    assert "launch_dependents" in after
    assert ".nc." not in after  # The assembler may move such a load anywhere.


def prefetched(subject):
    (call,) = calls(subject, precision="fp16")
    kernel = generate(call.group, TARGET, rank(call.group, TARGET, 1)[0].config)
    return sorted(map(int, re.findall(r"prefetch_array<(\d+)", source_of(kernel, TARGET))))


def test_a_product_prefetches_its_constants_alone():
    assert prefetched(WITH_CONSTANTS["product"]) == [256 * 4, 256 * 1024 * 2]
    assert prefetched(SUBJECTS["product"]) == []


def test_a_table_is_not_prefetched_for_a_few_of_its_rows():
    table = weights(300, 64)
    assert prefetched(graph(lambda x: x + table, f32[300, 64])) != []
    assert prefetched(graph(lambda x: x + ops.narrow(table, 0, 0, ROWS), f32[ROWS, 64])) == []


@pytest.mark.parametrize("name", WITH_CONSTANTS)
def test_only_constants_are_loaded_before_the_wait(name):
    (call,) = calls(WITH_CONSTANTS[name], precision="fp16")
    kernel = generate(call.group, TARGET, rank(call.group, TARGET, 1)[0].config)
    before = source_of(kernel, TARGET).rpartition("*status)")[2].split("wait_for_earlier")[0]
    loads = "".join(line for line in before.splitlines() if "prefetch_array" not in line)
    constants = {str(n) for n, x in enumerate(call.buffers) if x.values is not None}
    assert set() < set(re.findall(r"\bp(\d+)", loads)) <= constants
    assert ("load_once" in before) == (name == "matrix-vector")
    assert ("copy_async16" in before) == (name == "product")


@pytest.mark.parametrize(("rows", "is_at_once"), [(64, True), (65536, False)])
def test_only_a_small_product_starts_the_next_kernel_before_its_loop(rows, is_at_once):
    (call,) = calls(graph(lambda x: dense(x, 256), f32[rows, 2048]), precision="fp16")
    kernel = generate(call.group, TARGET, rank(call.group, TARGET, 1)[0].config)
    source = source_of(kernel, TARGET).rpartition("KERNEL(")[2]
    assert (source.index("start_next_kernel") < source.index("for (")) == is_at_once


def test_merged_calls_know_exactly_which_slots_are_constants():
    options = Options(precision="fp16")
    for name in ("encoder", "bottleneck"):
        fused = replace(fuse_graph(NETWORKS[name], options), targets=(TARGET,))
        (merged,) = merge_entries({"main": [fused]}, options)["main"]
        assert len(merged.fusion.calls) < len(fused.fusion.calls)
        for call in merged.fusion.calls:
            constants = (n for n, x in enumerate(call.buffers) if x.values is not None)
            assert call.group.weight_slots == tuple(constants)


def test_equal_products_share_no_kernel_if_only_one_has_constant_weights():
    given = graph(lambda x, w: (x * w).sum(1), f32[1, 1024], f32[256, 1024])
    known = graph(lambda x: (x * weights(256, 1024)).sum(1), f32[1, 1024])
    (first,), (second,) = (calls(x) for x in (given, known))
    assert first.group.slots == second.group.slots
    assert first.group.signature != second.group.signature


def test_a_kernel_whose_rows_vary_finds_its_tile_before_it_waits():
    subject = graph(ops.matmul, f16[ROWS, 1024], f16[1024, 256])
    (call,) = calls(subject)
    kernel = generate(call.group, TARGET, rank(call.group, TARGET, 1)[0].config)
    before, after = source_of(kernel, TARGET).rpartition("KERNEL(")[2].split("wait_for_earlier")
    assert re.findall(r"\((status|p\d+) \+ (\w+)", before) == [("status", "4")]
    assert "block_x" not in after
    assert before.count("{") - before.count("}") == 2  # Only the blocks that have a tile wait.


def test_the_error_word_is_read_after_the_wait():
    subject = graph(lambda x, ids: ops.gather(x, [ids]), f32[10], i64[ROWS])
    (call,) = calls(subject)
    kernel = generate(call.group, TARGET, rank(call.group, TARGET, 1)[0].config)
    before, after = source_of(kernel, TARGET).split("wait_for_earlier_kernels();")
    assert "(status)" not in before
    assert "(status)" in after


def test_other_targets_and_huge_grids_do_not_wait():
    (call,) = calls(graph(relu, f16[1 << 26]))
    huge = generate(call.group, TARGET, rank(call.group, TARGET, 1)[0].config)
    assert "wait_for_earlier_kernels();" not in source_of(huge, TARGET)
    target = resolve("gfx942")
    assert "wait_for_earlier" not in source_of(kernel_of("product", target), target)


def test_dependent_kernels_give_the_same_results_in_every_replay(executor):
    def network(x):
        for seed in range(4):
            x = layer_norm(x + dense(relu(dense(x, 96, seed)), 64, seed))
        return x

    subject = graph(network, f32[70, 64])
    inputs = sample(subject)
    executor.check(subject, inputs, precision="fp16")
    runs = 3 if executor.device.startswith("emu") else 200
    with gfxpack_runtime.load(executor.path, executor.device) as model:
        # Another input in between leaves wrong values for a kernel that reads too early.
        given = inputs, {name: -x for name, x in inputs.items()}
        results = [model.run(given[n % 2])["y0"].tobytes() for n in range(runs)]
    assert len(set(results[::2])) == len(set(results[1::2])) == 1


@pytest.mark.parametrize("graphs", [False, True])
def test_every_kernel_sees_the_sizes_of_its_own_run(executor, graphs):
    subject = graph(lambda x: layer_norm(x + dense(relu(dense(x, 96)), 64)), f32[ROWS, 64])
    given = [sample(subject, rows=rows) for rows in (129, 256, 3)]
    executor.check(subject, *given, precision="fp16")
    runs = 6 if executor.device.startswith("emu") else 600
    with gfxpack_runtime.load(executor.path, executor.device, graphs=graphs) as model:
        results = [model.run(given[n % 3])["y0"].tobytes() for n in range(runs)]
    assert len(set(results)) == 3
