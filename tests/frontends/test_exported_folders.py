"""Folders of ONNX files as language models. tests/conformance has the exporters' real files."""

import json

import numpy as np
import onnx
import pytest

import gfxpack
import gfxpack_runtime
from gfxpack._frontends.checkpoints import GenerationOptions, open_checkpoint
from gfxpack._ir.primitives import Contract
from support.command import succeed
from support.decoders import OWN_CPU
from support.exported import Session, decoder_inputs, greedy, input_ranks
from support.models import normal, parse_model

CACHE = "float[batch_size, 1, past_sliding_length, kv_cache_dim]"
DECODER = f"""(int64[batch_size, sequence_length] input_ids,
    int64[batch_size, total_sequence_length] attention_mask,
    {CACHE} "past_key_values.0.key", {CACHE} "past_key_values.0.value" MORE_INPUTS)
    => (logits, "present.0.key", "present.0.value" MORE_OUTPUTS) {{
    x = Gather(table, input_ids) MORE_NODES
    counts = ReduceSum<keepdims=0>(attention_mask, one)
    ends = Sub(counts, one) last = Cast<to=6>(ends)
    longest = ReduceMax<keepdims=0>(counts) total = Cast<to=6>(longest)
    qkv = MatMul(x, w)
    y, "present.0.key", "present.0.value" = com.microsoft.GroupQueryAttention<num_heads=2,
        kv_num_heads=1, do_rotary=1, local_window_size=5, sliding_window_cache=1>
        (qkv, "", "", "past_key_values.0.key", "past_key_values.0.value", last, total, cos, sin)
    z = Add(y, SHORTCUT) raw = MatMul(z, head) logits = Tanh(raw)
}}"""
PLAIN = {"MORE_INPUTS": "", "MORE_OUTPUTS": "", "MORE_NODES": "", "SHORTCUT": "x"}
RECURRENT = {
    "MORE_INPUTS": ', float[batch_size, 2, 32] "past.1.conv"',
    "MORE_OUTPUTS": ', "present.1.conv"',
    "MORE_NODES": """mixed, "present.1.conv" = com.microsoft.CausalConvWithState<channels_last=1>
        (x, taps, "", "past.1.conv")""",
    "SHORTCUT": "mixed",
}
TRANSPOSED = {  # Its cache is written anew in each run, so the heads move as it grows.
    "MORE_INPUTS": ', float[batch_size, 2, past_sequence_length, 16] "past.1.key"',
    "MORE_OUTPUTS": ', "present.1.key"',
    "MORE_NODES": """heads = Constant<value_ints=[1, -1, 2, 16]>() new = Reshape(x, heads)
        old = Transpose<perm=[0, 2, 1, 3]>("past.1.key") both = Concat<axis=1>(old, new)
        "present.1.key" = Transpose<perm=[0, 2, 1, 3]>(both)
        zero = Sub(one, one) first = Gather<axis=1>(both, zero) flat = Flatten(first)
        mixed = Mul(x, flat)""",
    "SHORTCUT": "mixed",
}
PROMPT = [5, 9, 30, 7, 22, 4, 18]


def write(folder, parts=PLAIN, search=None):
    text = DECODER
    for name, part in parts.items():
        text = text.replace(name, part)
    weights = {"table": normal(40, 32), "w": normal(32, 64, scale=0.3), "one": np.int64([1])}
    weights |= {"head": normal(32, 40, scale=0.05), "taps": normal(32, 1, 3)}
    model = parse_model(text, 21, cos=np.cos(normal(256, 8)), sin=np.sin(normal(256, 8)), **weights)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="model.onnx.data")
    decoder = {"filename": "model.onnx", "head_size": 16}
    config = {"model": {"context_length": 256, "eos_token_id": 2, "decoder": decoder}}
    (folder / "genai_config.json").write_text(json.dumps(config | {"search": search or {}}))
    return folder


def expected(folder, prompt, count):
    session = Session(folder / "model.onnx", kv_cache_dim=16, past_sliding_length=5)
    names = input_ranks(folder / "model.onnx")
    return greedy(lambda *at: session.run(decoder_inputs(*at, names))["logits"], prompt, count, [2])


@pytest.mark.parametrize(
    ("parts", "options"),
    [(PLAIN, {"chunk": 4}), (RECURRENT, {}), (TRANSPOSED, {}), (PLAIN, {"sequences": 2})],
    ids=["ring", "recurrent", "transposed", "slots"],
)
def test_a_folder_generates_what_onnx_runtime_does(tmp_path, parts, options):
    folder, bundle = write(tmp_path, parts), tmp_path / "model.gfxpack"
    gfxpack.build(folder, targets=[OWN_CPU], output=bundle, jobs=1, **options)
    with gfxpack_runtime.load(bundle, "cpu") as model:
        for prompt in (PROMPT * 10, [*PROMPT[:4], 33]):
            wanted = expected(folder, prompt, 10)
            assert len(set(wanted)) > 3
            assert list(model.generate(prompt, 10)) == wanted


def test_verify_holds_a_folder_to_onnx_runtime(tmp_path):
    folder, bundle = write(tmp_path, RECURRENT), tmp_path / "model.gfxpack"
    gfxpack.build(folder, targets=[OWN_CPU], output=bundle, jobs=1, context=40)
    assert "Reference: ONNX Runtime" in succeed("verify", bundle, "--model", folder)


@pytest.mark.parametrize(("all_logits", "rows"), [(False, 1), (True, 8)])
def test_the_head_multiplies_only_the_last_position(tmp_path, all_logits, rows):
    checkpoint = open_checkpoint(write(tmp_path), GenerationOptions(chunk=8, all_logits=all_logits))
    *_, head = (x for x in checkpoint.entries["forward"][-1].nodes if isinstance(x.op, Contract))
    assert head.max_size == rows * 40
    assert {file.path.name for file in checkpoint.files} >= {"model.onnx", "model.onnx.data"}


@pytest.mark.parametrize("name", ["../model.onnx", "a\0", "\ud800", 1])
def test_the_graph_must_be_a_file_of_the_folder(tmp_path, name):
    config = {"model": {"decoder": {"filename": name}}}
    (tmp_path / "genai_config.json").write_text(json.dumps(config))
    with pytest.raises(gfxpack.Error, match="must name a file of the same folder"):
        open_checkpoint(tmp_path, GenerationOptions())


@pytest.mark.parametrize(
    ("parts", "search", "options", "message"),
    [
        (PLAIN, {}, {"context": 257}, "at most 256"),
        (PLAIN, {"num_beams": 4}, {}, "'search.num_beams' to 4"),
        (RECURRENT, {}, {"sequences": 2}, "--sequences needs"),
        (PLAIN | {"MORE_INPUTS": ", float[1] pixel_values"}, {}, {}, "takes 'pixel_values'"),
    ],
)
def test_what_cannot_be_generated_is_refused_by_name(tmp_path, parts, search, options, message):
    with pytest.raises(gfxpack.Error, match=message):
        open_checkpoint(write(tmp_path, parts, search), GenerationOptions(**options))
