"""Each mechanism of the timeline, on kernels whose clocks can be worked out by hand."""

import numpy as np
import pytest

import gfxpack
from gfxpack._targets import all_targets, resolve, timing_constants
from gfxpack._targets.catalog import data_folder
from gfxpack.timeline import simulate
from gfxpack_runtime import Error
from gfxpack_runtime._core.timeline import simulating
from support.emulator import run
from support.emulator_code import assemble_body, compile_source

WMMA = "v_wmma_f32_16x16x16_f16 v[8:15], v[16:23], v[24:31], v[8:15]"
OTHER_WMMA = WMMA.replace("8:15", "32:39")
MFMA = "v_mfma_f32_16x16x16_f16 v[8:11], v[16:17], v[24:25], v[8:11]"
ADDS = "\n".join(f"v_add_f32 v{40 + n}, v1, v2" for n in range(8))
TURNS = 200

COPY = """
KERNEL(256) void kernel(vec<f32, 4> *to, const vec<f32, 4> *from, u32 mask) {
    u32 place = 256 * block_x() + thread_id();
    to[place & mask] = from[place & mask];
}
"""
CHASE = """
KERNEL(32) void kernel(u32 *links, u32 count) {
    u32 place = thread_id();
    for (u32 i = 0; i < count; i++) place = links[place];
    links[thread_id()] = place;
}
"""
UNEQUAL = """
KERNEL(64) void kernel(f32 *sums, u32 period, u32 longest) {
    f32 sum = thread_id();
    u32 turns = longest * (period - block_x() % period) / period;
    for (u32 i = 0; i < turns; i++) sum = sum * sum + 1;
    sums[thread_id()] = sum;
}
"""


def clocks(time, target):
    return (time.seconds - resolve(target).launch_ns / 1e9) * time.clock_mhz * 1e6


def loop(target, body, turns, before="", lds_bytes=0, vgprs=64, **geometry):
    text = f"""{before}
        s_mov_b32 s20, {turns}
        again:
        {body}
        s_sub_u32 s20, s20, 1
        s_cmp_lg_u32 s20, 0
        s_cbranch_scc1 again
        s_endpgm"""
    code = assemble_body(target, text, pointers=0, lds_bytes=lds_bytes, vgprs=vgprs)
    geometry = {"grid": 1, "block": resolve(target).wave_size} | geometry
    return simulate(code, "kernel", target=target, **geometry)


def per_turn(target, body, **options):
    few, many = (clocks(loop(target, body, n * TURNS, **options), target) for n in (1, 2))
    return (many - few) / TURNS


@pytest.mark.parametrize(
    ("target", "body", "expected"),
    [
        ("gfx1151", ADDS, 8),
        ("gfx1151", "v_add_f32 v1, v1, v2\n" * 8, 8 * 5),
        ("gfx1151", "v_dual_mul_f32 v8, v1, v2 :: v_dual_mul_f32 v9, v2, v3", 1),
        ("gfx1151", "v_exp_f32 v8, v1\nv_exp_f32 v9, v1", 2 * 4),
        ("gfx1151", "v_mul_lo_u32 v8, v1, v2", 4),
        ("gfx1151", f"{WMMA}\n{OTHER_WMMA}", 2 * 32),
        ("gfx1151", f"{WMMA}\n{ADDS}", 32 + 8),
        ("gfx942", ADDS, 8 * 4),
        ("gfx942", MFMA, 16),
        ("gfx942", f"{MFMA}\nv_add_f32 v40, v1, v2\nv_add_f32 v41, v1, v2", 16),
        ("gfx950", MFMA, 16),
        ("gfx942", "s_nop 3", 4 * 4),
    ],
)
def test_instructions_take_their_pipes_clocks(target, body, expected):
    few, many = (per_turn(target, f"{body}\n" * count) for count in (8, 16))
    assert (many - few) / 8 == pytest.approx(expected, rel=0.01)


def test_other_waves_fill_the_gaps_of_a_dependent_chain():
    chain = "v_add_f32 v1, v1, v2\n" * 32
    assert per_turn("gfx1151", chain, block=4 * 4 * 32) < 1.1 * per_turn("gfx1151", chain)
    assert loop("gfx1151", chain, TURNS, grid=20, block=128).shares["dependencies"] > 0.5


