"""A case's weights and inputs, which are seeded, so that every process makes the same."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx

from benchmarks import samples
from benchmarks.gpu.cases import Architecture, Case, Decoder, Network, Operator, Variant
from gfxpack_runtime._files import replacing


def inputs_of(case: Case) -> samples.Arrays:
    match case:
        case Variant():
            return inputs_of(case.base)
        case Decoder():
            return {"input_ids": samples.tokens(1, case.past + 1)}
        case Network():
            return case.inputs()
    return _normal(case.inputs, seed=0)


def runs_of(case: Case) -> list[samples.Arrays]:
    """The inputs of our runs, of which the last is timed."""
    if not isinstance(case, Decoder):
        return [inputs_of(case)]
    return [{"input_ids": token.reshape(1, 1)} for token in inputs_of(case)["input_ids"][0]]


def options_of(case: Case) -> dict[str, Any]:
    """Keywords of `gfxpack.build`."""
    if isinstance(case, Decoder):
        return {"precision": "fp16", "context": case.room, "chunk": 1}
    if not isinstance(case, Variant):
        return {"precision": "fp16"}
    options: dict[str, Any] = {"precision": case.precision}
    if case.without == "merging":
        options["disabled_passes"] = ["merge_shortcuts", "fold_norm_weights"]
    if case.lengths:
        options["dims"] = {"length": case.lengths}
    if case.precision == "int8" and isinstance(case.base, Network):
        options["calibration"] = [samples.image(case.base.batch, seed=2)]
    return options


def weights_of(case: Operator) -> samples.Arrays:
    return _normal(case.weights, seed=1)


def llama_of(case: Decoder) -> Any:
    from benchmarks import pytorch

    return pytorch.seeded("LlamaForCausalLM", case.config)


def module_of(case: Network) -> Any:
    from benchmarks import pytorch
    from benchmarks.gpu import architectures

    if isinstance(case, Architecture):
        module = architectures.seeded(case.model, samples.image(8, seed=1)["pixel_values"])
        return pytorch.OneOutput(module, ["x"], "y").eval()
    source = case.source
    module = pytorch.seeded(source.class_name, {**source.config, **case.config})
    return pytorch.OneOutput(module, list(case.inputs()), source.output).eval()


def model_path(case: Case, stem: Path) -> Path:
    """A Hugging Face folder for a decoder, or else an ONNX file. It is kept for later runs."""
    path = stem if isinstance(case, Decoder) else stem.with_suffix(".onnx")
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(case, Decoder):
        unfinished = stem.with_suffix(".partial")
        llama_of(case).half().save_pretrained(unfinished)
        return unfinished.rename(path)
    with replacing(path) as unfinished:
        _write_onnx(case, unfinished)
    return path


def _write_onnx(case: Network | Operator | Variant, path: Path) -> None:
    varying = isinstance(case, Variant) and case.lengths is not None
    case = case.base if isinstance(case, Variant) else case
    if isinstance(case, Network):
        from benchmarks import pytorch

        module = module_of(case)
        pytorch.export(module.model, case.inputs(), module.output, path, varying=varying)
    else:
        onnx.save(_operator_model(case), path)


def _operator_model(case: Operator) -> onnx.ModelProto:
    inputs = ", ".join(f"float16{list(shape)} {name}" for name, shape in case.inputs.items())
    model = onnx.parser.parse_model(
        f'<ir_version: 11, opset_import: ["" : 23]> operator ({inputs}) '
        f"=> (float16{list(case.output)} y) {{ {case.body} }}"
    )
    for name, values in weights_of(case).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    return model


def _normal(shapes: Any, seed: int) -> samples.Arrays:
    random = np.random.default_rng(seed)
    return {
        name: random.standard_normal(shape, np.float32).astype(np.float16)
        for name, shape in shapes.items()
    }
