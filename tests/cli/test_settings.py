import pytest

from gfxpack.cli.settings import parse_constants, parse_dims, parse_shapes
from gfxpack.errors import UsageError


def test_dimensions_are_pinned_or_bounded():
    parsed = parse_dims(["batch=8", "past + 1=0..512", "batch=8"])
    assert parsed == {"batch": (8, 8), "past + 1": (0, 512)}


def test_a_dimension_may_be_tied_to_others():
    assert parse_dims(["total=past+new", "twice=2*new"]) == {"total": "past+new", "twice": "2*new"}


def test_constants_are_numbers_lists_or_nested_lists():
    parsed = parse_constants(["k=3", "shape=2,-1", "none=", "table=[[0.5],[1]]", "flag=true"])
    assert parsed == {"k": 3, "shape": [2, -1], "none": [], "table": [[0.5], [1]], "flag": True}
    with pytest.raises(UsageError, match="write NAME=3, "):
        parse_constants(["shape=2x3"])


def test_shapes_mix_sizes_and_ranges():
    parsed = parse_shapes(["x:0=1..8x3x224", "a=b=2", "scalar="])
    assert parsed == {"x:0": [(1, 8), (3, 3), (224, 224)], "a=b": [(2, 2)], "scalar": []}


@pytest.mark.parametrize("text", ["n", "=8", "n=", "n=-1", "n=1.5", "n=1..", "n=1..2..3", "n=²"])
def test_a_misspelt_dimension_shows_the_right_form(text):
    with pytest.raises(UsageError, match=r"write NAME=8 or NAME=1\.\.512"):
        parse_dims([text])


@pytest.mark.parametrize("text", ["1x3", "x=1,3", "x=1x", "x=1xNx3"])
def test_a_misspelt_shape_shows_the_right_form(text):
    with pytest.raises(UsageError, match="write INPUT=1x3x224x224"):
        parse_shapes([text])


def test_two_values_for_one_name_are_refused():
    with pytest.raises(UsageError, match="'n' twice, as 1 and as 2"):
        parse_dims(["n=1", "n=2"])
