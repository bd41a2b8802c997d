import pytest

from gfxpack._ir.tensor import apply
from gfxpack._passes.fast_math import relax_rounding
from support.graphs import f32, graph


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (lambda x: x / apply("sqrt", x), lambda x: x * apply("rsqrt", x)),
        (lambda x: apply("pow", x, 0.5), lambda x: apply("sqrt", x)),
    ],
)
def test_fast_math_takes_cheaper_forms(before, after):
    assert relax_rounding(graph(before, f32[5, 16])) == graph(after, f32[5, 16])
