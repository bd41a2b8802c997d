"""Builds the runtime's C libraries and the core's bindings, with the pinned `zig cc`."""

import argparse
import platform
import re
import runpy
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import cffi

HERE = Path(__file__).resolve().parent
NATIVE = HERE / "gfxpack_runtime" / "_native"
# The runtime's own sdist carries the C sources inside; a checkout has them one level up.
CSRC = HERE / "csrc" if (HERE / "csrc").is_dir() else HERE.parent / "csrc"

SHIPPED_SUFFIXES = (".so", ".dll", ".lib", ".py", ".h", ".hpp", ".cmake", ".pc")
COMMON_FLAGS = ("-std=c11", "-O2", "-s", "-shared", "-fvisibility=hidden", "-Wall", "-Wextra")
# A plain -Os would make zig build all of its start-up code a second time.
SMALL_CODE_FLAGS = ("-Xclang", "-Os")
# Optimised as a whole, the smallest code is no slower. On AArch64, whose core needs zig's compiler
# library, that would link in all of the library.
SMALLEST_CODE_FLAGS = ("-Xclang", "-Oz", "-flto")
# These drop unused functions, one of two symbol tables, and the stubs for a library's own calls.
SMALL_ELF_FLAGS = ("-ffunction-sections", "-Wl,--gc-sections,--hash-style=gnu,-Bsymbolic")

KERNEL_FLAGS = (
    *("-S", "-Os", "-x", "hip", "-fcuda-is-device"),
    *("-mrelocation-model", "pic", "-pic-level", "2", "-fvisibility=hidden", "-fno-ident"),
    *("-mcode-object-version=6", "-mllvm", "--amdhsa-code-object-version=6", "-Wall", "-Wextra"),
)
# As in targets/families/gfx125.toml, which the runtime's own sdist lacks.
GFX125_PROLOGUE = ("global_prefetch_b8 v0, s[0:1] scope:SCOPE_SE", "v_nop")
# ROCm finds a kernel in the full symbol table, so that cannot be stripped.
KERNEL_LINK_FLAGS = ("-shared", "-x", "--hash-style=sysv", "-znorelro", "-zmax-page-size=256")
# LLVM's targets whose code runs on a whole family of GPUs, by their ELF machine numbers.
FAMILIES = {
    0x51: "gfx9-generic",
    0x52: "gfx10-1-generic",
    0x53: "gfx10-3-generic",
    0x54: "gfx11-generic",
    0x59: "gfx12-generic",
    0x5F: "gfx9-4-generic",
}


@dataclass(frozen=True)
class Library:
    name: str
    folder: str
    flags: tuple[str, ...]
    linux_flags: tuple[str, ...]
    windows_flags: tuple[str, ...] = ()
    needs_glibc: bool = False
    shared_sources: tuple[str, ...] = ()
    """Files of another library that it has its own copy of."""

    def sources(self) -> list[Path]:
        own = [*(CSRC / self.folder).rglob("*.c"), *(CSRC / "common").glob("*.c")]
        return sorted([*own, *(CSRC / name for name in self.shared_sources)])


LIBRARIES = {
    "core": Library(
        name="gfxpack",
        folder="runtime",
        flags=(*SMALL_CODE_FLAGS, "-fno-math-errno", "-DGFXPACK_BUILDING", f"-I{CSRC / 'include'}"),
        # The run path lets the core find the emulator that lies beside it.
        linux_flags=("-ldl", "-lpthread", "-Wl,-rpath,$ORIGIN", *SMALL_ELF_FLAGS),
        windows_flags=("-DGFXPACK_WITHOUT_COMPILER_LIBRARY", "-rtlib=none"),
    ),
    "emulator": Library(
        name="gfxpack_emulator",
        folder="emulator",
        flags=("-ffp-contract=off", "-fno-math-errno", "-fno-strict-aliasing"),
        linux_flags=("-lm", "-lpthread"),
    ),
    "kfd": Library(
        name="gfxpack_kfd",
        folder="kfd",
        flags=(*SMALL_CODE_FLAGS, "-D_GNU_SOURCE=", "-fno-strict-aliasing"),
        linux_flags=("-ldl", "-lpthread"),
        needs_glibc=True,
    ),
    "provider": Library(
        name="gfxpack_ort",
        folder="provider",
        # ONNX Runtime decides the parameters of most of its functions.
        flags=(*SMALL_CODE_FLAGS, "-Wno-unused-parameter", f"-I{CSRC / 'include'}"),
        linux_flags=("-ldl", "-lpthread", "-Wl,-rpath,$ORIGIN"),
        shared_sources=("runtime/support/error.c", "runtime/support/platform.c"),
    ),
}
PARTS = ", ".join(LIBRARIES)


