"""Compiled kernels on disk, one readable folder each.

A folder appears by one rename and is checked by a digest when read, so builds need no locks,
and anything in the cache may be deleted or damaged at any time.
"""

import contextlib
import dataclasses
import hashlib
import json
import os
import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs

from gfxpack._errors import Error
from gfxpack._toolchain.compiled import CompiledKernel

_RESOURCES = [field.name for field in dataclasses.fields(CompiledKernel) if field.type is int]


def hash_code(package: Path) -> str:
    hasher = hashlib.sha256()
    for path in sorted(package.rglob("*"), key=Path.as_posix):
        if path.suffix in (".py", ".hpp", ".ld"):
            hasher.update(path.read_bytes())
    return hasher.hexdigest()


@dataclass(frozen=True)
class CacheUsage:
    """How many kernels a cache holds, and how many bytes they take."""

    kernels: int
    bytes: int


@dataclass(frozen=True)
class CacheEntry:
    """The place of one kernel in a cache, whether or not it is there yet."""

    folder: Path
    key: str

    def load(self) -> CompiledKernel | None:
        """The kernel, or None if it is absent or damaged."""
        try:
            metadata = json.loads((self.folder / "metadata.json").read_bytes())
            kernel = CompiledKernel(
                (self.folder / "code.bin").read_bytes(),
                (self.folder / "assembly.s").read_bytes().decode(),
                **{name: metadata[name] for name in _RESOURCES},
            )
            return kernel if metadata["digest"] == self._digest(kernel) else None
        except (OSError, ValueError, KeyError, TypeError, RecursionError):
            return None

    def store(self, source: str, kernel: CompiledKernel, toolchain: str) -> None:
        """Keeps a kernel if it can: a full or read-only disk must not fail a build."""
        metadata = {name: getattr(kernel, name) for name in _RESOURCES}
        metadata |= {"toolchain": toolchain, "digest": self._digest(kernel)}
        with contextlib.suppress(OSError):
            self.folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".", dir=self.folder.parent) as staging:
                fresh = Path(staging, "fresh")
                fresh.mkdir()
                (fresh / "source.cpp").write_bytes(source.encode())
                (fresh / "assembly.s").write_bytes(kernel.assembly.encode())
                (fresh / "code.bin").write_bytes(kernel.code)
                (fresh / "metadata.json").write_text(json.dumps(metadata, indent=2) + "\n")
                if self.load() is None:
                    with contextlib.suppress(FileNotFoundError):
                        self.folder.rename(Path(staging, "damaged"))
                    fresh.rename(self.folder)

    def _digest(self, kernel: CompiledKernel) -> str:
        digest = hashlib.sha256(f"{self.key} {kernel!r} {len(kernel.code)}".encode())
        digest.update(kernel.code)
        digest.update(kernel.assembly.encode())
        return digest.hexdigest()


@dataclass(frozen=True)
class Cache:
    """Kernels and their sources under `root`/kernels/PROCESSOR/. Nothing else is touched."""

    root: Path

    def entry(self, processor: str, symbol: str, key: str) -> CacheEntry:
        """Where the kernel with this key belongs."""
        label = re.sub(r"\W", "_", symbol, flags=re.ASCII)[:48]
        return CacheEntry(self.root / "kernels" / processor / f"{label}-{key[:24]}", key)

    def generated(self, processor: str, key: str) -> Path:
        """Where a generator's output with this key belongs."""
        return self.root / "kernels" / processor / "generated" / f"{key[:32]}.json"

    def usage(self) -> CacheUsage:
        """Counts what the cache holds now."""
        kernels = size = 0
        for folder, _, names in os.walk(self.root / "kernels"):
            kernels += "metadata.json" in names
            for name in names:
                with contextlib.suppress(OSError):
                    size += Path(folder, name).stat().st_size
        return CacheUsage(kernels, size)

    def clear(self) -> CacheUsage:
        """Deletes every kernel, and says what that freed."""
        before = self.usage()
        shutil.rmtree(self.root / "kernels", onerror=_report_lack_of_rights)
        return before


def default_cache() -> Cache:
    """The cache in the user's cache folder, which follows XDG_CACHE_HOME on Linux."""
    return Cache(platformdirs.user_cache_path("gfxpack", appauthor=False))


def _report_lack_of_rights(_: object, path: str, failure: tuple[Any, BaseException, Any]) -> None:
    # Other failures come from builds that add and remove files meanwhile.
    if isinstance(failure[1], PermissionError):
        raise Error(f"cannot delete '{path}' from the cache: permission denied.")
