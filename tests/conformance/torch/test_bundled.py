"""Serving `forward` from bundles."""

import copy

import numpy as np
import pytest
import torch
from torch import Tensor, nn

import gfxpack
import gfxpack.torch
from gfxpack._frontends.onnx import registry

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


def test_the_cache_does_not_hide_a_users_operator(bundled, monkeypatch):
    class Wave(nn.Module):
        def forward(self, x: Tensor):
            return x.sin()

    monkeypatch.setattr(registry, "USER_OPERATORS", {})
    x = torch.randn(2, 4)
    check(bundled(Wave), x)
    gfxpack.operators.operator("Sin")(lambda angle: angle * 2)
    torch.testing.assert_close(bundled(Wave)[0](x), x * 2)
    registry.USER_OPERATORS.clear()
    assert check(bundled(Wave), x).cache_hits == 1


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


SETTINGS = {"offset": 0.0}


class Config:
    scale = 1.0


class Changeable(nn.Module):
    power = 1

    def __init__(self):
        super().__init__()
        self.layer, self.activation = nn.Linear(4, 4), nn.LeakyReLU()
        self.config, self.divisors, self.table = Config(), [1.0], torch.ones(4)
        self.array = np.ones(4, np.float32)

    def forward(self, x: Tensor):
        y = self.activation(self.layer(x)) ** self.power * self.config.scale / self.divisors[0]
        return y * self.table * float(self.array[0]) + SETTINGS["offset"]


CHANGES = {
    "weights": lambda net: net.load_state_dict({k: v + 1 for k, v in net.state_dict().items()}),
    "data": lambda net: net.layer.weight.data[1:2, 3].neg_(),
    "new data": lambda net: setattr(net.layer.bias, "data", torch.ones(4)),
    "numpy": lambda net: net.layer.bias.detach().numpy().fill(3),
    "plain tensor": lambda net: net.table.mul_(2),
    "array": lambda net: net.array.fill(2),
    "attribute": lambda net: setattr(net.activation, "negative_slope", 0.5),
    "list": lambda net: net.divisors.insert(0, 2.0),
    "object": lambda net: setattr(net.config, "scale", 3.0),
    "class": lambda net: setattr(type(net), "power", 2),
    "global": lambda net: SETTINGS.update(offset=SETTINGS["offset"] + 1),
    "submodule": lambda net: setattr(net, "activation", nn.Tanh().eval()),
    "hook": lambda net: net.layer.register_forward_hook(lambda _, __, y: -y),
    "pre-hook": lambda net: net.layer.register_forward_pre_hook(lambda _, x: (x[0] * 2,)),
}


@pytest.mark.parametrize("is_inference", [False, True])
def test_every_kind_of_change_is_noticed_and_nothing_else(bundled, is_inference):
    with torch.inference_mode(is_inference), torch.no_grad():
        served, x = bundled(Changeable), torch.randn(8, 4)
        check(served, x)
        for builds, (name, change) in enumerate(CHANGES.items(), start=2):
            change(served[0])
            check(served, x)
            counters = check(served, x + 1)
            assert (counters.builds, counters.cache_hits) == (builds, 0), name


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(4))
        self.layer, self.previous, self.calls, self.history = nn.Linear(4, 4), None, 0, []


class AssignsABuffer(Remembering):
    def forward(self, x: Tensor):
        self.total = self.total + x.sum(0)
        return self.layer(x) + self.total


class AssignsData(Remembering):
    def forward(self, x: Tensor):
        self.total.data = self.total + x.sum(0)
        return self.layer(x) + self.total


class KeepsTheFirstInput(Remembering):
    def forward(self, x: Tensor):
        self.previous = x if self.previous is None else self.previous
        return self.layer(x) - self.previous


class Counts(Remembering):
    def forward(self, x: Tensor):
        self.calls += 1
        return self.layer(x) * (self.calls > 2)


class Appends(Remembering):
    def forward(self, x: Tensor):
        self.history.append(self.layer(x))
        return sum(self.history)


@pytest.mark.parametrize("cls", [AssignsABuffer, AssignsData, KeepsTheFirstInput, Counts, Appends])
def test_a_module_that_remembers_is_refused_or_left_to_pytorch(bundled, cls, tmp_path):
    inputs = torch.randn(4, 2, 4)
    with pytest.raises(gfxpack.Error, match=r"a call of the module (changes|assigns)"):
        gfxpack.build(
            cls().eval(), example_inputs=inputs[0], targets=["cpu"], output=tmp_path / "m"
        )
    with pytest.raises(gfxpack.Error, match="a call of the module"):
        bundled(cls)[0](inputs[0])
    module, plain = bundled(cls, fallback="eager")[0], cls().eval()
    plain.load_state_dict(module.state_dict())
    for x in inputs:
        torch.testing.assert_close(module(x), plain(x))
    assert gfxpack.torch.counters(module).builds == 1


def test_a_hook_that_records_is_never_skipped(bundled):
    (module, _), seen = bundled(Gate), {}
    module.linear.register_forward_hook(lambda _, __, y: seen.update(y=y))
    with pytest.raises(gfxpack.Error, match=r"changes 'linear\._forward_hooks"):
        module(torch.ones(2, 4))
    assert not seen


@pytest.mark.filterwarnings("ignore:.*weight_norm")
def test_caches_and_the_modules_own_hooks_cost_no_further_trace(bundled):
    class Caching(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.table = nn.utils.weight_norm(nn.Linear(4, 4)), None
            self.memory = nn.LSTM(4, 4)

        def forward(self, x):
            self.table = torch.arange(4.0).cos() if self.table is None else self.table
            return self.memory(self.layer(x) * self.table)[0]

    served, seen = bundled(Caching), []
    served[0].register_forward_hook(lambda _, __, y: seen.append(y))
    counters = [check(served, torch.randn(2, 4)) for _ in range(3)][-1]
    assert (counters.builds, counters.cache_hits, len(seen)) == (1, 0, 3)
