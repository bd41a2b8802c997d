"""Building a bundle from a module or an exported program."""

import numpy as np
import pytest
import torch
from torch import Tensor, nn

import gfxpack
import gfxpack_runtime

DEVICE = "emu:gfx1151"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def build_and_load(model, tmp_path, **options):
    gfxpack.build(model, targets=["gfx1151"], output=tmp_path / "model.gfxpack", **options)
    return gfxpack_runtime.load(tmp_path / "model.gfxpack", DEVICE)


class Filter(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(2, 3, 3, stride=2, padding=1)

    def forward(self, x):
        return self.conv(x).relu()


class Parity(nn.Module):
    def forward(self, x: Tensor):
        return x + 1 if x.shape[0] % 2 else x - 1


def test_a_module_builds_with_its_last_axis_dynamic(tmp_path):
    module = Filter().eval()
    options = {"example_inputs": torch.randn(1, 2, 9), "dynamic_dims": {"x": -1}}
    with build_and_load(module, tmp_path, dims={"x.2": (1, 100)}, **options) as model:
        for x in (torch.randn(1, 2, length) for length in (1, 10, 100)):
            actual = model.run({"x": x.numpy()})["output"]
            np.testing.assert_allclose(actual, module(x).detach(), atol=1e-5, strict=True)


def test_a_pt2_file_brings_its_own_bounds(tmp_path):
    module, x = Filter().eval(), torch.randn(5, 2, 9)
    marks = {"x": {0: torch.export.Dim("batch", max=6)}}
    torch.export.save(
        torch.export.export(module, (x[:3],), dynamic_shapes=marks), tmp_path / "m.pt2"
    )
    with build_and_load(tmp_path / "m.pt2", tmp_path) as model:
        for given in (x, x[:1]):
            (actual,) = model.run({"x": given.numpy()}).values()
            np.testing.assert_allclose(actual, module(given).detach(), atol=1e-5, strict=True)
        with pytest.raises(gfxpack_runtime.Error, match="6"):
            model.run({"x": np.zeros((7, 2, 9), np.float32)})


def test_a_build_refuses_sizes_at_which_the_code_would_branch_otherwise(tmp_path):
    with pytest.raises(gfxpack.Error, match=r"holds only while .*x\.0"):
        build_and_load(Parity(), tmp_path, example_inputs=torch.randn(3))


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({}, "needs example_inputs"),
        ({"example_inputs": (torch.ones(1, 2, 9),) * 2}, "do not fit"),
        ({"example_inputs": torch.ones(1, 5, 9)}, "cannot export"),
        ({"example_inputs": torch.ones(1, 2, 9), "dynamic_dims": {"z": 0}}, "names 'z'"),
        ({"example_inputs": torch.ones(1, 2, 9), "dynamic_dims": {"x": -4}}, "has 3 axes"),
    ],
)
def test_bad_arguments_are_explained(tmp_path, options, complaint):
    with pytest.raises(gfxpack.Error, match=complaint):
        build_and_load(Filter().eval(), tmp_path, **options)
