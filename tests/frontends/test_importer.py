"""The walk over a model: the order of nodes, functions, subgraphs and opsets."""

import numpy as np
import onnx
import pytest

from gfxpack import Error
from gfxpack._frontends.onnx import load
from gfxpack._ir.interpreter import interpret

X = np.float32([[1, -2], [3, 4]])


def model_of(body, functions="", opset=18):
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "own" : 1]>'
    signature = "model (float[2,2] x) => (float[2,2] y)"
    return onnx.parser.parse_model(f"{header} {signature} {{ {body} }} {functions}")


def function(text, opset=18):
    return f'<domain: "own", opset_import: ["" : {opset}, "own" : 1]> {text}'


def result(model):
    return interpret(load(model), {"x": X})["y"].tolist()


def test_nodes_may_come_in_any_order_and_idle_ones_are_ignored():
    assert result(model_of("y = Neg(a) idle = Frobnicate(x) a = Abs(x)")) == [[-1, -2], [-3, -4]]


def test_a_function_takes_its_caller_s_attributes_or_else_its_defaults():
    leaky = function("Leaky <by: float = 3.0> (p) => (r) { r = LeakyRelu<alpha: float = @by>(p) }")
    model = model_of("a = own.Leaky<by=2.0>(x) y = own.Leaky(a)", leaky)
    assert result(model) == [[1, -12], [3, 4]]


def test_a_body_may_list_its_weights_among_its_inputs():
    model = model_of(
        """two = Constant<value_int=2>() y = Loop(two, "", x)
        <body = step (int64 i, bool go, a, float by = {3.0}) => (go, b) { b = Mul(a, by) }>"""
    )
    assert result(model) == (9 * X).tolist()


def test_an_opset_before_7_is_converted():
    body = "sums = ReduceSum<axes=[1], keepdims=0>(x) y = Add<broadcast=1, axis=0>(x, sums)"
    assert result(model_of(body, opset=6)) == [[0, -3], [10, 11]]


@pytest.mark.parametrize(
    ("model", "complaint"),
    [
        (model_of("a = Neg(y) y = Neg(a)"), "has a cycle"),
        (model_of("y = Neg(x) y = Abs(x)"), "both produce 'y'"),
        (model_of("y = Neg(z)"), "needs 'z'"),
        (model_of("y = Neg<by=1>(x)"), "attribute 'by' is not known"),
        (model_of("y = Softmax<axis=1.0>(x)"), "'axis' must be of type int"),
        (model_of("y = Not(x)"), "cannot be a tensor of float32"),
        (model_of("y = Neg(x)", opset=99), "uses ONNX opset 99"),
        (model_of("y = own.F(x)", function("F (p) => (r) { r = Neg(p) }", 99)), "ONNX opset 99"),
        (model_of("y = own.F(x)", function("F (p) => (r) { r = own.F(p) }")), "'F' calls itself"),
        (
            model_of("y = Scan(x) <num_scan_inputs=1, body = step (a, b) => (a) {}>"),
            "its subgraph has 2 inputs, not 1",
        ),
    ],
)
def test_a_faulty_model_is_explained(model, complaint):
    with pytest.raises(Error, match=complaint):
        load(model)
