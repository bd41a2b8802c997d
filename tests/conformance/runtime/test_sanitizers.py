"""The C core and the provider under sanitizers, and the runtime under long use."""

import os
import resource
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import msgpack
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)

import gfxpack_runtime
from gfxpack._bundle import (
    ArenaPart,
    Bundle,
    CopyStep,
    Dimension,
    EntryPoint,
    Pointer,
    ReadStep,
    Space,
    TensorSpec,
)
from gfxpack._bundle.signing import sign
from gfxpack._ir.dtypes import f32
from gfxpack._ir.index import Derived, Real, dimension, high, minimum, symbol
from gfxpack_runtime._bundle.container import BundleFile, pack, write_container
from support.bundles import (
    LENGTH,
    accumulator,
    appender,
    check_diamond,
    controller,
    diamond,
    given,
    program,
    result,
    seal,
    split,
)
from support.counting_model import counter, transcriber
from support.native import BUILDER, CORE_SOURCES, INCLUDES, TEST_SOURCES

HERE = Path(__file__).parent
FUZZ_ROUNDS, FUZZED_MANIFESTS, FUZZED_SESSIONS = 5, 200_000, 6_000


class Sanitized:
    """The core and the provider, compiled once for several programs, and the mock driver."""

    def __init__(self, sanitizers, folder, *mocks):
        if not shutil.which("cc"):
            pytest.skip("there is no system C compiler")
        self.folder, self.mock = folder, folder / "libmock.so"
        self._flags = ["-std=gnu11", "-O1", "-g", f"-fsanitize={sanitizers}", "-fno-math-errno"]
        self._flags += ["-fno-sanitize-recover=all", *INCLUDES, f"-I{TEST_SOURCES}"]
        self._cc("-shared", "-fPIC", TEST_SOURCES / "mock_driver.c", *mocks, "-o", self.mock)
        sources = sorted({*CORE_SOURCES, *BUILDER["LIBRARIES"]["provider"].sources()})
        self._cc("-r", '-DGFXPACK_VERSION="0"', *sources, HERE / "mock_ort.c", "-o", "all.o")

        # Whichever driver a program asks for, it finds the mock.
        (folder / "lib").mkdir()
        for name in ("libamdhip64.so.7", "libhsa-runtime64.so.1", "libcuda.so.1"):
            (folder / "lib" / name).symlink_to(self.mock)

    def _cc(self, *arguments):
        subprocess.run(["cc", *self._flags, *arguments], cwd=self.folder, check=True)

    def link(self, source, *flags):
        program = self.folder / Path(source).stem
        self._cc(HERE / source, "all.o", self.mock, *flags, "-ldl", "-lpthread", "-o", program)
        return program

    def numbers_from(self, *command, folder=None):
        environment = {
            "ASAN_OPTIONS": "malloc_context_size=4:quarantine_size_mb=16",
            "LD_LIBRARY_PATH": self.folder / "lib",
            "ROCM_PATH": self.folder,
            "TMPDIR": self.folder,
        }
        ended = subprocess.run(
            list(map(str, command)), cwd=folder, env=environment, capture_output=True, text=True
        )
        assert (ended.returncode, ended.stderr) == (0, ""), ended.stderr
        return list(map(int, ended.stdout.split()))


@pytest.fixture(scope="module")
def sanitized(tmp_path_factory):
    return Sanitized("address,undefined", tmp_path_factory.mktemp("asan"), HERE / "mock_hsa.c")


@pytest.fixture(scope="module")
def fuzzer(sanitized):
    return sanitized.link("fuzz.c")


@pytest.fixture(scope="module")
def failures(sanitized):
    return sanitized.link("failures.c", "-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc")


def with_programs(bundle, change):
    def changed(entry):
        programs = {target: tuple(map(change, x)) for target, x in entry.programs.items()}
        return replace(entry, programs=programs)

    return replace(bundle, entries=tuple(map(changed, bundle.entries)))


def partition(target):
    """It has the id that the provider wants. Its arena moves within a run if `count` is 3."""
    count, unit = symbol("count", 0, 20), 1 << 15
    parts = ArenaPart(0, 4096, 4 * LENGTH), ArenaPart(4096, 20 * unit, count * unit)

    def change(program):
        steps = (replace(x, kept=(0,)) if isinstance(x, ReadStep) else x for x in program.steps)
        return replace(program, steps=tuple(steps), arena_parts=parts, arena_bytes=21 * unit)

    provenance = {"ep_context": {"id": "build"}, "meta": {"key": "value"}}
    return replace(with_programs(controller(target), change), provenance=provenance)


