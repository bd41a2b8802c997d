"""Each main loop gives the same sums, over any range of steps. The emulator checks for races."""

import re
from itertools import groupby

import numpy as np
import pytest

from gfxpack._codegen.thread import Thread
from gfxpack._codegen.tile.grid import by_partition
from gfxpack._ir import index as ix
from gfxpack._ir import ops
from gfxpack._kernels import generate, rank, source_of
from gfxpack._kernels.gemm.emitter import GemmBlock
from gfxpack._targets import resolve
from gfxpack._toolchain import compile_kernel
from support.graphs import Executor, assert_agree, calls, f16, graph, sample
from support.networks import conv_of_pixels

K = ix.symbol("k", 1, 2000)


def product(m, n, k):
    return graph(lambda a, b: ops.matmul(a, b.transpose((1, 0))), f16[m, k], f16[n, k])


@pytest.fixture
def gpu(executor):
    if executor.target.is_cpu:
        pytest.skip("a CPU's products have no schedule")
    return executor


@pytest.fixture
def cdna3(tmp_path):
    return Executor("gfx942", "emu:gfx942", tmp_path)


@pytest.fixture(params=["gfx942", "gfx950"])
def cdna(tmp_path, request):
    """Their direct loads move 4 and 16 bytes."""
    return Executor(request.param, f"emu:{request.param}", tmp_path)


def main_loop_of(name, **fields):
    """The mnemonics and operands of the loop of a large product's best such configuration."""
    target, (call,) = resolve(name), calls(product(512, 512, 2048))
    offered = (x.config for x in rank(call.group, target, None))
    config = next(x for x in offered if all(getattr(x, k) == fields[k] for k in fields))
    kernel = generate(call.group, target, config)
    assembly = compile_kernel(source_of(kernel, target), kernel.name, target).assembly
    loop = assembly.partition("Inner Loop Header")[2].partition("s_cbranch")[0]
    return re.findall(r"^\t(\w.*)", loop, re.MULTILINE)


