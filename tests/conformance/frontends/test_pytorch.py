import copy

import numpy as np
import pytest
import torch
from torch import Tensor, nn

import gfxpack
import gfxpack.torch
import gfxpack_runtime

DEVICE = "emu:gfx1151"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def bundled(tmp_path):
    def instance(cls, **options):
        decorate = gfxpack.torch.bundled(device=DEVICE, cache_dir=tmp_path, **options)
        return decorate(type(cls.__name__, (cls,), {}))().eval(), cls

    return instance


def check(served, *args, **kwargs):
    module, cls = served
    torch.testing.assert_close(module(*args, **kwargs), cls.forward(module, *args, **kwargs))
    return gfxpack.torch.counters(module)


def build_and_load(model, tmp_path, **options):
    gfxpack.build(model, targets=["gfx1151"], output=tmp_path / "model.gfxpack", **options)
    return gfxpack_runtime.load(tmp_path / "model.gfxpack", DEVICE)


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 3)

    def forward(self, x: Tensor, mask: Tensor | None = None, gain=1.0):
        y = self.linear(x) * gain
        return {"y": y if mask is None else y * mask, "extra": (y.sum(-1), None)}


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


def test_one_bundle_serves_every_batch_up_to_the_bound(bundled):
    served = bundled(Gate, max_size=8)
    for batch in (1, 8, 3, 3):
        counters = check(served, torch.randn(batch, 4))
    assert (counters.builds, counters.latency[((3, 4),)].calls) == (1, 2)
    assert 0 < counters.latency[((1, 4),)].seconds < counters.build_seconds
    assert check(served, torch.randn(9, 4)).builds == 2


def test_none_and_plain_arguments_get_programs_of_their_own(bundled):
    served, x = bundled(Gate), torch.randn(2, 4)
    assert check(served, x, None).builds == 1
    assert check(served, x, mask=torch.randn(2, 3)).builds == 2
    assert check(served, x, gain=3.0).builds == 3
    assert check(served, x, None).builds == 3


def test_the_cache_goes_by_weights(bundled):
    (module, cls), x = bundled(Gate), torch.randn(2, 4)
    check((module, cls), x)
    twin = copy.deepcopy(module)
    counters = check((twin, cls), x)
    assert (counters.builds, counters.cache_hits) == (0, 1)
    with torch.no_grad():
        twin.linear.weight.mul_(2)
    assert check((twin, cls), x).builds == 1


def test_each_branch_on_a_size_is_traced(bundled):
    served = bundled(Parity)
    assert [check(served, torch.randn(n)).builds for n in (3, 5, 4, 2)] == [1, 1, 2, 2]


class Decomposing(Gate):
    def forward(self, x: Tensor):
        hidden = self.linear(x).relu_()
        return torch.linalg.qr(hidden + 1).R.abs().tanh() * self.linear.bias


class Deciding(Gate):
    def forward(self, x: Tensor):
        y = self.linear(x)
        return y if y.numpy(force=True).sum() > 0 else -y


def test_an_operation_that_cannot_be_compiled_is_split_off(bundled):
    x = torch.randn(5, 4)
    with pytest.raises(gfxpack.Error, match="qr"):
        check(bundled(Decomposing), x)
    counters = check(bundled(Decomposing, fallback="eager"), x)
    assert (list(counters.eager_parts), counters.builds) == (["aten.linalg_qr.default"], 2)


def test_code_that_cannot_be_traced_runs_around_compiled_submodules(bundled):
    served = bundled(Deciding, fallback="eager")
    counters = [check(served, torch.randn(n, 4)) for n in (2, 5)][-1]
    assert (list(counters.eager_parts), counters.builds) == (["Deciding.forward"], 1)


def test_the_eager_backend_builds_nothing(bundled):
    assert check(bundled(Gate, backend="eager"), torch.randn(2, 4)).builds == 0