def resizer(target):
    """It has a dimension with a step, a derived one, and a random draw."""
    length = symbol("length", 0, 8)
    root = Derived(Real("sqrt", [Real("exp", [length], f32)], f32), 0, 60)
    step = CopyStep(result(0), Pointer(Space.DRAW), minimum(dimension(root), 8))
    ports = (TensorSpec("x", "int32", (2 * length + 1,)),), (TensorSpec("y", "int8", (8,)),)
    dimensions = Dimension("length", 0, 8), Dimension("even", 0, 8, 2), Dimension.of(root)
    return Bundle((EntryPoint("main", dimensions, *ports, {target: (program(target, step),)}),))


def repeater(target):
    """A language model with two slots, each of which repeats its last token."""
    batch, bundle = symbol("batch", 1, 2), counter(target, sequences=2)

    def batched(entry):
        inputs, outputs = (
            tuple(replace(x, shape=(batch, x.shape[1])) for x in ports)
            for ports in (entry.inputs, entry.outputs)
        )
        if entry.states:
            inputs += tuple(TensorSpec(name, "int32", (batch,)) for name in ("slots", "positions"))
        source, destination = (4 * high(ports[0].shape[1]) for ports in (inputs, outputs))
        second = CopyStep(result(0, destination), given(0, source), 4 * (batch - 1))
        programs = {target: (program(target, CopyStep(result(0), given(0), 4), second),)}
        dimensions = (*entry.dimensions, Dimension("batch", 1, 2))
        return EntryPoint(entry.name, dimensions, inputs, outputs, programs, entry.states)

    return replace(bundle, entries=tuple(map(batched, bundle.entries)))


def forgetter(target):
    return counter(target, rewind=0)


def as_seed(write, make):
    """Tiny code and constants leave the time to the manifest."""

    def shrunk(program):
        kernels = tuple(replace(kernel, code=b".version", info={}) for kernel in program.kernels)
        constants = tuple(constant[:40] for constant in program.constants)
        guards = (Dimension("length", 0, 50),) if make is diamond else ()
        return replace(program, kernels=kernels, constants=constants, guards=guards)

    path = write(with_programs(make("sm_90"), shrunk), make.__name__, compress="none")
    file = BundleFile(path)
    write_container(path, pack(file.manifest | {"alignment": 1}), list(file.stored_blobs()), 1)
    return path


@pytest.mark.parametrize("seed", range(FUZZ_ROUNDS))
def test_fuzzed_manifests_never_crash_hang_or_leak(sanitized, fuzzer, write, seed):
    makers = diamond, accumulator, appender, controller, partition, resizer
    bundles = [as_seed(write, make) for make in (*makers, counter, transcriber, repeater)]
    command = fuzzer, sanitized.mock, seed, FUZZED_MANIFESTS, *bundles
    loaded, ran, generated, restored = sanitized.numbers_from(*command)
    print(f"{loaded:,} manifests loaded, and {ran:,} runs succeeded")
    assert FUZZED_MANIFESTS / 20 < loaded < FUZZED_MANIFESTS * 0.8
    print(f"{generated:,} tokens were generated, and {restored:,} snapshots restored")
    assert ran > FUZZED_MANIFESTS / 20
    assert min(generated, restored) > FUZZED_MANIFESTS / 100


def test_the_provider_opens_only_what_it_may_whatever_it_is_given(sanitized, write, tmp_path):
    inside, outside = tmp_path / "inside", tmp_path / "outside"
    for folder in inside, outside:
        folder.mkdir()
    # These seeds give keys without a slash, which could start a path once the text is mutated.
    for name, seed in ("stranger", 0), ("signer", 1):
        key = Ed25519PrivateKey.from_private_bytes(bytes([seed]) * 32)
        public = key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
        assert b"/" not in public
        (inside / f"{name}.pub").write_bytes(public)
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    sign(as_seed(write, partition), private, inside / "signed.gfxpack")
    shutil.copy(inside / "signed.gfxpack", outside)
    (inside / "inner").symlink_to(inside)
    (inside / "outer").symlink_to(outside)

    command = sanitized.link("fuzz_provider.c"), 0, FUZZED_SESSIONS
    opened, trusted, ran = sanitized.numbers_from(*command, folder=inside)
    print(f"{opened:,} sessions opened, {trusted:,} with keys, and {ran:,} runs succeeded")
    assert FUZZED_SESSIONS / 10 < min(opened, ran) <= opened < FUZZED_SESSIONS * 0.8
    assert trusted > FUZZED_SESSIONS / 200