@dataclass(frozen=True)
class Platform:
    zig_target: str
    wheel_tag: str
    core_flags: tuple[str, ...] = ()

    @property
    def is_windows(self) -> bool:
        return "windows" in self.zig_target


PLATFORMS = {
    "linux-x86_64": Platform("x86_64-linux-gnu.2.28", "manylinux_2_28_x86_64", SMALLEST_CODE_FLAGS),
    "linux-aarch64": Platform("aarch64-linux-gnu.2.28", "manylinux_2_28_aarch64"),
    "win-amd64": Platform("x86_64-windows-gnu", "win_amd64"),
}


def host_platform() -> Platform:
    name = sysconfig.get_platform()
    if name in PLATFORMS and (sys.platform == "win32" or platform.libc_ver()[0] == "glibc"):
        return PLATFORMS[name]
    return Platform("native", re.sub(r"[-.]", "_", name))


def version() -> str:
    return str(runpy.run_path(str(HERE / "gfxpack_runtime" / "_version.py"))["__version__"])


def zig(*arguments: str | Path, given: str = "") -> str:
    command = [sys.executable, "-m", "ziglang", *map(str, arguments)]
    return subprocess.check_output(command, input=given, text=True)


def compile_transfer_kernel(processor: str, folder: Path) -> bytes:
    unlinked, linked = folder / f"{processor}.o", folder / f"{processor}.hsaco"
    source = CSRC / "runtime" / "drivers" / "hsa_transfer.hip"
    machine = ("-triple", "amdgcn-amd-amdhsa", "-target-cpu", processor)
    assembly = zig("clang", "-cc1", *machine, *KERNEL_FLAGS, source, "-o", "-")
    if processor.startswith("gfx125"):
        assembly = assembly.replace("\ntransfer:", "\n".join(["\ntransfer:", *GFX125_PROLOGUE]))
    zig("clang", "-cc1as", *machine, "-filetype", "obj", "-o", unlinked, "-", given=assembly)
    zig("ld.lld", *KERNEL_LINK_FLAGS, unlinked, "-o", linked)
    return linked.read_bytes()


def compress(data: bytes) -> bytes:
    """LZ77, as hsa_transfer.h describes it. The families' code objects are much alike."""
    packed, literals, at = bytearray(), bytearray(), 0
    while at < len(data):
        length, earliest = 0, max(at - 0xFFFF, 0)
        for longer in range(4, min(128, len(data) - at + 1)):
            if (found := data.rfind(data[at : at + longer], earliest, at + longer - 1)) < 0:
                break
            length, distance = longer, at - found
        if not length:
            literals.append(data[at])
        at += length or 1
        if literals and (length or len(literals) == 127 or at == len(data)):
            packed += bytes([len(literals)]) + literals
            literals.clear()
        if length:
            packed += bytes([128 + length]) + distance.to_bytes(2, "little")
    return bytes(packed)


