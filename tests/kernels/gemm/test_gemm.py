import numpy as np
import pytest

from gfxpack._codegen.tile.grid import TileGrid
from gfxpack._ir import index as ix
from gfxpack._ir import ops
from gfxpack._kernels.gemm.config import GemmConfig
from support.graphs import Executor, Type, bf16, f16, f32, f64, graph, i32, relu, sample, weights
from support.networks import conv, dense

precisions = pytest.mark.parametrize("precision", [None, "fp16"])


@precisions
@pytest.mark.parametrize(("m", "n", "k"), [(64, 96, 128), (37, 19, 53), (130, 7, 300), (2, 3, 1)])
def test_a_layer_of_any_size(executor, precision, m, n, k):
    program = executor.check(graph(lambda x: relu(dense(x, n)), f32[m, k]), precision=precision)
    (kernel,) = program.kernels
    assert kernel.info["spills"] == 0
    assert kernel.info["matrix"] or precision is None or executor.target.is_cpu


@pytest.mark.parametrize("kind", [f16, bf16, f64, i32], ids=lambda kind: kind.dtype.name)
def test_a_batched_product_of_two_inputs(executor, kind):
    product = graph(ops.matmul, kind[3, 21, 40], kind[3, 40, 24])
    executor.check(product, relative_l2=1e-2 if kind is bf16 else None)


@pytest.mark.parametrize("name", ["uint8", "int16", "uint32", "int64", "uint64"])
def test_a_product_of_integers_wraps_at_their_own_width(executor, name):
    info = np.iinfo(name)
    a, b = np.random.default_rng(0).integers(info.min, info.max, (2, 24, 24), name)
    executor.check(graph(ops.matmul, *[Type(a.dtype)[24, 24]] * 2), {"x0": a, "x1": b})


def test_operands_that_lie_transposed(executor):
    def product(a, b):
        return ops.matmul(a.transpose((1, 0)), b.transpose((1, 0))).transpose((1, 0))

    executor.check(graph(product, f16[45, 32], f16[17, 45]))


@precisions
@pytest.mark.parametrize(
    ("channels", "size", "stride", "groups"),
    [(3, 7, 2, 1), (16, 3, 1, 1), (16, 1, 2, 1), (24, 3, 1, 3)],
)
def test_convolutions(executor, precision, channels, size, stride, groups):
    def layers(x):
        return conv(relu(conv(x, 24, size, stride, groups)), 24, size, 1, groups, seed=1)

    executor.check(graph(layers, f32[2, channels, 9, 11]), precision=precision)


def test_a_dilated_convolution_in_one_dimension(executor):
    def layer(x):
        return ops.conv(x, weights(10, 6, 3), [1], [4], [(5, 2)])

    executor.check(graph(layer, f32[1, 6, 40]), precision="fp16")


def test_every_size_of_a_product_may_vary(executor):
    m, n, k = (ix.symbol(name, 1, 70) for name in "mnk")
    product = graph(ops.matmul, f16[m, k], f16[k, n])
    sizes = [(1, 1, 1), (33, 5, 70), (70, 70, 17)]
    executor.check(product, *(sample(product, m=m, n=n, k=k) for m, n, k in sizes))


@pytest.mark.parametrize("group_m", [3, 8])
def test_groups_of_tiles_cover_any_number_of_rows(executor, choose, monkeypatch, group_m):
    if executor.target.is_cpu:
        pytest.skip("a CPU has its own configurations")
    monkeypatch.setattr(GemmConfig, "grid", lambda x, space: TileGrid(space, x.m, x.n, group_m))
    choose(m=16, n=16)
    product = graph(ops.matmul, f16[2, ix.symbol("m", 1, 200), 32], f16[2, 32, 40])
    executor.check(product, *(sample(product, m=m) for m in (1, 37, 128, 150, 200)))


@pytest.mark.parametrize("name", ["gfx1201", "gfx1250"])
def test_the_last_three_elements_of_a_bias_are_not_loaded_as_four(tmp_path, choose, name):
    choose(m=192, n=96, waves_m=4, waves_n=2, schedule="plain")
    subject = graph(lambda a, b, c: ops.matmul(a, b) + c, f16[70, 64], f16[64, 75], f16[75])
    Executor(name, f"emu:{name}", tmp_path).check(subject)
