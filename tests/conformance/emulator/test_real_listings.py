"""The emulator reads every kernel of real models as the compiler's listing spells it."""

import pytest

from benchmarks.models import obtain
from support.emulator_listing import assert_build_decodes


@pytest.mark.parametrize("precision", [None, "fp16"])
@pytest.mark.parametrize("name", ["resnet50", "minilm.hub"])
def test_every_kernel(target, name, precision, tmp_path, monkeypatch):
    model, options = obtain(name), {"precision": precision, "compress": "none"}
    assert_build_decodes(model.path, target, tmp_path, monkeypatch, dims=model.dims, **options)
