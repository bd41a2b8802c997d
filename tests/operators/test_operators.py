import runpy
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest

from gfxpack import Error
from gfxpack._frontends.onnx import load, registry
from gfxpack._ir.interpreter import interpret
from gfxpack.operators import (
    Tensor,
    apply,
    concat,
    constant,
    gather,
    iota,
    matmul,
    operator,
    reindex,
    where,
)
from gfxpack.operators._elementwise import SIGNATURES
from support.models import parse_model

X = np.float32([[-3, 0, 1], [4, -1, 2]])


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(registry, "USER_OPERATORS", {})


def through(function, x):
    """What an operator of one input gives."""
    operator("Mine", domain="mine")(function)
    model = parse_model(f"(float{list(x.shape)} x) => (y) {{ [first] y = mine.Mine(x) }}")
    return interpret(load(model), {"x": x})["y"]


def test_an_operator_is_refused_until_it_is_defined():
    model = parse_model("(float[2] x) => (y, z) { y, z = mine.Both<by=3.0>(x) }")
    with pytest.raises(Error, match=r"mine\.Both in node"):
        load(model)
    operator("Both", domain="mine")(lambda x, *, by: (x * by, apply("max", x, 0)))
    outputs = interpret(load(model), {"x": np.float32([1, -2])})
    assert (outputs["y"].tolist(), outputs["z"].tolist()) == ([3, -6], [1, 0])


def test_an_operator_takes_the_place_of_every_later_built_in_version():
    operator("Softmax", since=11)(lambda x: -x)
    operator("Softmax", since=20)(lambda x: x * 2)
    operator("Softmax", since=18)(lambda x: x * 3)
    models = (parse_model("(float[1,1] x) => (y) { y = Softmax(x) }", n) for n in (9, 13, 18, 20))
    results = [interpret(load(model), {"x": np.float32([[5]])})["y"].item() for model in models]
    assert results == [1, -5, 15, 10]


def test_annotations_are_not_evaluated():
    def twice(x: "OnlyForTheTypeChecker", absent: Annotated[Tensor | None, "a note"] = None):  # noqa: F821
        return 2 * x

    np.testing.assert_array_equal(through(twice, X), 2 * X)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: (1 - x) / 2 + 3 / (x + 9) - -x, (1 - X) / 2 + 3 / (X + 9) + X),
        (lambda x: np.float32(2) * x * x.shape[1], 6 * X),
        (lambda x: where((x == 0) | (x > 2), 7, x), np.where((X == 0) | (X > 2), 7, X)),
        (lambda x: ~(x != 1) ^ (x <= 0) & (x >= -1), (X == 1) ^ (X <= 0) & (X >= -1)),
        (lambda x: x.cast(np.int32) / 2, np.trunc(X / 2).astype(np.int32)),
        (lambda x: x.reshape([-1, np.int64(2)]).transpose([1, 0]), X.reshape(-1, 2).T),
        (lambda x: x.sum(1, keepdims=True).broadcast([2, 2]), X.sum(1, keepdims=True).repeat(2, 1)),
        (lambda x: x.max(), X.max()),
        (lambda x: x.reduce("argmin", 1), X.argmin(1)),
        (
            lambda x: concat([x, constant([[9, 8, 7]], x.dtype)], 0),
            np.vstack([X, np.float32([9, 8, 7])]),
        ),
        (lambda x: matmul(x, x.transpose([1, 0])), X @ X.T),
        (lambda x: gather(x, [iota([2], lambda at: 1 - at[0]), constant(-1)]), X[::-1, -1]),
        (lambda x: reindex(x, [4], lambda at: (1, at[0])), np.float32([*X[1], 0])),
        (lambda x: reindex(x, [2], lambda at: (at[0] - 1, 0), 5), np.float32([5, X[0, 0]])),
    ],
)
def test_tensors_work_as_numpy_s_do(function, expected):
    np.testing.assert_array_equal(through(function, X), expected, strict=True)


@pytest.mark.parametrize("name", SIGNATURES)
def test_each_function_that_is_offered_is_one_of_the_compiler_s(name):
    count, kinds = SIGNATURES[name]
    dtype = np.float32 if "f" in kinds else np.int32
    assert through(lambda x: apply(name, *[x.cast(dtype)] * count), abs(X)).shape == X.shape


@pytest.mark.parametrize(
    ("function", "complaint"),
    [
        (lambda x: 3, "a tensor is needed, not int"),
        (lambda x: x + X, "a tensor is needed, not ndarray"),
        (lambda x: x if x > 0 else -x, "choose with where"),
        (lambda x: apply("cube", x), "'cube' is not one of"),
        (lambda x: apply("add", x), "takes 2 operand"),
        (lambda x: x & x, "does not work on float32"),
        (lambda x: (x > 0).sum(), "does not work on bool"),
        (lambda x: x.cast("int64") * 0.5, "int64 cannot hold 0.5"),
        (lambda x: x.cast(complex), "cannot hold complex128"),
        (lambda x: x.reduce("mean"), "'mean' is not one of"),
        (lambda x: x.reshape([3.0, 2]), "whole numbers"),
        (lambda x: where(x, x, 0), "must be bool"),
        (lambda x: gather(x, [x, x]), "must be integers"),
        (lambda x: reindex(x, [2], lambda at: at), "rank 2 has no index"),
    ],
)
def test_a_mistake_in_an_operator_names_the_node(function, complaint):
    with pytest.raises(Error, match=f"node 'first'.*{complaint}"):
        through(function, X)


def test_the_example_agrees_with_numpy(capsys):
    runpy.run_path(Path(__file__).parents[2] / "examples" / "custom_operator.py")["main"]()
    assert float(capsys.readouterr().out.split()[-1]) < 1e-4
