import runpy
from pathlib import Path

import numpy as np
import pytest

from gfxpack import Error
from gfxpack._frontends.onnx import load, registry
from gfxpack._ir.interpreter import interpret
from gfxpack.operators import apply, operator
from support.models import parse_model


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(registry, "OPERATORS", {key: [*x] for key, x in registry.OPERATORS.items()})


def test_an_operator_is_refused_until_it_is_defined():
    model = parse_model("(float[2] x) => (y, z) { y, z = mine.Both<by=3.0>(x) }")
    with pytest.raises(Error, match=r"mine\.Both in node"):
        load(model)
    operator("Both", domain="mine")(lambda x, *, by: (x * by, apply("max", x, 0)))
    outputs = interpret(load(model), {"x": np.float32([1, -2])})
    assert (outputs["y"].tolist(), outputs["z"].tolist()) == ([3, -6], [1, 0])


def test_a_mistake_in_an_operator_names_the_node():
    operator("Odd", domain="mine")(lambda x: apply("cube", x))
    with pytest.raises(Error, match=r"node 'first'.*'cube' is not one of"):
        load(parse_model("(float[2] x) => (y) { [first] y = mine.Odd(x) }"))
    operator("Odd", domain="mine")(lambda x: 3)
    with pytest.raises(Error, match=r"node 'first'.*tensors, not int"):
        load(parse_model("(float[2] x) => (y) { [first] y = mine.Odd(x) }"))


def test_the_example_agrees_with_numpy(capsys):
    runpy.run_path(Path(__file__).parents[2] / "examples" / "custom_operator.py")["main"]()
    assert float(capsys.readouterr().out.split()[-1]) < 1e-4