@pytest.mark.parametrize(("shift", "expected"), [(2, 1), (3, 2), (7, 32)])
def test_bank_conflicts_slow_lds(shift, expected):
    reads = "ds_load_b32 v8, v1\n" * 128
    options = {"before": f"v_and_b32 v1, 31, v0\nv_lshlrev_b32 v1, {shift}, v1", "lds_bytes": 4096}
    taken = per_turn("gfx1151", reads, block=256, **options)
    assert taken == pytest.approx(8 * 128 * expected, rel=0.05)


def test_a_wait_costs_the_latency_that_nothing_hides():
    read, wait = "ds_load_b32 v8, v1", "s_waitcnt lgkmcnt(0)"
    options = {"before": "v_mov_b32 v1, 0", "lds_bytes": 4}
    work = f"{ADDS}\n" * 8
    early = per_turn("gfx1151", f"{read}\n{wait}\n{work}", **options)
    late = per_turn("gfx1151", f"{read}\n{work}\n{wait}", **options)
    assert early - late == pytest.approx(resolve("gfx1151").timing.lds_latency, abs=2)


@pytest.mark.parametrize(
    ("target", "barrier"),
    [("gfx1151", "s_barrier"), ("gfx1201", "s_barrier_signal -1\ns_barrier_wait -1")],
)
def test_a_barrier_makes_waves_wait_for_the_slowest(target, barrier):
    """Two waves take turns to sleep, which overlaps unless barriers lie between."""
    sleep = "s_cmp_eq_u32 s21, {0}\ns_cbranch_scc1 awake{0}\ns_sleep 10\nawake{0}:\n{1}\n"
    options = {"before": "v_readfirstlane_b32 s21, v0", "block": 64}
    free, held = (
        per_turn(target, sleep.format(0, between) + sleep.format(32, between), **options)
        for between in ("", barrier)
    )
    assert held - free == pytest.approx(640 + 2 * 32, abs=25)


def test_a_raised_priority_goes_before_an_older_wave():
    """The younger waves sleep after their work, so the sooner that ends the sooner all do."""
    if_young = "s_cmp_lt_u32 s21, 128\ns_cbranch_scc1 {0}\n{1}\n{0}:"
    body = f"{WMMA}\n{OTHER_WMMA}\n" * 50 + if_young.format("done", "s_sleep 100")
    before = "v_readfirstlane_b32 s21, v0\n" + if_young.format("ready", "{}")
    plain, raised = (
        clocks(loop("gfx1151", body, 1, before.format(x), block=256), "gfx1151")
        for x in ("s_nop 0", "s_setprio 1")
    )
    assert plain - raised > 1000


@pytest.mark.parametrize(
    ("options", "waves"),
    [({}, 16), ({"vgprs": 192}, 8), ({"vgprs": 256}, 5), ({"lds_bytes": 40_000}, 3)],
)
def test_registers_and_lds_limit_the_waves_on_a_simd(options, waves):
    assert loop("gfx1151", ADDS, 1, grid=10_000, block=128, **options).waves_per_simd == waves


def test_a_grid_takes_whole_rounds_and_a_huge_one_is_not_emulated():
    def taken(grid):
        return clocks(loop("gfx942", f"{ADDS}\n" * 8, 100, lds_bytes=65536, grid=grid), "gfx942")

    assert taken(304) == pytest.approx(taken(1), rel=0.01)
    assert taken(305) == pytest.approx(2 * taken(304), rel=0.02)
    assert taken(304 * 100_000) == pytest.approx(100_000 * taken(304), rel=0.02)


