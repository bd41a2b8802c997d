"""The emulator refuses the calls that HIP refuses."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.emulator import THREAD_LOCAL, Gpu, HipError, Pointer, call, create
from support.emulator_code import assemble_body

GLOBAL, RELAXED = 0, 2


def refused(code, text):
    return pytest.raises(HipError, match=rf"{text}.*\(error {code}\)")


def on_another_thread(function, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


@pytest.fixture
def idle(gpu):
    return gpu.load(assemble_body("gfx1151", "s_endpgm", pointers=0))


@pytest.mark.parametrize(
    ("geometry", "text"),
    [
        ({"grid": 0}, "is empty"),
        ({"grid": (1, 1, 0)}, "is empty"),
        ({"grid": (1, 65536)}, "too large"),
        ({"grid": (1, 1, 65536)}, "too large"),
        ({"grid": 2**27, "block": 32}, "too large"),
        ({"block": 0}, "1 to 1024 threads"),
        ({"block": (32, 33)}, "1 to 1024 threads"),
        ({"block": (2**31, 2**31, 4)}, "1 to 1024 threads"),
    ],
)
def test_a_bad_grid_or_block(gpu, idle, geometry, text):
    with refused(9, text):
        gpu.launch(idle, **geometry)


def test_the_largest_sizes_are_accepted(gpu, idle):
    gpu.launch(idle, grid=(1, 65535))
    gpu.launch(idle, block=(1, 1, 1024))


def test_a_block_beyond_the_kernel_s_own_bound(copy_words):
    with refused(9, "takes 1 to 32 threads in a block, not 64x1x1"):
        copy_words(Pointer(0), Pointer(0), 0, block=64)


@pytest.mark.parametrize(("processor", "limit"), [("gfx1151", 65536), ("gfx950", 163840)])
def test_static_and_dynamic_lds_add_up_to_the_limit(processor, limit):
    with Gpu(processor) as gpu:
        function = gpu.load(assemble_body(processor, "s_endpgm", pointers=0, lds_bytes=1024))
        gpu.launch(function, lds_bytes=limit - 1024)
        with refused(1, f"asks for {limit + 1} bytes of LDS, and {processor} has {limit}"):
            gpu.launch(function, lds_bytes=limit - 1023)


def test_too_few_arguments(gpu, copy_code):
    with refused(1, "lacks its argument number 3"):
        gpu.launch(gpu.load(copy_code), Pointer(0), Pointer(0))


def test_a_launch_on_another_device(gpu, idle):
    with Gpu("gfx942") as other, refused(101, "loaded on gfx1151, and the stream is on gfx942"):
        other.launch(idle)


def test_the_current_device_belongs_to_the_thread(gpu):
    assert create("hipGetDevice") != on_another_thread(create, "hipGetDevice") == 0


def test_copies_stay_inside_a_buffer_and_go_the_way_they_say(gpu):
    buffer, host = gpu.allocate(64).address, ctypes.create_string_buffer(128)
    with refused(1, "writes outside a buffer: 65 bytes at offset 0 of a buffer of 64 bytes"):
        call("hipMemcpyHtoD", buffer, host, 65)
    with refused(1, "reads outside a buffer: 8 bytes at offset -4 of"):
        call("hipMemcpyDtoH", host, buffer - 4, 8)
    with refused(1, "writes outside a buffer"):
        call("hipMemsetD32Async", buffer, 0, 17, 0)
    with refused(1, "reads device memory where it names the host's"):
        call("hipMemcpyHtoD", buffer, buffer + 32, 8)
    with refused(1, "overlap"):
        call("hipMemcpyDtoD", buffer, buffer + 4, 8)


def test_freeing_twice_or_in_the_middle():
    buffer = create("hipMalloc", 64)
    with refused(1, "not its to free"):
        call("hipFree", buffer + 16)
    with refused(1, "not its to free"):
        call("hipHostFree", buffer)
    call("hipFree", buffer)
    with refused(1, "not its to free"):
        call("hipFree", buffer)


def test_more_memory_than_there_is():
    with refused(2, "out of memory"):
        create("hipMalloc", 2**60)


def test_many_buffers_still_fit(gpu):
    addresses = sorted(gpu.allocate(1).address for _ in range(17000))
    assert np.diff(addresses).min() >= 2**28


def test_a_stale_handle_or_one_of_another_kind(gpu):
    stream = create("hipStreamCreate")
    call("hipStreamDestroy", stream)
    for handle in (stream, gpu.event()):
        with refused(400, "stream does not exist"):
            call("hipStreamSynchronize", handle)


def test_timing_needs_recorded_events(gpu):
    with refused(400, "must have been recorded"):
        create("hipEventElapsedTime", gpu.event(), gpu.event())


class TestDuringCapture:
    @pytest.fixture
    def stream(self, gpu):
        return gpu.stream()

    def test_the_null_stream_cannot_be_captured(self):
        with refused(900, "null stream"):
            call("hipStreamBeginCapture", 0, THREAD_LOCAL)

    @pytest.mark.parametrize(
        ("code", "attempt"),
        [
            (900, lambda stream, buffer: call("hipStreamSynchronize", stream)),
            (900, lambda stream, buffer: call("hipDeviceSynchronize")),
            (900, lambda stream, buffer: create("hipMalloc", 4)),
            (900, lambda stream, buffer: create("hipHostMalloc", 4, 0)),
            (900, lambda stream, buffer: call("hipFree", buffer)),
            (906, lambda stream, buffer: call("hipMemcpyHtoD", buffer, b"word", 4)),
            (906, lambda stream, buffer: on_another_thread(call, "hipMemset", buffer, 0, 4)),
        ],
    )
    def test_an_illegal_call_fails_and_breaks_the_capture(self, gpu, stream, idle, code, attempt):
        buffer = gpu.allocate(4).address
        call("hipStreamBeginCapture", stream, THREAD_LOCAL)
        with refused(code, "captured"):
            attempt(stream, buffer)
        with refused(901, "broke the capture"):
            gpu.launch(idle, stream=stream)
        with refused(901, "broke the capture"):
            gpu.end_capture(stream)
        gpu.launch(idle, stream=stream)

    def test_the_mode_says_which_threads_may_allocate(self, gpu, stream):
        call("hipStreamBeginCapture", stream, RELAXED)
        gpu.allocate(4)
        gpu.end_capture(stream)
        call("hipStreamBeginCapture", stream, THREAD_LOCAL)
        on_another_thread(gpu.allocate, 4)
        gpu.end_capture(stream)
        call("hipStreamBeginCapture", stream, GLOBAL)
        with refused(900, "hipMalloc"):
            on_another_thread(gpu.allocate, 4)
        with refused(901, "broke the capture"):
            gpu.end_capture(stream)

    def test_the_null_stream_waits_for_a_captured_blocking_stream(self, gpu, idle):
        call("hipStreamBeginCapture", gpu.stream(flags=0), THREAD_LOCAL)
        with refused(906, "null stream"):
            gpu.launch(idle)

    def test_a_capture_ends_once_where_it_began(self, gpu, stream):
        side = gpu.stream()
        with refused(401, "not captured"):
            gpu.end_capture(stream)
        call("hipStreamBeginCapture", stream, THREAD_LOCAL)
        with refused(401, "already"):
            call("hipStreamBeginCapture", stream, THREAD_LOCAL)
        gpu.order(stream, side)
        with refused(903, "stream where it began"):
            gpu.end_capture(side)
        with refused(908, "thread where it began"):
            on_another_thread(gpu.end_capture, stream)
        gpu.end_capture(stream)

    def test_a_branch_must_join(self, gpu, stream, idle):
        side = gpu.stream()
        call("hipStreamBeginCapture", stream, THREAD_LOCAL)
        gpu.order(stream, side)
        gpu.launch(idle, stream=side)
        with refused(904, "waited for another's work"):
            gpu.end_capture(stream)

    def test_events_stay_within_their_capture(self, gpu, stream):
        other, event = gpu.stream(), gpu.event()
        call("hipStreamBeginCapture", stream, THREAD_LOCAL)
        with refused(905, "from outside its capture"):
            gpu.order(other, stream)
        call("hipStreamBeginCapture", other, THREAD_LOCAL)
        with refused(902, "merge two captures"):
            gpu.order(other, stream)
        call("hipEventRecord", event, other)
        with refused(907, "event of a capture"):
            call("hipEventSynchronize", event)
