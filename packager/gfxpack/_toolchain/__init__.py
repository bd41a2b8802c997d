"""Kernel source to code objects, with clang and lld from the `ziglang` wheel and a cache."""

from gfxpack._toolchain.cache import Cache, CacheUsage, default_cache, hash_code
from gfxpack._toolchain.clang import (
    CrashError,
    compile_kernel,
    needed_instructions,
    toolchain_version,
)
from gfxpack._toolchain.compiled import CompiledKernel

__all__ = [
    "Cache",
    "CacheUsage",
    "CompiledKernel",
    "CrashError",
    "compile_kernel",
    "default_cache",
    "hash_code",
    "needed_instructions",
    "toolchain_version",
]
