"""Language models that onnxruntime-genai's builder or Optimum exported to a folder of ONNX files.

This finds the files and reads their settings. `exported_graphs` imports them.
"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from gfxpack._errors import Error, UsageError
from gfxpack._frontends.checkpoints import safetensors
from gfxpack._frontends.checkpoints.checkpoint import ENCODE, Checkpoint, GenerationOptions
from gfxpack._frontends.checkpoints.decoder import USUAL_CHUNK, USUAL_CONTEXT
from gfxpack._frontends.checkpoints.encoder_decoder import first_token, token_ids
from gfxpack._frontends.checkpoints.exported_graphs import CROSS, Forward, OnnxFile, filled
from gfxpack._frontends.checkpoints.folder import Folder
from gfxpack._frontends.checkpoints.log_mel import LogMel
from gfxpack._frontends.checkpoints.texts import generation_config, read_texts
from gfxpack._frontends.checkpoints.transcription import LANGUAGE, Transcription
from gfxpack._frontends.onnx.sizes.run_time import SizeTable
from gfxpack._ir import dtypes
from gfxpack._ir import index as ix
from gfxpack._ir.graph import Graph
from gfxpack._ir.stacks import rows_at
from gfxpack._ir.tensor import constant, placeholder

GENAI_CONFIG = "genai_config.json"
_ENCODER, _MERGED = "encoder_model.onnx", "decoder_model_merged.onnx"
_FIRST, _WITH_PAST, _WHOLE = "decoder_model.onnx", "decoder_with_past_model.onnx", "model.onnx"
_LIMITS = ("max_target_positions", "max_position_embeddings", "n_positions")
_USUAL_SOURCE = 512


def is_exported(folder: Folder) -> bool:
    """Safetensors beside Optimum's files are preferred to them."""
    has_weights = safetensors.SINGLE in folder or safetensors.INDEX in folder
    has_graphs = any(name in folder for name in (_WHOLE, _MERGED, _WITH_PAST, _FIRST))
    return GENAI_CONFIG in folder or (has_graphs and not has_weights)


def load_exported(folder: Folder, options: GenerationOptions) -> Checkpoint:
    if GENAI_CONFIG in folder:
        return _from_genai(folder, options)
    config = folder.config()
    limit = next((config.count(key) for key in _LIMITS if key in config), None)
    if _ENCODER in folder:
        return _with_encoder(folder, options, limit)
    name = _first_of(folder, _WHOLE, _WITH_PAST, _MERGED)
    # A decoder for later tokens was traced on one, and may leave out the causal mask.
    options = _settled(options, limit, None if name == _WHOLE else 1)
    forward = Forward(OnnxFile.open(folder, name), options)
    result = forward.checkpoint(folder, read_texts(folder, config, forward.vocabulary))
    return replace(result, exported=forward.as_exported())


def _from_genai(folder: Folder, options: GenerationOptions) -> Checkpoint:
    config = folder.config(GENAI_CONFIG)
    model, search = config.section("model"), config.section("search")
    if "encoder" in model:
        model.refuse("type", "whose encoder is not supported. Build the original model instead")
    decoder = model.section("decoder")
    name = decoder.get("filename")
    if not isinstance(name, str) or not name.isprintable() or Path(name).name != name:
        decoder.refuse("filename", "but it must name a file of the same folder")
    options = _settled(options, model.count("context_length"))
    forward = Forward(OnnxFile.open(folder, name), options, decoder.count("head_size"))
    for key in ("past_present_share_buffer", "chunk_size"):  # How to run it, not what it gives.
        search.get(key)
    result = forward.checkpoint(folder, read_texts(folder, model, forward.vocabulary, search))
    # ONNX Runtime's CPU would misread experts that were packed for another provider.
    has_experts = any(node.op_type == "QMoE" for node in forward.file.model.graph.node)
    is_foreign = has_experts and decoder.section("session_options").get("provider_options")
    return result if is_foreign else replace(result, exported=forward.as_exported())


