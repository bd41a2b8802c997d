import contextlib
import gc

import pytest

import gfxpack_runtime
from gfxpack._bundle import write_bundle
from support.bundles import diamond
from support.native import MockDriver


@pytest.fixture
def write(tmp_path):
    def write(bundle, **options):
        write_bundle(tmp_path / "model.gfxpack", bundle, **options)
        return tmp_path / "model.gfxpack"

    return write


@pytest.fixture
def diamond_path(write):
    return write(diamond("gfx1151", "gfx942", "sm_90"))


@pytest.fixture
def mock():
    """A mock HIP library with one GPU. A test that leaves anything alive in it fails."""
    driver = MockDriver.with_gpus("gfx1151")
    yield driver
    if driver.alive:
        gc.collect()
    assert driver.alive == 0


@pytest.fixture
def load(write, target, device):
    """Puts a hand-made bundle, given as a function of the target, on the device under test."""
    with contextlib.ExitStack() as models:
        yield lambda make, **options: models.enter_context(
            gfxpack_runtime.load(write(make(target)), device, **options)
        )
