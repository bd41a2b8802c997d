"""A short description of each architecture, from its config.json.

Each gives the defaults that transformers has for it, and says how it differs from Llama.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from gfxpack._errors import Error
from gfxpack._frontends.checkpoints.config import Config
from gfxpack._frontends.checkpoints.decoder import Decoder, Experts, Layer, Mlp
from gfxpack._frontends.checkpoints.encoder_decoder import EncoderDecoder
from gfxpack._frontends.checkpoints.layers import ACTIVATIONS, MOST_HEAD_SIZE, MOST_LAYERS
from gfxpack._frontends.checkpoints.rope import SCALINGS, Rope, Unscaled
from gfxpack._frontends.checkpoints.t5 import describe_mt5, describe_t5
from gfxpack._frontends.checkpoints.texts import GENERATION_SETTINGS
from gfxpack._frontends.checkpoints.whisper import describe_whisper
from gfxpack._ir.tensor import Tensor, apply

MOST_EXPERTS, MOST_ACTIVE = 4096, 64
_FULL, _SLIDING = "full_attention", "sliding_attention"
_ORIGINAL, _PARTIAL = "original_max_position_embeddings", "partial_rotary_factor"

# These are about training, bookkeeping, other programs or the parts of a model that are not text.
_HARMLESS = (
    *("_*", "*_version", "*_token_id", "*_token_index", "*dropout*", "*_pdrop", "*_loss_coef"),
    *("output_*", "*dtype", "unsloth_*", "transformers.js_config", "is_llama_config", "auto_map"),
    *("initializer_range", "use_cache", "pretraining_tp", "return_dict", "cache_implementation"),
    *("gradient_checkpointing", "attn_implementation", "id2label", "label2id", "max_length"),
    *("chunk_size_feed_forward", "tokenizer_class", "name_or_path", "model_name", "finetuned"),
    *("vision_config", "mm_tokens_per_image", "max_window_layers", "max_sequence_length"),
    *("initial_context_length", "experts_per_token", "modules_to_not_convert", "use_qk_norm"),
    *GENERATION_SETTINGS,  # `generation_config` reads them, where they count.
)
_HARMLESS_WITH_ENCODER = (
    *("is_encoder_decoder", "n_positions", "task_specific_params", "initializer_factor"),
    *("init_std", "*_layerdrop", "apply_spec_augment", "mask_time_*", "mask_feature_*"),
    *("classifier_proj_size", "median_filter_width"),
)
_NEUTRAL = {"is_causal": True, "full_attn_mod": 1, "interpolate_factor": 1, _PARTIAL: 1}


def describe(config: Config) -> Decoder | EncoderDecoder:
    """Refuses an unknown architecture, and any setting that the description would ignore."""
    kind, classes = config.get("model_type"), config.get("architectures") or []
    if not isinstance(kind, str) or kind not in _ARCHITECTURES:
        named = f" ({classes[0]!r})" if isinstance(classes, list) and classes else ""
        found = "no model_type" if kind is None else f"the model_type {kind!r}"
        raise Error(
            f"'{config.path}' has {found}{named}, which is not supported. Only these language "
            f"models build from a folder or a repository: {', '.join(_ARCHITECTURES)}.\n"
            "  Export any other model with torch.onnx.export, and build that file. "
            "docs/frameworks.md has an example."
        )
    if not isinstance(classes, list) or not all(map(_generates, classes)):
        config.refuse("architectures", "but only a model that generates text is supported")
    if "quantization_config" in config:
        quantization = config.section("quantization_config")
        if (kind, quantization.get("quant_method")) != ("gpt_oss", "mxfp4"):
            advice = "Build from the model's unquantised weights, and choose a --precision"
            quantization.refuse("quant_method", f"which cannot be read. {advice}")
    described = _ARCHITECTURES[kind](config)
    others = _HARMLESS_WITH_ENCODER if isinstance(described, EncoderDecoder) else ()
    config.refuse_unread((*_HARMLESS, *others), _NEUTRAL)
    return described


def _llama(config: Config) -> Decoder:
    config.set_defaults(max_position_embeddings=2048)
    mlp = replace(_mlp(config), has_bias=config.flag("mlp_bias"))
    return _with_biases(config, _decoder(config, mlp, _windows(config, None, lambda _: False)))


def _mistral(config: Config) -> Decoder:
    config.set_defaults(num_key_value_heads=8, max_position_embeddings=131072, sliding_window=4096)
    return _decoder(config, _mlp(config), _windows(config, _window(config), lambda _: True))


def _qwen2(config: Config) -> Decoder:
    return replace(_qwen(config, config.count("max_window_layers", 28, least=0)), has_qkv_bias=True)


def _qwen3(config: Config) -> Decoder:
    config.set_defaults(head_dim=128)
    decoder = _qwen(config, config.count("max_window_layers", 28, least=0))
    return replace(_with_biases(config, decoder), has_qk_norms=True)


def _qwen(config: Config, first_sliding: int) -> Decoder:
    config.set_defaults(num_key_value_heads=32, max_position_embeddings=32768, sliding_window=4096)
    window = _window(config) if config.flag("use_sliding_window") else None
    config.get("sliding_window")  # Files set it even where they switch it off.
    windows = _windows(config, window, lambda n: n >= first_sliding)
    return _decoder(config, _mlp(config), windows)


def _qwen3_moe(config: Config) -> Decoder:
    config.set_defaults(num_key_value_heads=4, num_experts_per_tok=8)
    decoder = replace(_with_biases(config, _qwen(config, 0)), has_qk_norms=True)
    each = replace(_mlp(config), width=config.count("moe_intermediate_size", 768))
    experts = replace(_experts(config, each), normalises=config.flag("norm_topk_prob"))
    period, dense = config.count("decoder_sparse_step", 1), config.indices("mlp_only_layers")
    layers = (
        layer if (n + 1) % period or n in dense else replace(layer, mlp=experts)
        for n, layer in enumerate(decoder.layers)
    )
    return replace(decoder, layers=tuple(layers))


def _gpt_oss(config: Config) -> Decoder:
    config.set_defaults(head_dim=64, num_key_value_heads=8, num_experts_per_tok=4)
    config.set_defaults(max_position_embeddings=131072, sliding_window=128, rope_theta=150000)
    config.set_defaults(rms_norm_eps=1e-5, attention_bias=True)
    if "rope_parameters" not in config:
        yarn = {"rope_type": "yarn", "factor": 32, "truncate": False, _ORIGINAL: 4096}
        config.set_defaults(rope_scaling=yarn)
    config.choice("hidden_act", ["silu"], "silu")
    alpha, limit = config.number("swiglu_alpha", 1.702), config.number("swiglu_limit", 7)

    def clamped_swiglu(gate: Tensor, up: Tensor) -> Tensor:
        gate, up = apply("min", gate, limit), apply("max", apply("min", up, limit), -limit)
        return gate * apply("sigmoid", gate * alpha) * (up + 1)

    each = Mlp(config.count("intermediate_size"), clamped_swiglu, has_bias=True)
    experts = replace(_experts(config, each), has_gpt_oss_layout=True)
    decoder = _decoder(config, experts, _windows(config, _window(config), lambda n: n % 2 == 0))
    return replace(_with_biases(config, decoder), has_sinks=True)


def _gemma3(config: Config) -> Decoder:
    """The text model within the multimodal one."""
    text = config.section("text_config")
    text.choice("model_type", ["gemma3_text"], "gemma3_text")
    return replace(_gemma3_text(text), is_tied=config.flag("tie_word_embeddings", True))


def _gemma3_text(config: Config) -> Decoder:
    config.set_defaults(vocab_size=262208, hidden_size=2304, intermediate_size=9216, head_dim=256)
    config.set_defaults(num_hidden_layers=26, num_attention_heads=8, num_key_value_heads=4)
    config.set_defaults(max_position_embeddings=131072, sliding_window=4096, rope_theta=1e6)
    config.set_defaults(tie_word_embeddings=True, hidden_activation="gelu_pytorch_tanh")
    period = config.count("sliding_window_pattern", 6)
    windows = _windows(config, _window(config), lambda n: (n + 1) % period > 0)
    ropes, scaling = config.section("rope_parameters"), config.section("rope_scaling")
    full = _rope(config, scaling if config.get("rope_scaling") else ropes.section(_FULL))
    local = _rope(config, ropes.section(_SLIDING), config.number("rope_local_base_freq", 1e4))
    decoder = _decoder(config, _mlp(config, "hidden_activation"), windows, full)
    is_capped = "final_logit_softcapping" in config
    return replace(
        _with_biases(config, decoder),
        layers=tuple(replace(x, rope=local) if x.window else x for x in decoder.layers),
        score_scale=config.number("query_pre_attn_scalar", 256) ** -0.5,
        has_qk_norms=True,
        has_sandwich_norms=True,
        norm_offset=1,
        embedding_scale=math.sqrt(decoder.width),
        logit_cap=config.number("final_logit_softcapping") if is_capped else 0,
    )


def _phi3(config: Config) -> Decoder:
    config.set_defaults(max_position_embeddings=4096, rms_norm_eps=1e-5, **{_ORIGINAL: 4096})
    own, size = _rope_section(config), _head_size(config)
    turning = int(size * own.number(_PARTIAL, config.number(_PARTIAL, 1)))
    if turning % 2 or not 0 < turning <= size:
        (own if _PARTIAL in own else config).refuse(_PARTIAL, "which leaves no whole pairs to turn")
    rope = _rope(config, own, size=turning, aliases={"su": "longrope", "yarn": "longrope"})
    return _decoder(config, _mlp(config), _windows(config, _window(config), lambda _: True), rope)


_ARCHITECTURES: dict[str, Callable[[Config], Decoder | EncoderDecoder]] = {
    "llama": _llama,
    "mistral": _mistral,
    "qwen2": _qwen2,
    "qwen3": _qwen3,
    "qwen3_moe": _qwen3_moe,
    "gpt_oss": _gpt_oss,
    "gemma3": _gemma3,
    "gemma3_text": _gemma3_text,
    "phi3": _phi3,
    "t5": describe_t5,
    "mt5": describe_mt5,
    "whisper": describe_whisper,
}


# The settings that they share


def _decoder(
    config: Config, mlp: Mlp | Experts, windows: Sequence[int | None], rope: Rope | None = None
) -> Decoder:
    heads, size = config.count("num_attention_heads"), _head_size(config)
    if heads % (kv_heads := config.count("num_key_value_heads", heads)):
        config.refuse("num_key_value_heads", f"which does not divide the {heads} heads")
    rope = rope or _rope(config, _rope_section(config))
    return Decoder(
        vocabulary=config.count("vocab_size"),
        width=config.count("hidden_size"),
        heads=heads,
        kv_heads=kv_heads,
        head_size=size,
        layers=tuple(Layer(mlp, rope, window) for window in windows),
        epsilon=config.number("rms_norm_eps", 1e-6),
        positions=config.count("max_position_embeddings"),
        score_scale=size**-0.5,
        is_tied=config.flag("tie_word_embeddings"),
    )


def _generates(name: object) -> bool:
    return isinstance(name, str) and name.endswith(("ForCausalLM", "ForConditionalGeneration"))


def _depth(config: Config) -> int:
    return config.count("num_hidden_layers", most=MOST_LAYERS)


def _head_size(config: Config) -> int:
    size = config.count(
        "head_dim", config.count("hidden_size") // config.count("num_attention_heads")
    )
    if size % 2 or not 0 < size <= MOST_HEAD_SIZE:
        raise Error(
            f"'{config.path}' implies a head_dim of {size}, "
            f"but it must be even and from 2 to {MOST_HEAD_SIZE}."
        )
    return size


def _with_biases(config: Config, decoder: Decoder) -> Decoder:
    has_bias = config.flag("attention_bias")
    return replace(decoder, has_qkv_bias=has_bias, has_output_bias=has_bias)


def _mlp(config: Config, key: str = "hidden_act") -> Mlp:
    activation = ACTIVATIONS[config.choice(key, ACTIVATIONS, "silu")]
    return Mlp(config.count("intermediate_size"), lambda gate, up: activation(gate) * up)


def _experts(config: Config, each: Mlp) -> Experts:
    count = config.count("num_local_experts", 128, most=MOST_EXPERTS)
    count = config.count("num_experts", count, most=MOST_EXPERTS)
    return Experts(each, count, config.count("num_experts_per_tok", most=min(count, MOST_ACTIVE)))


def _window(config: Config) -> int | None:
    return config.count("sliding_window") if "sliding_window" in config else None


def _windows(config: Config, window: int | None, slides: Callable[[int], bool]) -> list[int | None]:
    """Each layer's. `slides` says by number which have one, unless the file lists them."""
    depth, kinds = _depth(config), config.get("layer_types")
    if kinds is None:
        return [window if slides(number) else None for number in range(depth)]
    known = (_FULL, _SLIDING) if window else (_FULL,)
    if not isinstance(kinds, list) or len(kinds) != depth or any(x not in known for x in kinds):
        config.refuse("layer_types", f"but it must list {depth} of {' or '.join(known)}")
    return [window if kind == _SLIDING else None for kind in kinds]