def check_ranges(executor, choose, monkeypatch, **fields):
    """Row `t` of the tiles runs from step `t` up to step 5: long, short and empty loops."""
    side, subject = 32, product(7 * 32 - 3, 40, K)
    choose(m=side, **fields)
    whole = GemmBlock.steps
    monkeypatch.setattr(
        GemmBlock, "steps", lambda block: (block.top // side, ix.minimum(whole(block)[1], 5))
    )
    (kernel,) = executor.build(subject, cache=False).kernels
    step = kernel.info["config"]["k"]
    for k in (7 * step, 3 * step - 5):
        inputs = sample(subject, k=k)
        a, b = (x.astype(np.float32) for x in inputs.values())
        row, column = np.indices(a.shape)
        a *= (row // side <= column // step) & (column // step < 5)
        assert_agree(executor.run(inputs), {"y0": (a @ b.T).astype(np.float16)}, 2e-3)


@pytest.mark.parametrize("schedule", ["plain", "register_prefetch"])
@pytest.mark.parametrize("deepest", [False, True], ids=["fewest stages", "most stages"])
def test_a_loop_that_starts_and_ends_elsewhere(gpu, choose, monkeypatch, schedule, deepest):
    stages = gpu.target.max_stages if deepest else 1 + gpu.target.async_copy
    check_ranges(gpu, choose, monkeypatch, schedule=schedule, stages=stages, waves=2, waves_k=1)


@pytest.mark.parametrize("schedule", ["interleaved", "direct_weights", "direct_to_registers"])
def test_an_interleaved_loop_over_any_range(gpu, choose, monkeypatch, schedule):
    if not gpu.target.timing:
        pytest.skip("only AMD GPUs interleave")
    check_ranges(gpu, choose, monkeypatch, schedule=schedule, waves=2)


def test_direct_loads_over_any_range(cdna, choose, monkeypatch):
    check_ranges(cdna, choose, monkeypatch, schedule="direct_to_lds", waves=2)


def test_direct_loads_leave_zeros_in_the_padding_of_a_convolution(cdna, choose):
    choose(schedule="direct_to_lds", m=48, waves=4, waves_k=1)
    cdna.check(graph(lambda x: conv_of_pixels(x, 40), f16[1, 9, 10, 24]))


def test_an_interleaved_loop_has_no_long_run_of_accesses():
    tile = {"m": 128, "n": 128, "k": 64, "waves": 4, "waves_k": 1, "stages": 2}

    def longest_run(schedule):
        loop = main_loop_of("gfx942", schedule=schedule, **tile)
        kinds = [x.startswith("v_") for x in loop if x.startswith(("v_mfma", "ds_", "buffer_"))]
        return max(len(list(run)) for is_product, run in groupby(kinds) if not is_product)

    assert longest_run("interleaved") <= 3 < 8 <= longest_run("register_prefetch")


@pytest.mark.parametrize(("name", "load"), [("gfx942", "dword "), ("gfx950", "dwordx4 ")])
def test_direct_loads_pass_no_register_and_are_awaited_once_in_a_step(name, load):
    loop = main_loop_of(name, schedule="direct_to_lds", m=64, n=64, waves=4)
    loads = [x for x in loop if x.startswith("buffer_load")]
    assert loads
    assert all(load in x and x.endswith(" lds") for x in loads)
    assert not any(x.startswith("ds_write") for x in loop)
    assert not any("vmcnt" in x for x in loop[loop.index(loads[0]) :])


def test_operands_that_skip_lds_need_no_barrier():
    loop = main_loop_of("gfx1201", schedule="direct_to_registers")
    assert any(x.startswith("v_wmma") for x in loop)
    assert not any(x.startswith(("ds_", "s_barrier")) for x in loop)


@pytest.mark.parametrize("count", [9, 16, 23, 100])
def test_each_part_of_l2_gets_consecutive_tiles(count):
    code = Thread(64, resolve("gfx942"), ())
    code.lower = code.bind = lambda number, *_, **__: number
    numbers = [by_partition(code, block, count) for block in range(count)]
    assert [x for part in range(8) for x in numbers[part::8]] == list(range(count))


def test_tiles_are_renumbered_by_xcd_for_any_size(cdna3, choose):
    choose(m=16, n=16)
    subject = product(ix.symbol("m", 1, 200), 40, 32)
    cdna3.build(subject)
    for m in (1, 37, 128, 200):
        inputs = sample(subject, m=m)
        a, b = (x.astype(np.float32) for x in inputs.values())
        assert_agree(cdna3.run(inputs), {"y0": (a @ b.T).astype(np.float16)}, 2e-3)


def test_ping_pong_over_any_range(cdna3, choose, monkeypatch):
    check_ranges(cdna3, choose, monkeypatch, schedule="ping_pong", k=64, waves_k=1)


def test_ping_pong_keeps_its_products_between_the_changes_of_priority():
    target, (call,) = resolve("gfx942"), calls(product(512, 512, 1024))
    offered = (x.config for x in rank(call.group, target, None))
    config = next(x for x in offered if (x.schedule, x.m, x.waves_k) == ("ping_pong", 128, 1))
    kernel = generate(call.group, target, config)
    assembly = compile_kernel(source_of(kernel, target), kernel.name, target).assembly
    clusters = [x.partition("s_setprio 0")[0] for x in assembly.split("s_setprio 1")[1:]]
    assert len(clusters) == 2
    # Four in a step, one before the last step, and one that holds back each half of the waves.
    assert assembly.count("\ts_barrier") == 4 + 1 + 2
    assert clusters[0].count("v_mfma") == clusters[1].count("v_mfma") > 0
    assert not any("ds_" in x or "s_barrier" in x for x in clusters)


@pytest.mark.parametrize("fields", [{"waves": 4}, {"schedule": "ping_pong"}], ids=str)
def test_a_tile_of_256_by_256(cdna3, choose, fields):
    choose(m=256, n=256, **fields)
    (kernel,) = cdna3.check(product(260, 250, 104)).kernels
    assert kernel.info["spills"] == 0


def test_256_by_256_is_offered_where_the_registers_suffice():
    (call,) = calls(product(4096, 4096, 4096))
    for name in ("gfx90a", "gfx942", "gfx950", "sm_90"):
        offered = any(
            x.config.m == x.config.n == 256 for x in rank(call.group, resolve(name), None)
        )
        assert offered == name.startswith("gfx9"), name


def test_a_tile_that_fills_the_registers_is_left_to_tuning():
    (call,) = calls(product(4096, 4096, 4096))
    ranked = rank(call.group, resolve("gfx950"), None)
    tried = [(x.config.m, x.config.n, x.config.waves) for x in ranked]
    assert (256, 256, 4) in tried[10:]
    assert (256, 256, 4) not in tried[:10]
