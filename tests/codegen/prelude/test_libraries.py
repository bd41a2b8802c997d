"""A kernel gets the libraries that it calls, and each library declares all that it needs."""

import pytest

from gfxpack._codegen.prelude import LIBRARIES, prelude
from gfxpack._ir.primitives import TRANSCENDENTALS
from gfxpack._ir.tensor import apply
from gfxpack._kernels import generate, rank, source_of
from gfxpack._targets import resolve
from gfxpack._toolchain import compile_kernel
from support.graphs import calls, f32, graph

TARGET = resolve("gfx942")
OF_NAMESPACES = {
    "integer": ["integer::divide(3, n)"],
    "narrow": ["narrow::to_f8(x)"],
    "nibbles": ["nibbles::finish<8, 256, 4>(vec<f32, 16>(x))"],
    "team": ["team::block_barrier()"],
    "direct": ["direct::wait()"],
    "guarded": ["guarded::load<f32>((char *)data, n)"],
}


def source_for(function):
    (call,) = calls(graph(lambda x: apply(function, x), f32[64]))
    return source_of(generate(call.group, TARGET, rank(call.group, TARGET)[0].config), TARGET)


def test_a_kernel_gets_just_the_libraries_that_it_calls():
    tanh, sqrt = source_for("tanh"), source_for("sqrt")
    assert "T tanh(T x)" in tanh
    assert "T sin(T x)" not in tanh
    assert "_series" not in sqrt
    assert "T sin(T x)" in prelude(TARGET)


def test_every_transcendental_function_is_in_one_library():
    for function in TRANSCENDENTALS:
        assert sum(x.defines(f"math::{function}") for x in LIBRARIES) == 1, function


@pytest.mark.parametrize(
    "library", [x for x in LIBRARIES if x.functions != ()], ids=lambda x: x.name
)
def test_a_library_compiles_with_only_what_it_says_it_needs(library):
    uses = OF_NAMESPACES.get(library.namespace) or [
        f"math::{name}(x, x)" if name == "pow" else f"math::{name}(x)" for name in library.functions
    ]
    steps = "".join(f"{use};" if use.endswith("()") else f"x += {use};" for use in uses)
    kernel = f"KERNEL(64) void probe(f32 *data) {{ f32 x = *data; int n = x; {steps} *data = x; }}"
    target = resolve("cpu") if library.name.startswith("cpu") else TARGET
    entry = 'extern "C" void entry(f32 *data) { probe(data); }' if target.is_cpu else ""
    text = prelude(target, [use.partition("(")[0] for use in uses])
    assert compile_kernel(text + kernel + entry, "probe", target).code