def _rope_section(config: Config) -> Config:
    """transformers 5 writes `rope_parameters`. Where a file has both, the older name wins."""
    old, new = config.get("rope_scaling"), config.get("rope_parameters")
    section = config.section("rope_scaling" if old else "rope_parameters")
    if old and isinstance(new, dict):
        section.set_defaults(**{key: new.get(key) for key in ("rope_theta", _PARTIAL)})
    return section


def _rope(
    config: Config,
    own: Config,
    base: float | None = None,
    size: int | None = None,
    aliases: dict[str, str] | None = None,
) -> Rope:
    """`own` is the rope's section. Older files have some of its settings beside it instead."""
    kinds = {name: name for name in SCALINGS} | (aliases or {})
    kind = kinds[own.choice("rope_type", kinds, own.choice("type", kinds, "default"))]
    base = own.number("rope_theta", base or config.number("rope_theta", 1e4))
    longest = config.count("max_position_embeddings", least=2)
    original = (config if _ORIGINAL in config else own).count(_ORIGINAL, longest, least=2)
    own.get(_ORIGINAL)  # As in transformers, the one outside the section wins.
    if base <= 1:
        (own if "rope_theta" in own else config).refuse("rope_theta", "but it must be above 1")
    return SCALINGS[kind](own, Unscaled((size or _head_size(config)) // 2, base, original, longest))
