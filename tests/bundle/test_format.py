"""docs/format.md is enough to read and run a bundle."""

import msgpack
import numpy as np
import pytest

from gfxpack._bundle import write_bundle
from support import second_reader
from support.bundles import (
    ERRORS,
    accumulator,
    append_to,
    appender,
    check_controller,
    check_diamond,
    controller,
    diamond,
    kernels,
)
from support.native import ROOT


def launch(symbol, code, threads, arguments):
    assert (symbol, code) in [(kernel.symbol, kernel.code) for kernel in kernels("gfx942")]
    block, first, second, written = (x[: len(x) // 4 * 4].view(np.int32) for x in arguments)
    count = min(threads, block[1])
    if symbol == "add":
        written[:count] = first[:count] + second[:count]
    elif symbol == "append":
        second[block[2] :][:count] = first[:count]
        written[:count] = first[:count] + (second[0] if block[2] else 0)
    elif second.max() < 10:
        written[:count] = first[second[:count]]
    else:
        block[0] = second.max() - 9


@pytest.fixture(params=["zstd", "none"])
def path(request, tmp_path):
    write_bundle(tmp_path / "model.gfxpack", diamond("gfx1151", "gfx942"), compress=request.param)
    return tmp_path / "model.gfxpack"


def test_a_second_reader_runs_a_bundle(path):
    model = second_reader.Reader(path, "gfx942", launch)
    for length in (0, 1, 65, 1000):
        check_diamond(model, length)
    with pytest.raises(second_reader.RunError, match=ERRORS[1]):
        model.run({"x": np.int32([11])})


def reader_of(make, folder):
    write_bundle(folder / make.__name__, make("gfx942"))
    return second_reader.Reader(folder / make.__name__, "gfx942", launch)


def test_a_second_reader_keeps_state(tmp_path):
    recurrent, growing = reader_of(accumulator, tmp_path), reader_of(appender, tmp_path)
    assert [recurrent.run({"x": np.int32([2])})["y"][0] for _ in range(3)] == [2, 4, 6]
    append_to(growing, 0, 4, 5)
    assert append_to(growing, 2, 1).tolist() == [5]
    assert growing.run({}, "dump")["cache"].tolist() == [4, 5, 1]


def test_a_second_reader_follows_the_hosts_steps(tmp_path):
    model = reader_of(controller, tmp_path)
    check_controller(model, 3, 5, twice=True)
    check_controller(model, 0, 20, twice=False)
    with pytest.raises(second_reader.RunError, match="count"):
        check_controller(model, 0, 21, twice=False)


def test_a_bundle_is_nothing_but_msgpack_objects(path):
    with path.open("rb") as file:
        magic, version, _, manifest, *rest = msgpack.Unpacker(file)
    assert (magic, version) == ("gfxpack", 1)
    lengths = [len(blob) for blob in rest if blob is not None]
    assert lengths == [blob["stored_bytes"] for blob in manifest["blobs"]]


def field_names(value):
    if isinstance(value, list):
        for item in value:
            yield from field_names(item)
    elif isinstance(value, dict):
        yield from value
        yield from field_names([value[key] for key in value.keys() - {"info", "provenance"}])


@pytest.mark.parametrize("make", [diamond, appender, controller])
def test_every_field_that_is_written_is_documented(tmp_path, make):
    manual = (ROOT / "docs" / "format.md").read_text()
    manifest = reader_of(make, tmp_path).manifest
    assert {name for name in field_names(manifest) if f"`{name}`" not in manual} == set()
