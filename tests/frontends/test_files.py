"""Tensors that are stored beside a model, or sparsely."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from gfxpack import Error
from gfxpack._frontends.onnx import load
from gfxpack._ir.interpreter import interpret
from support.models import normal, parse_model

NEGATION = "() => (y) { y = Neg(w) }"


@pytest.fixture
def path(tmp_path):
    """Of a model whose weight lies in `weights.bin` beside it."""
    (folder := tmp_path / "model").mkdir()
    model = parse_model(NEGATION, w=normal(999))
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="weights.bin")
    return folder / "m.onnx"


def test_external_data_is_read(path):
    np.testing.assert_array_equal(interpret(load(path), {})["y"], -normal(999))


def test_external_data_that_is_cut_short_is_refused(path):
    path.with_name("weights.bin").write_bytes(bytes(100))
    with pytest.raises(Error, match="cut short: the file has only 100 bytes"):
        load(path)


def test_external_data_outside_the_model_s_folder_is_refused(path, tmp_path):
    moved = path.with_name("weights.bin").rename(tmp_path / "weights.bin")
    path.with_name("weights.bin").symlink_to(moved)
    with pytest.raises(Error, match="outside the model's folder"):
        load(path)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]], ids=["flat", "by axis"])
def test_a_sparse_weight_is_filled_in(indices):
    model, values = parse_model(NEGATION), numpy_helper.from_array(np.float32([7, 8]), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [2, 3])
    model.graph.sparse_initializer.append(sparse)
    assert interpret(load(model), {})["y"].tolist() == [[0, -7, 0], [0, 0, -8]]
