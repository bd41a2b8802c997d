import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from gfxpack._toolchain import Cache, CacheUsage, CompiledKernel, clang
from support.checks import compile_body

KERNEL = CompiledKernel(b"\x7fELF code", "s_endpgm\n", vgprs=7, lds_bytes=64)
FILES = ["assembly.s", "code.bin", "metadata.json", "source.cpp"]


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "cache")


@pytest.fixture
def entry(cache):
    entry = cache.entry("gfx942", "probe", "0" * 64)
    entry.store("source", KERNEL, "a toolchain")
    return entry


def test_a_hit_runs_no_compiler_and_gives_the_same_kernel(cache, monkeypatch):
    compiled = compile_body("data[i] = 1;", "gfx942", cache=cache)
    monkeypatch.delattr(clang, "_run")
    assert compile_body("data[i] = 1;", "gfx942", cache=cache) == compiled
    (folder,) = cache.root.glob("kernels/gfx942/probe-*")
    assert sorted(path.name for path in folder.iterdir()) == FILES
    assert "data[i] = 1;" in (folder / "source.cpp").read_text()


def test_source_processor_toolchain_and_flags_are_all_in_the_key(cache, monkeypatch):
    compile_body("", "gfx1100", cache=cache)
    compile_body(";", "gfx1100", cache=cache)
    compile_body("", "gfx1101", cache=cache)
    monkeypatch.setattr(clang, "toolchain_version", lambda: "ziglang 99")
    compile_body("", "gfx1100", cache=cache)
    monkeypatch.setattr(clang, "_COMPILE", (*clang._COMPILE, "-O2"))
    compile_body("", "gfx1100", cache=cache)
    monkeypatch.setattr(clang, "_OWN_CODE", "another")
    compile_body("", "gfx1100", cache=cache)
    assert cache.usage().kernels == 6


@pytest.mark.parametrize("name", FILES[:3])
@pytest.mark.parametrize(
    "damage",
    [None, lambda _: b"", lambda _: b"[]", lambda _: b"\xff", lambda data: data[:-3] + b"abc"],
)
def test_a_damaged_entry_is_a_miss_and_is_then_replaced(entry, name, damage):
    path = entry.folder / name
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    assert entry.load() is None
    entry.store("source", KERNEL, "a toolchain")
    assert entry.load() == KERNEL


def test_altered_counts_and_misplaced_folders_are_misses(cache, entry):
    other = cache.entry("gfx942", "probe", "1" * 64)
    shutil.copytree(entry.folder, other.folder)
    metadata = entry.folder / "metadata.json"
    metadata.write_text(metadata.read_text().replace('"vgprs": 7', '"vgprs": 8'))
    assert (entry.load(), other.load()) == (None, None)


def test_builds_and_clearings_at_once_see_a_whole_kernel_or_none(cache, entry):
    def work(turn):
        if turn % 7 == 0:
            cache.clear()
        entry.store("source", KERNEL, "a toolchain")
        return entry.load()

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(work, range(300))) - {None} == {KERNEL}


def test_a_cache_that_cannot_be_written_does_not_fail_the_build(cache):
    cache.root.write_text("a file where the folder should be")
    assert compile_body("", "gfx942", cache=cache).code.startswith(b"\x7fELF")


def test_clearing_frees_the_kernels_and_nothing_else(cache, entry):
    (cache.root / "notes.txt").write_text("mine")
    size = sum(path.stat().st_size for path in entry.folder.iterdir())
    assert cache.clear() == CacheUsage(1, size)
    assert cache.usage() == cache.clear() == CacheUsage(0, 0)
    assert (cache.root / "notes.txt").exists()
