"""Real models in int8 and int4 lose no more than with ONNX Runtime's quantisers."""

import onnx
import pytest

from benchmarks.models import obtain
from benchmarks.quantization import Study
from gfxpack_runtime._bundle.summary import summarize


@pytest.fixture
def study(target, device, tmp_path):
    return Study(target, device, tmp_path)


def nodes_on(study, dtype):
    """Those in kernels that take this type and use matrix instructions."""
    kernels = summarize(study.bundle)["targets"][study.target]["kernels"]
    return {node for x in kernels if x["matrix"] and dtype in x["types"] for node in x["nodes"]}


def nodes_of(name, operator):
    return {
        node.name for node in onnx.load(obtain(name).path).graph.node if node.op_type == operator
    }


def test_a_downloaded_int8_file_runs_on_integer_instructions(study):
    result = study.downloaded()
    assert result.ours <= 1.2 * result.theirs
    products = nodes_of("minilm.hub.int8", "MatMulInteger")
    assert len(products) == 36
    assert products <= nodes_on(study, "int8")


@pytest.mark.parametrize(
    ("name", "operator", "count"), [("resnet50", "Conv", 52), ("minilm", "MatMul", 36)]
)
def test_calibrated_int8(study, name, operator, count):
    result = study.calibrated(name)
    assert result.ours <= result.theirs
    assert result.bundle_bytes <= 0.3 * result.unquantised_bytes
    assert len(nodes_of(name, operator) & nodes_on(study, "int8")) >= count


def test_a_language_model_in_int4(study):
    result = study.language_model()
    assert result.ours <= 1.02 * result.theirs
    assert result.bundle_bytes <= 0.4 * result.unquantised_bytes
    assert len(nodes_on(study, "uint4")) >= 7 * 30
