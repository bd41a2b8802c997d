"""Hand-made bundles over the kernels of tests/runtime/native/kernels.h, and ways to spoil them."""

import functools
import hashlib

import msgpack
import numpy as np

from gfxpack.bundle import (
    Bundle,
    Copy,
    Dimension,
    EntryPoint,
    Kernel,
    Launch,
    Pointer,
    Program,
    Record,
    Space,
    Tensor,
    Wait,
)
from gfxpack.ir.index import ceil_div, symbol
from gfxpack.targets import resolve
from gfxpack.toolchain import compile_kernel
from support.native import TEST_SOURCES

ADD, LOOK_UP = 0, 1
THREADS = 64
MAX_LENGTH = 1000
LENGTH = symbol("length", 0, MAX_LENGTH)
GRID = (ceil_div(LENGTH, THREADS), 1, 1)
BLOCK = Pointer(Space.BLOCK)
TABLE = np.arange(10, dtype=np.int32) ** 2
RAMP = np.arange(MAX_LENGTH, dtype=np.int32) % 7
ERRORS = ("index 10 is past the table.", "index 11 is past the table: 100%s sure.")


def given(index, offset=0):
    return Pointer(Space.INPUT, index, offset)


def result(index, offset=0):
    return Pointer(Space.OUTPUT, index, offset)


def constant(index, offset=0):
    return Pointer(Space.CONSTANT, index, offset)


def arena(offset):
    return Pointer(Space.ARENA, 0, offset)


def add(left, right, total, **fields):
    return Launch(ADD, GRID, (BLOCK, left, right, total), **fields)


def vector(name):
    return Tensor(name, "int32", (LENGTH,))


@functools.cache
def kernels(target):
    source = (TEST_SOURCES / "kernels.h").read_text()
    return tuple(
        Kernel(
            name,
            compile_kernel(f"#define ONLY {number}\n{source}", name, resolve(target)).code,
            THREADS,
            info={"matrix": False, "spills": 0},
        )
        for number, name in enumerate(["add", "look_up"])
    )


def program(target, *steps, constants=(), arena_bytes=0, **fields):
    return Program(constants, kernels(target), steps, arena_bytes, **fields)


def entry(programs, inputs=("x",), outputs=("y",), name="main"):
    """An entry point over vectors of one varying length."""
    dimensions = (Dimension("length", 0, MAX_LENGTH),)
    return EntryPoint(
        name, dimensions, tuple(map(vector, inputs)), tuple(map(vector, outputs)), programs
    )


def diamond(*targets):
    """y = TABLE[x] + (x + RAMP) on two streams, and a copy of x: every kind of step and space."""
    steps = (
        Launch(LOOK_UP, GRID, (BLOCK, constant(0), given(0), arena(0)), stream=1, nodes=("take",)),
        Record(0, stream=1),
        add(given(0), constant(1), arena(4096), nodes=("shift",), flops=LENGTH),
        Wait(0, stream=0),
        add(arena(0), arena(4096), result(0), nodes=("sum",), bytes_moved=12 * LENGTH),
        Copy(result(1), given(0), 4 * LENGTH, stream=1),
    )
    programs = {
        target: (program(target, *steps, constants=(TABLE, RAMP), arena_bytes=8192, errors=ERRORS),)
        for target in targets
    }
    return Bundle((entry(programs, outputs=("y", "copy")),), {"model": "diamond"})


def diamond_inputs(length, seed=0):
    return {"x": np.random.default_rng(seed).integers(0, 10, length, dtype=np.int32)}


def check_diamond(model, length, seed=0):
    x = diamond_inputs(length, seed)["x"]
    outputs = model.run({"x": x})
    np.testing.assert_array_equal(outputs["y"], TABLE[x] + x + RAMP[:length], strict=True)
    np.testing.assert_array_equal(outputs["copy"], x, strict=True)


def copier(target, *tensors, dimensions=()):
    """Copies each input to an output of the same name."""
    steps = []
    for index, tensor in enumerate(tensors):
        size = functools.reduce(lambda a, b: a * b, tensor.shape, np.dtype(tensor.dtype).itemsize)
        steps.append(Copy(result(index), given(index), size))
    programs = {target: (Program((), (), tuple(steps), 0),)}
    return Bundle((EntryPoint("main", dimensions, tensors, tensors, programs),))


def split(data):
    """A bundle's manifest, and the bytes after it."""
    objects = msgpack.Unpacker()
    objects.feed(data)
    *_, manifest = (objects.unpack() for _ in range(4))
    return manifest, data[objects.tell() :]


def seal(packed_manifest, rest=b"", version=1):
    """A file whose header is right for this manifest, whatever that holds."""
    digest = hashlib.sha256(packed_manifest).digest()
    header = (
        "gfxpack",
        version,
        {"manifest_bytes": len(packed_manifest), "manifest_sha256": digest},
    )
    return b"".join(map(msgpack.packb, header)) + packed_manifest + rest


def rewrite(path, change):
    """Lets `change` alter the manifest of a compressed bundle, and makes its checksum right."""
    manifest, rest = split(path.read_bytes())
    change(manifest)
    path.write_bytes(seal(msgpack.packb(manifest), rest))
