"""Runs the compiler, the assembler and the linker, which are all the one `zig` binary."""

import functools
import hashlib
import importlib.metadata
import importlib.util
import os
import re
import subprocess
import tempfile
from pathlib import Path

from gfxpack._errors import Error
from gfxpack._targets import Target
from gfxpack._toolchain.cache import Cache, hash_code
from gfxpack._toolchain.compiled import (
    CompiledKernel,
    amdgcn_resources,
    cpu_resources,
    ptx_resources,
)
from gfxpack._toolchain.ptx import mend

# Calling clang's front end (-cc1) and not its driver saves a third of a small kernel's time,
# and keeps this machine's headers, CUDA installation and paths out of the result.
_COMPILE = (
    *("-cc1", "-S", "-O3", "-std=c++20", "-nostdsysteminc", "-nobuiltininc"),
    *("-ffp-contract=fast-honor-pragmas", "-fwrapv", "-fno-threadsafe-statics", "-vectorize-slp"),
    *("-disable-free", "-disable-llvm-verifier", "-discard-value-names"),
    *("-main-file-name", "kernel.cpp", "-ferror-limit", "5", "-w"),
)
_MACHINES = {
    "amdgcn": ("-triple", "amdgcn-amd-amdhsa", "-mllvm", "--amdhsa-code-object-version=5"),
    "x86_64": ("-triple", "x86_64-unknown-linux"),
    "aarch64": ("-triple", "aarch64-unknown-linux", "-target-feature", "+neon"),
}
# Code for a CPU calls no library. It uses the stack in a way that both Linux and Windows allow.
_CPU = (
    *("-x", "c++", "-ffreestanding", "-fno-builtin", "-ffunction-sections", "-vectorize-loops"),
    *("-mrelocation-model", "pic", "-pic-level", "2", "-pic-is-pie", "-fvisibility=hidden"),
    *("-disable-red-zone", "-fstack-clash-protection", "-fmax-type-align=1", "-relaxed-aliasing"),
)
_BACKENDS = {
    "amdgcn": (
        *_MACHINES["amdgcn"],
        *("-x", "hip", "-fcuda-is-device", "-mcode-object-version=5"),
        *("-mrelocation-model", "pic", "-pic-level", "2"),
        *("-fvisibility=hidden", "-fapply-global-visibility-to-externs"),
        *("-mllvm", "-amdgpu-internalize-symbols"),
    ),
    "nvptx": (
        *("-triple", "nvptx64-nvidia-cuda", "-x", "cuda", "-fcuda-is-device"),
        *("-target-feature", "+ptx84"),
        *("-no-integrated-as", "-mllvm", "-enable-memcpyopt-without-libcalls"),
        *("-mllvm", "--nvptx-short-ptr", "-fcuda-short-ptr"),
    ),
    # For AVX-512, clang would keep to 256 bits, and use gathers, which are often slow.
    "x86_64": (
        *(*_MACHINES["x86_64"], *_CPU, "-mprefer-vector-width=512"),
        *("-target-feature", "+prefer-no-gather", "-target-feature", "+prefer-no-scatter"),
    ),
    "aarch64": (*_MACHINES["aarch64"], *_CPU, "-target-feature", "+reserve-x18"),
}
_LINK = ("ld.lld", "--no-undefined", "--threads=1")
_IMAGE_SCRIPT = Path(__file__).with_name("image.ld")
_AS_IMAGE = ("-pie", "--gc-sections", "--oformat=binary", "-T", str(_IMAGE_SCRIPT))
# clang crashes on some selects of fp16 vectors when it allocates half registers. This stops that.
_WHOLE_REGISTERS = ("-target-feature", "-real-true16")
# For RDNA 3, clang may fold DPP into an addition of a scalar register, which only RDNA 3.5 allows.
_UNFOLDED_DPP = ("-mllvm", "-amdgpu-dpp-combine=false")
_LABEL = re.compile(r"^(\S+):.*\n", re.MULTILINE)
# The extensions that clang may use unasked, each of which the runtime knows how to look for.
EXTENSIONS = {
    "x86_64": (
        *("popcnt", "fma", "f16c", "movbe", "pclmul", "avx2", "bmi", "bmi2", "adx", "avx512f"),
        *("avx512dq", "avx512ifma", "avx512cd", "avx512bw", "avx512vl", "avx512vbmi"),
        *("avx512vbmi2", "gfni", "vpclmulqdq", "avx512vnni", "avx512bitalg"),
        *("avx512vpopcntdq", "avx512fp16", "avxvnni", "avx512bf16", "avxifma"),
        *("avxvnniint8", "avxneconvert", "avxvnniint16", "egpr", "avx10.2", "lzcnt", "sse4a"),
        *("xop", "fma4", "tbm"),
    ),
    "aarch64": (
        *("lse", "fullfp16", "rdm", "complxnum", "rcpc", "sha3", "dotprod", "sve", "fp16fml"),
        *("flagm", "sve2", "sve-bitperm", "v8.5a", "i8mm", "bf16", "cssc", "sve2p1", "v8.8a"),
    ),
}
# This package links and mends what clang writes, so a change to it makes cached kernels stale.
_OWN_CODE = hash_code(Path(__file__).parent)
_DIAGNOSTIC_LINES = 20
# A crash is retried with other flags. An error in the input, SIGINT, SIGKILL and SIGTERM are not,
# since a signal must not change what is built.
_NOT_CRASHES = (1, -2, -9, -15)


class CrashError(Error):
    """The tool died, rather than reported an error in its input."""


