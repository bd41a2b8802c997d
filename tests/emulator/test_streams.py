"""Streams, events and graphs, and the check for a missing event."""

import ctypes
import random
from contextlib import contextmanager

import numpy as np
import pytest

from gfxpack_runtime._core.emulator import checking
from support.emulator import THREAD_LOCAL, HipError, Pointer, call, create

WORDS = 4096


@pytest.fixture(autouse=True)
def checking_mode():
    with checking():
        yield


@pytest.fixture
def arena(gpu):
    return gpu.upload(np.arange(WORDS, dtype=np.uint32))


@pytest.fixture(params=["direct", "captured"])
def two_streams(request, gpu):
    """Gives a block whose work has run by its end: as it came, or replayed twice from a graph."""

    @contextmanager
    def block():
        main, side = gpu.stream(), gpu.stream()
        if request.param == "captured":
            call("hipStreamBeginCapture", main, THREAD_LOCAL)
        gpu.order(main, side)
        yield main, side
        gpu.order(side, main)
        if request.param == "captured":
            graph = gpu.end_capture(main)
            call("hipGraphLaunch", graph, main)
            call("hipGraphLaunch", graph, main)

    return block


def missing_event(text=""):
    return pytest.raises(HipError, match=f"{text}.* on another stream, with no event between them")


# The first launch copies bytes 0..64 to 1000..1064.
@pytest.mark.parametrize(
    ("to", "source", "text"),
    [
        (2000, 1060, "reads 4 bytes at offset 1060 .* which kernel 'kernel' writes"),
        (940, 2000, "writes 4 bytes at offset 1000 .* which kernel 'kernel' writes"),
        (60, 2000, "writes 4 bytes at offset 60 .* which kernel 'kernel' reads"),
    ],
)
def test_a_hazard_needs_an_event(gpu, two_streams, copy_words, arena, to, source, text):
    def work(is_ordered):
        with two_streams() as (main, side):
            copy_words(arena + 1000, arena, 16, stream=main)
            if is_ordered:
                gpu.order(main, side)
            copy_words(arena + to, arena + source, 16, stream=side)

    work(is_ordered=True)
    call("hipDeviceSynchronize")
    with missing_event(f"kernel 'kernel' {text}"):
        work(is_ordered=False)


def test_shared_reads_and_interleaved_writes_need_none(gpu, two_streams, copy_words, arena):
    with two_streams() as (main, side):
        copy_words(arena + 8192, arena, 1024, stride=2, stream=main)
        copy_words(arena + 8196, arena, 1024, stride=2, stream=side)
    result = gpu.download(arena + 8192, 2048, np.uint32)
    np.testing.assert_array_equal(result, np.arange(2048) // 2 * 2)


def test_one_shared_byte_is_enough(two_streams, arena):
    def fill(second_start):
        with two_streams() as (main, side):
            call("hipMemsetAsync", arena.address + 4090, 1, 9, main)
            call("hipMemsetAsync", arena.address + second_start, 2, 9, side)

    fill(4099)
    call("hipDeviceSynchronize")
    with missing_event("a fill writes 1 bytes at offset 4098 "):
        fill(4098)


def test_an_event_covers_only_what_came_before_it(gpu, two_streams, copy_words, arena):
    def work():
        with two_streams() as (main, side):
            gpu.order(main, side)
            copy_words(arena + 64, arena, 4, stream=main)
            call("hipMemcpyDtoDAsync", arena.address + 128, arena.address + 64, 16, side)

    with missing_event("a copy reads 16 bytes at offset 64 "):
        work()


@pytest.mark.parametrize("wait", ["stream", "event", "device"])
def test_a_wait_by_the_host_orders_streams(gpu, copy_words, arena, wait):
    first, second, event = gpu.stream(), gpu.stream(), gpu.event()
    copy_words(arena + 64, arena, 4, stream=first)
    call("hipEventRecord", event, first)
    calls = {"stream": ("hipStreamSynchronize", first), "event": ("hipEventSynchronize", event)}
    call(*calls.get(wait, ("hipDeviceSynchronize",)))
    copy_words(arena + 128, arena + 64, 4, stream=second)
    assert gpu.download(arena + 128, 4, np.uint32).tolist() == [0, 1, 2, 3]


def test_the_null_stream_waits_for_blocking_streams_only(gpu, copy_words, arena):
    copy_words(arena + 64, arena, 4, stream=gpu.stream(flags=0))
    copy_words(arena + 128, arena + 64, 4)
    copy_words(arena + 192, arena + 128, 4, stream=gpu.stream(flags=0))
    with missing_event():
        copy_words(arena + 256, arena + 192, 4, stream=gpu.stream())


def test_a_graph_runs_at_each_launch_and_not_before(gpu, copy_words, arena):
    stream, other = gpu.stream(), gpu.stream()
    call("hipStreamBeginCapture", stream, THREAD_LOCAL)
    copy_words(arena, arena + 4, 1, stream=stream)
    call("hipMemcpyDtoDAsync", arena.address + 4, arena.address + 8, 4, stream)
    call("hipMemsetD32Async", arena.address + 8, 77, 1, stream)
    graph = gpu.end_capture(stream)
    for expected in ([0, 1, 2], [1, 2, 77], [2, 77, 77]):
        assert gpu.download(arena, 3, np.uint32).tolist() == expected
        call("hipGraphLaunch", graph, stream)
    with missing_event():
        copy_words(arena + 64, arena, 1, stream=other)


def test_a_kernel_uses_pinned_memory_in_place(gpu, copy_words):
    pinned = gpu.own(create("hipHostMalloc", 16, 0), "hipHostFree")
    words = (ctypes.c_uint32 * 4).from_address(pinned)
    words[:] = [5, 6, 0, 0]
    copy_words(Pointer(pinned + 8), Pointer(create("hipHostGetDevicePointer", pinned, 0)), 2)
    assert list(words) == [5, 6, 5, 6]


def test_pinned_memory_is_aligned_for_use_in_place(gpu):
    addresses = [gpu.own(create("hipHostMalloc", size, 0), "hipHostFree") for size in range(1, 99)]
    assert {address % 256 for address in addresses} == {0}


@pytest.mark.parametrize("seed", range(40))
def test_random_schedules_are_judged_as_a_plain_model_judges_them(gpu, arena, seed):
    generator, streams = random.Random(seed), [gpu.stream() for _ in range(3)]
    done, knows = [], {stream: set() for stream in streams}
    for _ in range(200):
        stream, other = generator.sample(streams, 2)
        if generator.random() < 0.4:
            gpu.order(other, stream)
            knows[stream] |= knows[other]
            continue
        size = generator.randrange(1, 40)
        source, to = (4000 + 5 * size * place for place in generator.sample(range(4), 2))
        reads, writes = set(range(source, source + size)), set(range(to, to + size))
        arguments = ("hipMemcpyDtoDAsync", arena.address + to, arena.address + source, size, stream)
        unordered = [each for number, each in enumerate(done) if number not in knows[stream]]
        if any(writes & (read | written) or reads & written for read, written in unordered):
            with missing_event():
                call(*arguments)
            continue
        call(*arguments)
        knows[stream].add(len(done))
        done.append((reads, writes))
