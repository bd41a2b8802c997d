"""A GGUF file's metadata as the settings of a config.json, and where llama.cpp departs from those.

A key that a file leaves out has llama.cpp's default.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from gfxpack._errors import Error
from gfxpack._frontends.checkpoints import architectures
from gfxpack._frontends.checkpoints.config import Config
from gfxpack._frontends.checkpoints.decoder import USUAL_CONTEXT, Decoder, Experts, Layer
from gfxpack._frontends.checkpoints.gguf.container import Container
from gfxpack._frontends.checkpoints.gguf.tensors import GgufWeights
from gfxpack._frontends.checkpoints.layers import MOST_HEAD_SIZE, MOST_LAYERS
from gfxpack._ir.dtypes import Array
from gfxpack._ir.folding import constant_of

Settings = dict[str, Any]

_MODEL_TYPES = {
    "llama": "mistral",  # That is Llama with a window, if there is one.
    "qwen2": "qwen2",
    "qwen3": "qwen3",
    "qwen3moe": "qwen3_moe",
    "gemma3": "gemma3_text",
    "phi3": "phi3",
    "gpt-oss": "gpt_oss",
}
_SLIDING_PERIODS = {"gemma3": 6, "gpt-oss": 2}
_HARMLESS = ("rope.scaling.finetuned", "rope.scaling.original_context_length")
_NEUTRAL = {"attention.causal": True, "expert_group_count": 1, "expert_group_used_count": 1}
_YARN_TURNS = {"beta_fast": 32, "beta_slow": 1}
_GEMMA_27B_LAYERS = 62


def describe(container: Container, weights: GgufWeights, context: int | None) -> Decoder:
    """Refuses an unknown architecture, and any of its keys that the description would ignore."""
    general = container.config("general.")
    general.choice("type", ["model"], "model")
    kind = general.choice("architecture", _MODEL_TYPES)
    own = container.config(f"{kind}.")
    settings = _sizes(own, weights)
    settings["model_type"] = _MODEL_TYPES[kind]
    size, layers = settings["head_dim"], settings["num_hidden_layers"]
    settings |= _rope(own, kind, size) | _windows(own, kind, layers)
    if kind in ("qwen3moe", "gpt-oss"):
        count, active = _expert_counts(own)
        width = own.count("expert_feed_forward_length", settings["intermediate_size"] // active)
        settings |= {"num_experts": count, "num_experts_per_tok": active}
        if kind == "gpt-oss":
            settings["intermediate_size"] = width
        else:
            settings |= {"moe_intermediate_size": width, "norm_topk_prob": True}
    if kind == "gemma3":
        settings |= _gemma3(own, settings)
    decoder = architectures.describe(Config(settings, container.path))
    assert isinstance(decoder, Decoder)

    if kind == "llama":
        decoder = _llama(own, weights, decoder)
    if kind in ("llama", "phi3"):
        context = context or min(decoder.positions, USUAL_CONTEXT)
        decoder = _with_rope_factors(own, weights, decoder, context)
    own.refuse_unread(_HARMLESS, _NEUTRAL)
    return replace(
        decoder,
        layers=tuple(map(_with_plain_stacks, decoder.layers)),
        has_qkv_bias=any(f"blk.0.attn_{x}.bias" in weights for x in ("q", "qkv")),
        has_output_bias="blk.0.attn_output.bias" in weights,
        norm_offset=0,  # The converter has added it.
    )


def _sizes(own: Config, weights: GgufWeights) -> Settings:
    width, heads = own.count("embedding_length"), own.count("attention.head_count")
    size = own.count("attention.key_length", width // heads, most=MOST_HEAD_SIZE)
    if own.count("attention.value_length", size) != size:
        own.refuse("attention.value_length", f"but it must equal the keys' length, {size}")
    if heads % (kv_heads := own.count("attention.head_count_kv", heads)):
        own.refuse("attention.head_count_kv", f"which does not divide the {heads} heads")
    return {
        "vocab_size": own.count("vocab_size", weights.entry("token_embd.weight").shape[0]),
        "hidden_size": width,
        "intermediate_size": own.count("feed_forward_length"),
        "num_hidden_layers": own.count("block_count", most=MOST_LAYERS),
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": size,
        "rms_norm_eps": own.number("attention.layer_norm_rms_epsilon"),
        "max_position_embeddings": own.count("context_length"),
        "tie_word_embeddings": "output.weight" not in weights,
    }


def _rope(own: Config, kind: str, size: int) -> Settings:
    turning, settings = own.count("rope.dimension_count", size, most=size), Settings()
    if kind == "phi3":
        settings["partial_rotary_factor"] = (turning + 0.5) / size  # The product is rounded down.
    elif turning != size:
        own.refuse("rope.dimension_count", f"but this architecture turns all {size} of a head")
    scaling = own.choice("rope.scaling.type", ("none", "linear", "yarn", "longrope"), "linear")
    if scaling == "yarn" and kind == "phi3":
        own.refuse("rope.scaling.type", "which is not supported for phi3")
    keys = [x for x in ("rope.scaling.factor", "rope.scale_linear") if own.get(x)]
    rope: Settings = {"rope_type": "default"}
    if keys and scaling != "none":
        rope = {"rope_type": "linear", "factor": own.number(keys[0])}
    if keys and scaling == "yarn":
        rope |= {x: own.number(f"rope.scaling.yarn_{x}", n) for x, n in _YARN_TURNS.items()}
        rope |= {"rope_type": "yarn", "original_max_position_embeddings": _original_context(own)}
    return settings | {"rope_scaling": rope, "rope_theta": own.number("rope.freq_base", 1e4)}


def _original_context(own: Config) -> int:
    return own.count("rope.scaling.original_context_length", own.count("context_length"), least=2)


def _windows(own: Config, kind: str, layers: int) -> Settings:
    if kind.startswith("qwen"):
        return {}
    window = own.count("attention.sliding_window", 0, least=0) or None
    if kind not in _SLIDING_PERIODS:
        return {"sliding_window": window}
    slides = own.get(key := "attention.sliding_window_pattern")
    if not isinstance(slides, list):
        period = own.count(key, _SLIDING_PERIODS[kind])
        slides = [(number + 1) % period > 0 for number in range(layers)]
    elif len(slides) != layers or any(x not in (False, True) for x in slides):
        own.refuse(key, f"but it must be a period, or a flag for each of the {layers} layers")
    types = ["sliding_attention" if x and window else "full_attention" for x in slides]
    return {"sliding_window": window, "layer_types": types}


def _expert_counts(own: Config) -> tuple[int, int]:
    count = own.count("expert_count", most=architectures.MOST_EXPERTS)
    return count, own.count("expert_used_count", most=min(count, architectures.MOST_ACTIVE))


def _gemma3(own: Config, settings: Settings) -> Settings:
    """No key holds the scale of the scores. llama.cpp knows the one exception by its depth."""
    scalar, cap = settings["head_dim"], "final_logit_softcapping"
    if settings["num_hidden_layers"] == _GEMMA_27B_LAYERS:
        scalar = settings["hidden_size"] // settings["num_attention_heads"]
    return {
        "query_pre_attn_scalar": scalar,
        "rope_local_base_freq": own.number("rope.freq_base_swa", 1e4),
        cap: own.number(cap) if own.get(cap) else None,
    }


def _llama(own: Config, weights: GgufWeights, decoder: Decoder) -> Decoder:
    """Mistral and Mixtral are `llama` too. The converter reorders the queries and keys."""
    mlp = decoder.layers[0].mlp
    assert not isinstance(mlp, Experts)
    mlp = replace(mlp, has_bias="blk.0.ffn_down.bias" in weights)
    chosen = Experts(mlp, *_expert_counts(own)) if own.get("expert_count") else mlp
    layers = tuple(replace(layer, mlp=chosen) for layer in decoder.layers)
    return replace(decoder, layers=layers, has_adjacent_pairs=True)


def _with_rope_factors(
    own: Config, weights: GgufWeights, decoder: Decoder, context: int
) -> Decoder:
    """Tensors hold Llama 3's and LongRoPE's divisors. The context picks the long or short ones."""
    rope = decoder.layers[0].rope

    def read(name: str) -> Array:
        values = constant_of(weights.tensor(name, [len(rope.frequencies)])).array
        if not (np.isfinite(values) & (values > 0)).all():
            raise Error(f"the tensor {name!r} in '{own.path}' must hold positive numbers.")
        return values

    frequencies = np.array(rope.frequencies)
    if "rope_freqs.weight" in weights:
        frequencies /= read("rope_freqs.weight")
    elif "rope_factors_long.weight" in weights:
        short, long = (read(f"rope_factors_{x}.weight") for x in ("short", "long"))
        frequencies /= long if context > _original_context(own) else short
    magnitude = rope.magnitude * own.number("rope.scaling.attn_factor", 1)
    scaled = replace(rope, frequencies=tuple(frequencies), magnitude=magnitude)
    return replace(decoder, layers=tuple(replace(x, rope=scaled) for x in decoder.layers))


def _with_plain_stacks(layer: Layer) -> Layer:
    """The converter lays out gpt-oss's experts like any others."""
    if not isinstance(layer.mlp, Experts):
        return layer
    return replace(layer, mlp=replace(layer.mlp, has_gpt_oss_layout=False))