def compile_kernel(
    source: str, symbol: str, target: Target, cache: Cache | None = None
) -> CompiledKernel:
    """Compiles header-free C++ that defines the kernel `symbol`. Safe to call from any thread."""
    if cache is None:
        return _compile(source, symbol, target)
    facts = target.wave_size, target.prologue
    recipe = (toolchain_version(), _compile_arguments(target), _OWN_CODE, facts)
    key = hashlib.sha256(f"{recipe}\n{symbol}\n{source}".encode()).hexdigest()
    entry = cache.entry(target.processor, symbol, key)
    if (kernel := entry.load()) is None:
        kernel = _compile(source, symbol, target)
        entry.store(source, kernel, toolchain_version())
    return kernel


@functools.cache
def toolchain_version() -> str:
    """Names the toolchain, for cache keys and a bundle's provenance."""
    _zig()
    return f"ziglang {importlib.metadata.version('ziglang')}"


def needed_instructions(target: Target) -> tuple[str, ...]:
    """The extensions without which a processor cannot run code for this target. A GPU has none."""
    return _extensions_of(target.backend, target.processor) if target.is_cpu else ()


@functools.cache
def _extensions_of(backend: str, processor: str) -> tuple[str, ...]:
    """Only clang's driver, not its front end, expands an Arm processor into its features."""
    machine = (
        f"--target={backend}-linux",
        f"-m{'arch' if backend == 'x86_64' else 'cpu'}={processor}",
    )
    arguments = ("clang", *machine, "-x", "c", "-S", "-emit-llvm", "-o", "-", "-")
    listing = _run(arguments, b"void f(void) {}", f"the list of {processor}'s features").decode()
    features = set(re.findall(r'[",]\+([\w.-]+)', listing))
    return tuple(name for name in EXTENSIONS[backend] if name in features)


@functools.cache
def _zig() -> Path:
    package = importlib.util.find_spec("ziglang")
    if package is None or package.origin is None:
        raise Error("the 'ziglang' package, which compiles kernels, is missing: reinstall gfxpack.")
    return Path(package.origin).with_name("zig.exe" if os.name == "nt" else "zig")


def _compile_arguments(target: Target) -> tuple[str, ...]:
    return (*_COMPILE, *_BACKENDS[target.backend], "-target-cpu", target.processor)


def _compile(source: str, symbol: str, target: Target, *flags: str) -> CompiledKernel:
    task = f"kernel '{symbol}' for {target.name}"
    arguments = (*_compile_arguments(target), *flags, "-o", "-", "-")
    try:
        output = _run(arguments, source.encode(), task)
    except CrashError:
        if target.backend != "amdgcn":
            raise
        output = _run((*arguments, *_WHOLE_REGISTERS), source.encode(), task)
    assembly = output.decode().replace("\r\n", "\n")
    if target.backend == "nvptx":
        assembly = mend(assembly)
        return CompiledKernel(
            assembly.encode() + b"\0", assembly, **ptx_resources(assembly, symbol)
        )
    if target.is_cpu:
        return CompiledKernel(_linked(output, target, task), assembly, **cpu_resources(assembly))
    resources = amdgcn_resources(assembly, symbol)
    if (wave_size := resources.pop("wave_size")) != target.wave_size:
        raise Error(
            f"{target.processor} runs waves of {wave_size}, but its target file says "
            f"{target.wave_size}: check the file's family."
        )
    assembly = _with_prologue(assembly, target)
    try:
        return CompiledKernel(_linked(assembly.encode(), target, task), assembly, **resources)
    except Error as error:
        if flags or "_e64_dpp" not in str(error):
            raise
        return _compile(source, symbol, target, *_UNFOLDED_DPP)


def _with_prologue(assembly: str, target: Target) -> str:
    """Puts the target's prologue right after the label of each kernel."""
    prologue = "".join(f"\t{instruction}\n" for instruction in target.prologue)
    kernels = set(re.findall(r"^\s*\.amdhsa_kernel (\S+)", assembly, re.MULTILINE))
    return _LABEL.sub(lambda label: label[0] + (prologue if label[1] in kernels else ""), assembly)


def _linked(assembly: bytes, target: Target, task: str) -> bytes:
    with tempfile.TemporaryDirectory(prefix="gfxpack-") as folder:
        unlinked = str(Path(folder, "kernel.o"))
        machine = (*_MACHINES[target.backend], "-target-cpu", target.processor)
        _run(("-cc1as", *machine, "-filetype", "obj", "-o", unlinked, "-"), assembly, task)
        kind = _AS_IMAGE if target.is_cpu else ("-shared",)
        return _run((*_LINK, *kind, unlinked, "-o", "-"), b"", task)


def _run(arguments: tuple[str, ...], stdin: bytes, task: str) -> bytes:
    try:
        result = subprocess.run([_zig(), *arguments], input=stdin, capture_output=True, check=False)
    except OSError as error:
        raise Error(f"cannot run the kernel compiler '{_zig()}': {error.strerror}.") from None
    if unknown := re.search(rb"unknown target CPU '(.*)'", result.stderr):
        raise Error(
            f"the toolchain ({toolchain_version()}) does not know the processor "
            f"'{unknown[1].decode()}': check the target file's 'name' and 'processor'."
        )
    if result.returncode != 0:
        lines = result.stderr.decode(errors="replace").splitlines()[:_DIAGNOSTIC_LINES]
        report = "\n  ".join(lines) or f"it ended with status {result.returncode}"
        kind = Error if result.returncode in _NOT_CRASHES else CrashError
        raise kind(f"the toolchain could not build {task}:\n  {report}")
    return result.stdout