def write_transfer_kernels(folder: Path) -> Path:
    """C source with the HSA driver's kernel, for each processor that the emulator lists."""
    listing = (CSRC / "emulator" / "isa" / "processors.def").read_text("utf-8")
    rows = [
        (name, machine, FAMILIES.get(int(family, 0), name))
        for name, machine, family in re.findall(
            r"^PROCESSOR\((\w+), (\w+), (\w+)", listing, re.MULTILINE
        )
    ]
    families = sorted({family for *_, family in rows})
    codes, places = b"", {}
    for family in families:
        code = compile_transfer_kernel(family, folder)
        places[family] = f"{len(codes)}, {len(code)}"
        codes += code
    lines = [
        '#include "runtime/drivers/hsa_transfer.h"',
        f"const unsigned char PACKED_TRANSFER_CODES[] = {{{str(list(compress(codes)))[1:-1]}}};",
        "const transfer_code TRANSFER_CODES[] = {",
        *(f'{{"{name}", {machine}, {places[family]}}},' for name, machine, family in rows),
    ]
    (source := folder / "transfer_codes.c").write_text("\n".join([*lines, '{"", 0, 0, 0}};\n']))
    return source


def compile_library(library: Library, target: Platform, folder: Path) -> None:
    """The parent of `folder` has the libraries that were built before."""
    file_name = f"{library.name}.dll" if target.is_windows else f"lib{library.name}.so"
    command = ["cc", "-target", target.zig_target]
    command += ["-mcpu=baseline", *COMMON_FLAGS, *library.flags]
    command += map(str, library.sources())
    if library is LIBRARIES["core"] and not target.is_windows:
        command += [*target.core_flags, f"-I{CSRC}", str(write_transfer_kernels(folder))]
    if library is LIBRARIES["provider"]:
        core = folder.parent / ("gfxpack.lib" if target.is_windows else "libgfxpack.so")
        command += [f'-DGFXPACK_VERSION="{version()}"', str(core)]
    if not target.is_windows:
        command += ["-fPIC", f"-Wl,-soname,{file_name}", *library.linux_flags]
    else:
        command += [f"-Wl,--out-implib,{folder / library.name}.lib", *library.windows_flags]
    zig(*command, "-o", folder / file_name)


def declarations(header: Path) -> str:
    """A header without the parts that cffi cannot parse."""
    text = re.sub(r"#ifdef __cplusplus.*?#endif", "", header.read_text("utf-8"), flags=re.DOTALL)
    return re.sub(r"^#.*|GFXPACK_API", "", text, flags=re.MULTILINE)


def write_bindings(folder: Path) -> None:
    """Parses the headers now, since doing it at import would cost 50 ms."""
    headers = (CSRC / "include" / "gfxpack.h", CSRC / "runtime" / "tools" / "tools.h")
    builder = cffi.FFI()
    builder.cdef("".join(map(declarations, headers)))
    builder.set_source("bindings", None)
    builder.compile(tmpdir=str(folder))
    (folder / "__init__.py").touch()


def write_development_files(folder: Path) -> None:
    """Headers, and files for CMake and pkg-config, which find everything beside themselves."""
    for source in (*(CSRC / "include").iterdir(), *(CSRC / "packaging").iterdir()):
        (folder / source.name).write_bytes(
            source.read_bytes().replace(b"@VERSION@", version().encode())
        )


def build(parts: Iterable[str], destination: Path, target: Platform) -> None:
    """Each file is renamed into place, so that a running process keeps a whole old one."""
    destination.mkdir(parents=True, exist_ok=True)
    for part in parts:
        if LIBRARIES[part].needs_glibc and "linux-gnu" not in target.zig_target:
            continue
        with tempfile.TemporaryDirectory(dir=destination, prefix=".building-") as staging:
            compile_library(LIBRARIES[part], target, Path(staging))
            if part == "core":
                write_bindings(Path(staging))
                write_development_files(Path(staging))
            for built in Path(staging).iterdir():
                if built.suffix in SHIPPED_SUFFIXES:
                    built.replace(destination / built.name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{PARTS}; by default all")
    parser.add_argument("--platform", choices=PLATFORMS, help="cross-build for this platform")
    parser.add_argument("--output", type=Path, default=NATIVE, metavar="FOLDER")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(LIBRARIES):
        parser.error(f"unknown part '{min(unknown)}'; the parts are {PARTS}")
    target = PLATFORMS[arguments.platform] if arguments.platform else host_platform()
    try:
        build(arguments.parts or LIBRARIES, arguments.output, target)
    except subprocess.CalledProcessError:
        sys.exit("error: the C compiler failed.")


if __name__ == "__main__":
    main()
