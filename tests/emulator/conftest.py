import numpy as np
import pytest

from support.emulator import Gpu
from support.emulator_code import compile_source

COPY_WORDS = """
KERNEL(32) void kernel(u32 *to, const u32 *from, u32 count, u32 stride) {
    for (u32 i = thread_id(); i < count; i += 32) to[i * stride] = from[i * stride];
}
"""


@pytest.fixture
def gpu():
    with Gpu("gfx1151") as opened:
        yield opened


@pytest.fixture
def copy_code():
    """A gfx1151 kernel that copies `count` words, `stride` apart."""
    return compile_source("gfx1151", COPY_WORDS).code


@pytest.fixture
def copy_words(gpu, copy_code):
    function = gpu.load(copy_code)

    def launch(to, source, count, *, stride=1, **geometry):
        gpu.launch(function, to, source, np.uint32(count), np.uint32(stride), **geometry)

    return launch
