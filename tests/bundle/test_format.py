"""docs/format.md is enough to read and run a bundle."""

from types import SimpleNamespace

import msgpack
import numpy as np
import pytest

from gfxpack.bundle import write_bundle
from support import second_reader
from support.bundles import ERRORS, check_diamond, diamond, kernels
from support.native import ROOT


def launch(symbol, code, threads, arguments):
    assert (symbol, code) in [(kernel.symbol, kernel.code) for kernel in kernels("gfx942")]
    block, first, second, written = (argument.view(np.int32) for argument in arguments)
    count = min(threads, block[1])
    if symbol == "add":
        written[:count] = first[:count] + second[:count]
    elif second.max() < 10:
        written[:count] = first[second[:count]]
    else:
        block[0] = second.max() - 9


@pytest.fixture(params=["zstd", "none"])
def path(request, tmp_path):
    write_bundle(tmp_path / "model.gfxpack", diamond("gfx1151", "gfx942"), compress=request.param)
    return tmp_path / "model.gfxpack"


def test_a_second_reader_runs_a_bundle(path):
    model = SimpleNamespace(run=lambda inputs: second_reader.run(path, "gfx942", inputs, launch))
    for length in (0, 1, 65, 1000):
        check_diamond(model, length)
    assert model.run({"x": np.int32([11])}) == ERRORS[1]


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


def test_every_field_that_is_written_is_documented(path):
    manual = (ROOT / "docs" / "format.md").read_text()
    manifest, _ = second_reader.read_bundle(path)
    assert {name for name in field_names(manifest) if f"`{name}`" not in manual} == set()