@pytest.mark.parametrize("heads", [2, 8, 24])
def test_workgroups_whose_lengths_repeat_along_the_grid_count_as_their_mean(heads):
    grid = 304 * 24 * 32

    def taken(period, longest):
        arguments = [np.zeros(64, np.float32), np.uint32(period), np.uint32(longest)]
        code = compile_source("gfx942", UNEQUAL).code
        time = simulate(code, "kernel", target="gfx942", grid=grid, block=64, arguments=arguments)
        return time.seconds

    assert taken(grid // heads, 1000) == pytest.approx(taken(1, 500), rel=0.12)


def test_busy_matrix_pipes_lower_the_clock():
    full = loop("gfx942", f"{MFMA}\n" * 64, TURNS, grid=304, block=512)
    assert full.shares["matrix"] > 0.95
    assert full.clock_mhz == pytest.approx(0.55 * 2100, rel=0.02)
    assert loop("gfx942", ADDS, TURNS, grid=304, block=512).clock_mhz == 2100


def copy(target, total_bytes, distinct_bytes):
    data, mask = np.zeros(distinct_bytes, np.uint8), np.uint32(distinct_bytes // 16 - 1)
    code, grid = compile_source("gfx1103", COPY).code, total_bytes // 4096
    return simulate(
        code, "kernel", target=target, grid=grid, block=256, arguments=[data, data, mask]
    )


def test_a_large_copy_runs_at_the_bandwidth_of_memory():
    time = copy("gfx1103", 64 << 20, 64 << 20)
    assert 2 * (64 << 20) / time.seconds == pytest.approx(0.92 * 90e9, rel=0.05)
    assert time.use["memory"] > 0.95
    assert max(time.shares, key=time.shares.get) == "memory"
    assert sum(time.shares.values()) == pytest.approx(1)


def test_what_fits_in_a_cache_does_not_come_from_memory():
    time = copy("gfx1103", 64 << 20, 256 << 10)
    assert time.use["memory"] == 0
    assert time.seconds < copy("gfx1103", 64 << 20, 64 << 20).seconds / 4


def test_a_users_target_inherits_the_constants_and_can_change_them(tmp_path):
    file = tmp_path / "mine.toml"
    text = (data_folder() / "gfx1103.toml").read_text()
    file.write_text(f"{text}\n[timing]\nbandwidth_share = 0.46\n")
    mine, usual = (copy(target, 64 << 20, 64 << 20).seconds for target in (file, "gfx1103"))
    assert mine == pytest.approx(2 * usual, rel=0.02)


@pytest.mark.parametrize(
    ("lines", "latency"), [(8, 73), (2048, 221), (1 << 17, 150 * 2.9)], ids=["l1", "l2", "last"]
)
def test_a_chain_of_loads_shows_the_latency_of_each_level(lines, latency):
    links = (np.arange(32 * lines, dtype=np.uint32) + 32) % (32 * lines)
    code, count = compile_source("gfx1151", CHASE).code, max(lines, 4096)
    time = simulate(
        code, "kernel", target="gfx1151", grid=1, block=32, arguments=[links, np.uint32(count)]
    )
    assert clocks(time, "gfx1151") / count == pytest.approx(latency + 15, rel=0.15)


def test_times_do_not_depend_on_where_buffers_lie():
    assert copy("gfx1103", 1 << 20, 1 << 20) == copy("gfx1103", 1 << 20, 1 << 20)


@pytest.mark.parametrize(("most_instructions", "added"), [(0, 0), (1e9, 1)])
def test_simulating_leaves_memory_as_the_launch_alone_would(most_instructions, added):
    source = "KERNEL(32) void kernel(u32 *x) { x[32 * block_x() + thread_id()] += 1; }"
    code, start = compile_source("gfx1151", source).code, np.arange(3200, dtype=np.uint32)
    with simulating(timing_constants(resolve("gfx1151")), most_instructions=most_instructions):
        (result,) = run("gfx1151", code, start, grid=100)
    np.testing.assert_array_equal(result, start + added)


@pytest.mark.parametrize("target", [x for x in all_targets() if x.backend == "amdgcn"], ids=repr)
def test_every_amd_target_has_constants_that_the_timeline_takes(target):
    with simulating(timing_constants(target)):
        assert target.timing


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"simds_per_unit": 99}, "'simds_per_unit' between 1 and 4"),
        ({"l2_latency": float("nan")}, "'l2_latency' between"),
        ({"line_bytes": 100}, "power of two"),
        ({"clock_mhz": "fast"}, "missing or malformed"),
    ],
)
def test_a_bundles_impossible_constants_are_refused(change, complaint):
    with (
        pytest.raises(Error, match=complaint),
        simulating(timing_constants(resolve("gfx942")) | change),
    ):
        pass


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"target": "sm_90"}, "only AMD GPUs"),
        ({"target": "gfx1201"}, "gfx1201"),
        ({"kernel": "other"}, "no kernel named 'other'"),
        ({"code": b"\x7fELF"}, "not a whole ELF"),
        ({"code": "kernel.hsaco"}, "code object's bytes"),
        ({"grid": (1, 2, 3, 4)}, "up to 3 axes"),
        ({"grid": 0}, "empty"),
        ({"arguments": [None, 3]}, "argument 2 has the type int"),
        ({"arguments": [None]}, "lacks its argument number 2"),
        ({"arguments": [np.zeros(1), np.uint32(1)]}, "outside a buffer"),
    ],
)
def test_a_bad_launch_is_explained(change, complaint):
    launch = {"code": compile_source("gfx1151", CHASE).code, "kernel": "kernel", "grid": 1}
    with pytest.raises(gfxpack.Error, match=complaint):
        simulate(**launch | {"target": "gfx1151", "block": 32} | change)
