"""Serving `forward` from bundles."""

import copy

import numpy as np
import pytest
import torch
from torch import Tensor, nn

import gfxpack
import gfxpack.torch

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


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 3)

    def forward(self, x: Tensor, mask: Tensor | None = None, gain=1.0):
        y = self.linear(x) * gain
        return {"y": y if mask is None else y * mask, "extra": (y.sum(-1), None)}


class Parity(nn.Module):
    def forward(self, x: Tensor):
        return x + 1 if x.shape[0] % 2 else x - 1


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


class Scaling(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(4, 4))

    def forward(self, x: Tensor):
        return x @ self.weight if self.training else -x @ self.weight


def test_another_view_of_the_same_memory_is_another_weight(bundled):
    served, x = bundled(Scaling), torch.randn(2, 4)
    check(served, x)
    served[0].weight = nn.Parameter(served[0].weight.T)
    assert check(served, x).builds == 2


def test_a_new_weight_at_the_address_of_the_old_one_is_noticed(bundled):
    served, x, memory = bundled(Scaling), torch.randn(2, 4), np.ones((4, 4), np.float32)
    for builds in (1, 2):
        memory *= 2
        served[0].weight = nn.Parameter(torch.from_numpy(memory))
        assert check(served, x).builds == builds


def test_a_submodule_that_switches_its_mode_is_traced_again(bundled):
    class Outer(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = Scaling()

        def forward(self, x: Tensor):
            return self.inner(x)

    served, x = bundled(Outer), torch.randn(2, 4)
    check(served, x)
    served[0].inner.train()
    assert check(served, x).builds == 2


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
