"""Each check finds a kernel that is broken on purpose, and passes the same kernel mended."""

import re

import numpy as np
import pytest

from gfxpack._targets import resolve
from gfxpack_runtime._core.emulator import checking, instruction_limit
from support.emulator import Gpu, HipError, Output, Pointer, call, run
from support.emulator_code import assemble, assemble_body, compile_source

THREADS = 128
WORDS = np.arange(THREADS, dtype=np.uint32)

SHIFTED_COPY = """
KERNEL(128) void kernel(u32 *to, const u32 *from, i64 to_shift, i64 from_shift) {
    to[thread_id() + to_shift] = from[thread_id() + from_shift];
}
"""
# The last thread's word reaches the first through LDS, and so on.
REVERSE = """
KERNEL(128) void kernel(u32 *words, u32 writers, u32 shift) {
    SHARED_MEMORY(bytes, 512);
    u32 *lds = (u32 *)bytes;
    if (thread_id() < writers) lds[thread_id()] = words[thread_id()];
    BETWEEN;
    u32 word = lds[127 - thread_id() + shift];
    AFTER;
    words[thread_id()] = word;
}
"""
NOTHING = 'asm volatile("" ::: "memory")'
REUSE = f"{NOTHING}; ((volatile u32 *)lds)[thread_id()] = word"


@pytest.fixture(autouse=True)
def checking_mode():
    with checking():
        yield


@pytest.fixture(params=["gfx90a", "gfx942", "gfx1030", "gfx1151", "gfx1201"])
def processor(request):
    return request.param


def reported(text):
    """Every report names the kernel and the instruction's offset."""
    return pytest.raises(HipError, match=rf"(?=.*'kernel')(?=.*offset \d+,).*{text}.*719")


def shifted_copy(processor, source=WORDS, to_shift=0, from_shift=0):
    code = compile_source(processor, SHIFTED_COPY).code
    shifts = np.int64(to_shift), np.int64(from_shift)
    return run(processor, code, Output(THREADS, np.uint32), source, *shifts, block=THREADS)[0]


def reversal(processor, between="barrier()", after=""):
    return compile_source(processor, REVERSE.replace("BETWEEN", between).replace("AFTER", after))


def reverse(processor, code, writers=THREADS, shift=0):
    return run(processor, code, WORDS, np.uint32(writers), np.uint32(shift), block=THREADS)[0]


def without_wait(processor, kernel, after):
    """The same kernel without the first run of waits that follows a certain instruction."""
    pattern = rf"(\n\s*{after}\w* .*?)(\n\s*(s_wait(cnt|_\w+cnt) |;;#ASM)[^\n]*)+"
    listing, count = re.subn(pattern, r"\1", kernel.assembly, count=1, flags=re.DOTALL)
    assert count == 1
    return assemble(processor, listing)


def test_the_mended_kernels_pass(processor):
    np.testing.assert_array_equal(shifted_copy(processor), WORDS)
    for kernel in (reversal(processor), reversal(processor, after=f"barrier(); {REUSE}")):
        np.testing.assert_array_equal(reverse(processor, kernel.code), WORDS[::-1])


@pytest.mark.parametrize("side", ["to_shift", "from_shift"])
@pytest.mark.parametrize("shift", [1, -1, 2**28])
def test_an_access_outside_a_buffer(processor, side, shift):
    offset = 512 if shift == 1 else 4 * shift
    with reported(f"4 bytes at offset {offset} of a buffer of 512 bytes"):
        shifted_copy(processor, **{side: shift})


def test_a_null_pointer(processor):
    with reported("address 0x0, near no buffer"):
        shifted_copy(processor, Pointer(0))


def test_an_access_outside_lds(processor):
    with reported("outside.*LDS"):
        reverse(processor, reversal(processor).code, shift=1)


def test_a_read_of_global_memory_that_nothing_wrote(processor):
    with Gpu(processor) as gpu:
        source, moved = gpu.allocate(512), gpu.allocate(512)
        call("hipMemset", source.address, 7, 511)
        call("hipMemcpyDtoD", moved.address, source.address, 512)
        for unwritten in (source, moved):
            with reported("nothing wrote"):
                shifted_copy(processor, unwritten)
        call("hipMemset", source.address + 511, 7, 1)
        assert set(shifted_copy(processor, source)) == {0x07070707}


def test_an_output_that_the_kernel_leaves_partly_unwritten(processor):
    code = compile_source(processor, SHIFTED_COPY).code
    with pytest.raises(HipError, match="nothing wrote: offset 512 of a buffer of 516 bytes"):
        run(processor, code, Output(129, np.uint32), WORDS, *np.zeros(2, np.int64), block=THREADS)


def test_a_read_of_lds_that_nothing_wrote(processor):
    reverse(processor, reversal(processor).code)  # Its LDS must not count for the next launch.
    with reported("LDS.*nothing wrote"):
        reverse(processor, reversal(processor).code, writers=THREADS - 1)


@pytest.mark.parametrize("writer", ["first", "last"])
def test_a_read_that_races_with_another_wave_s_store(processor, writer):
    clear = "lds[thread_id()] = 0; barrier();"
    place = 0 if writer == "first" else THREADS - 1
    between = f"barrier(); {clear} if (thread_id() == {place}) lds[{place}] = writers; {NOTHING}"
    with reported("race"):
        reverse(processor, reversal(processor, between).code)


def test_a_buffer_of_lds_reused_without_a_barrier(processor):
    with reported("race"):
        reverse(processor, reversal(processor, after=REUSE).code)


@pytest.mark.parametrize("load", ["s_load", "global_load", "ds_(?:read|load)"])
def test_a_result_used_before_its_wait(processor, load):
    source = """KERNEL(128) void kernel(u32 *words) {
        SHARED_MEMORY(bytes, 512);
        ((u32 *)bytes)[thread_id()] = words[thread_id()];
        barrier();
        words[thread_id()] = ((u32 *)bytes)[127 - thread_id()];
    }"""
    code = without_wait(processor, compile_source(processor, source), load)
    with reported("before.*wait"):
        run(processor, code, WORDS, block=THREADS)


def test_an_lds_store_not_waited_for_before_its_barrier(processor):
    code = without_wait(processor, reversal(processor), "ds_(?:write|store)")
    with reported("barrier"):
        reverse(processor, code)


def test_a_barrier_that_not_all_waves_reach(processor):
    extra = f"if (uniform(thread_id()) < {resolve(processor).wave_size}) barrier()"
    with reported("barrier"):
        reverse(processor, reversal(processor, after=extra).code)


def test_a_kernel_that_never_ends(processor):
    source = "KERNEL(128) void kernel(volatile u32 *flag) { while (*flag) {} }"
    code = compile_source(processor, source).code
    with instruction_limit(10_000):
        run(processor, code, np.zeros(1, np.uint32), block=THREADS)
        with reported("never"):
            run(processor, code, np.ones(1, np.uint32), block=THREADS)


def test_an_unknown_instruction_is_reported_where_it_is(processor):
    code = assemble_body(processor, "s_nop 0\ns_nop 0\n.long 0xffffffff\ns_endpgm", pointers=0)
    with pytest.raises(HipError, match=r"(?=.*'kernel')(?=.*offset 8,).*unknown"):
        run(processor, code)