def _with_encoder(folder: Folder, options: GenerationOptions, limit: int | None) -> Checkpoint:
    config = folder.config()
    own, vocabulary = generation_config(folder, config), config.count("vocab_size")
    names = _ENCODER, _first_of(folder, _FIRST, _MERGED), _first_of(folder, _WITH_PAST, _MERGED)
    encoder, first, later = (OnnxFile.open(folder, name) for name in names)
    options = _settled(options, limit, chunk=1, usual=_USUAL_SOURCE)
    assert options.context
    rules, sample_rate = None, 0
    if config.get("model_type") == "whisper":
        rules = Transcription.read(own, config, vocabulary)
        frames = 2 * config.count("max_source_positions")
        log_mel = LogMel.read(folder, config.count("num_mel_bins"), frames)
        source = placeholder("audio", (1, log_mel.samples), dtypes.f32)
        features = log_mel(source).transpose((1, 0)).reshape((1, log_mel.mels, frames))
        given, start, sample_rate = {"input_features": features}, rules.start, log_mel.sample_rate
    else:
        source = placeholder("input_ids", (1, ix.symbol("source", 1, options.context)), dtypes.i64)
        given = {"input_ids": source, "attention_mask": filled(source.shape)}
        forced = token_ids(own, "forced_bos_token_id", vocabulary)
        start = first_token(own, config, vocabulary), *forced
    if len(start) > options.context:
        raise UsageError(f"--context must be at least {len(start)}, for the start tokens.")
    table = SizeTable.of([source], None, {})
    (hidden,) = encoder.run(table, given, ["last_hidden_state"]).values()

    # The first step gives the keys and values of the source, and Whisper's language.
    given = {x: filled(first.state_shape(x, 0, 0, hidden.shape[1]), 0) for x in first.states}
    given |= {"encoder_hidden_states": hidden, "encoder_attention_mask": filled(hidden.shape[:2])}
    given |= {"input_ids": filled((1, 1), start[0]), "use_cache_branch": filled([1], 0)}
    crossing = [output for name, output in later.states.items() if CROSS in name]
    states = first.run(table, given, ["logits", *crossing])
    logits, detected = states.pop("logits").reshape([vocabulary]), {}
    if rules and rules.detects:
        ids = constant(sorted(rules.languages.values()), dtypes.i64)
        detected = {LANGUAGE: f"next.{LANGUAGE}"}
        best = rows_at(logits, ids).reduce("argmax", keepdims=True)
        states[detected[LANGUAGE]] = rows_at(ids, best)
    encode = Graph({"audio" if rules else "input_ids": source}, states, tuple(table.nodes))

    texts = read_texts(folder, config, vocabulary, own)
    texts = replace(texts, texts={**texts.texts, **rules.texts}) if rules else texts
    result = Forward(later, options, encoded=hidden, rules=rules).checkpoint(folder, texts)
    generation = replace(
        result.generation, encode=ENCODE, start_tokens=start, sample_rate=sample_rate
    )
    entries, state = {**result.entries, ENCODE: [encode]}, {**result.state, **detected}
    return replace(result, entries=entries, state=state, generation=generation)


def _first_of(folder: Folder, *names: str) -> str:
    if name := next((x for x in names if x in folder), None):
        return name
    raise Error(
        f"'{folder.path}' has no {' or '.join(names)}. Export the model with a task whose name "
        "ends in -with-past."
    )


def _settled(
    options: GenerationOptions,
    limit: int | None,
    chunk: int | None = None,
    usual: int = USUAL_CONTEXT,
) -> GenerationOptions:
    """`limit` and `chunk` are the most that the files allow."""
    context = options.context or min(limit or usual, USUAL_CONTEXT)
    if limit and context > limit:
        raise UsageError(f"--context can be at most {limit}, for which the model was exported.")
    most = min(options.chunk or USUAL_CHUNK, chunk or context)
    return replace(options, context=context, chunk=most)
