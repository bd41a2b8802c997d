"""Which tensors between kernels are stored in 16 bits."""

import pytest

from gfxpack._ir import dtypes
from gfxpack._ir.tensor import apply
from support.graphs import calls, f32, graph, relu, softmax
from support.networks import dense


def stored(function):
    launches = calls(graph(function, f32[64, 64]), precision="fp16")
    return [buffer.slot.dtype for call in launches for buffer in call.writes if buffer.in_arena]


def masked(x):
    return dense(dense(x, 512), 512) * -1e9


def test_activations_between_kernels_are_halved_but_masks_are_not():
    assert stored(lambda x: softmax(masked(x), 0)) == [dtypes.f16, dtypes.f32]


@pytest.mark.parametrize(
    ("bound", "dtype"),
    [(relu, dtypes.f16), (lambda x: apply("max", x, -1e9), dtypes.f32)],
    ids=["by zero", "by the mask's own value"],
)
def test_a_mask_ends_where_it_is_bounded(bound, dtype):
    assert stored(lambda x: softmax(bound(masked(x)), 0)) == [dtypes.f16, dtype]


def test_the_greatest_of_masked_values_may_be_a_mask():
    def pooled(x):
        return softmax(masked(x).reshape((64, 128, 4)).max(-1), 0)

    assert stored(pooled) == [dtypes.f16, dtypes.f32, dtypes.f32]