# A run gives the sum of the bytes of each output, and generating gives tokens.
USES = [
    ("streams", diamond, [20, 5, 40, 10, 70, 15, 1610, 280]),
    ("copies", accumulator, [5, 20, 30, 4]),
    ("generation", counter, [1, 2, 3, 5, 6, 7]),
    ("generation", forgetter, [1, 2, 3, 5, 6, 7]),
    ("generation", repeater, [0, 1, 0, 1, 0, 1, 4, 5, 4, 5, 6, 7]),
    ("growth", counter, [1, 3, 4, 5, 6]),
    ("provider", partition, [0, 2, 0, 18]),
]


@pytest.mark.parametrize(
    ("use", "make", "results"), USES, ids=[f"{use}-{make.__name__}" for use, make, _ in USES]
)
@pytest.mark.parametrize(
    ("driver", "gpu", "failing"),
    [
        ("hip", "gfx1151", "once"),
        ("cuda", "sm_90", "lasting"),
        ("hsa", "gfx1151", "once"),
        ("hsa", "gfx1151", "lasting"),
    ],
)
def test_no_failing_call_costs_a_result_or_memory(
    sanitized, failures, write, use, make, results, driver, gpu, failing
):
    path = write(make(gpu), compress="none")
    command = failures, driver, gpu, failing, use, path.name
    calls, errors, *found = sanitized.numbers_from(*command, folder=path.parent)
    print(f"{errors} of {calls} failures were reported")
    assert found == results
    assert errors > calls / 10 > 1


def test_eight_threads_have_no_race(write, tmp_path):
    path = write(diamond("gfx1151"), compress="none")
    # Older ThreadSanitizers cannot cope with a newer kernel's random addresses.
    fixed = ["setarch", "-R"] if shutil.which("setarch") else []
    build = Sanitized("thread", tmp_path)
    command = [*fixed, build.link("threads.c"), build.mock, path, "1250"]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (0, "")


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.parametrize("target", ["gfx1151"])
def test_eight_threads_make_ten_thousand_right_runs_in_flat_memory(write, target, device):
    def work(context, runs):
        for run in range(runs):
            check_diamond(context, 1 + (run * 7 + id(context)) % 100, seed=run)

    with (
        gfxpack_runtime.load(write(diamond(target)), device) as model,
        ThreadPoolExecutor(8) as pool,
    ):
        contexts = [model.context() for _ in range(8)]
        list(pool.map(work, contexts, [200] * 8))
        before = resident_bytes()
        list(pool.map(work, contexts, [1250] * 8))
        assert resident_bytes() - before < 2 << 20


def many(count, item):
    return b"\xdd" + count.to_bytes(4, "big") + item * count


@pytest.mark.parametrize(
    ("field", "packed", "message"),
    [
        ("blobs", lambda: many(2 << 20, b"\x80"), "at most 1048576"),
        ("entries", lambda: many(5000, b"\x80"), "at most 4096"),
        ("entries", lambda: b"\x91" * 10**6 + b"\x00", "nested more than 64"),
        ("buffers", lambda: many(100, many(1 << 20, b"\x00")), "more than 16777216 values"),
    ],
    ids=["blobs", "entries", "nesting", "values"],
)
def test_a_huge_manifest_is_refused_under_a_memory_cap(write, field, packed, message):
    path = write(diamond("gfx1151"))
    manifest, rest = split(path.read_bytes())
    marked = msgpack.packb(manifest | {field: "HERE"})
    path.write_bytes(seal(marked.replace(msgpack.packb("HERE"), packed()), rest))

    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (600 << 20,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (5, 5))

    command = [sys.executable, "-m", "gfxpack_runtime", "run", path, "--device", "emu"]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    ended = subprocess.run(command, env=environment, preexec_fn=cap, capture_output=True, text=True)
    assert (ended.returncode, len(ended.stderr.splitlines())) == (1, 1), ended.stderr
    assert message in ended.stderr
