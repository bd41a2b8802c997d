"""What a folder says about text: its stop tokens and its way to sample, beside its `tokenizer`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from gfxpack._bundle import Sampling
from gfxpack._frontends.checkpoints.config import Config
from gfxpack._frontends.checkpoints.folder import Folder
from gfxpack._frontends.checkpoints.tokenizer import read_tokenizer

GENERATION = "generation_config.json"
# Older releases of transformers kept these in config.json.
GENERATION_SETTINGS = (
    *("do_sample", "temperature", "top_k", "top_p", "min_p", "typical_p", "repetition_penalty"),
    *("epsilon_cutoff", "eta_cutoff", "penalty_alpha", "num_return_sequences", "early_stopping"),
    *("num_beams", "num_beam_groups", "diversity_penalty", "length_penalty", "min_length"),
    *("no_repeat_ngram_size", "encoder_no_repeat_ngram_size", "encoder_repetition_penalty"),
    *("exponential_decay_length_penalty", "bad_words_ids", "sequence_bias"),
    *("suppress_tokens", "begin_suppress_tokens", "forced_decoder_ids", "forced_bos_token_id"),
)

_USUAL_TOP_K = 50  # transformers samples with this unless it is told otherwise.
_HARMLESS = (
    *("_*", "*_version", "*_token_id", "max_length", "max_new_tokens", "use_cache", "output_*"),
    *("cache_*", "return_dict_in_generate", "chat_format", "max_window_size", "trust_remote_code"),
    *("temperature", "top_k", "top_p", "length_penalty", "early_stopping", "*assistant*"),
    *("target_lookbehind", "attn_implementation"),
)
_NEUTRAL = {
    **dict.fromkeys(("num_beams", "num_beam_groups", "num_return_sequences", "typical_p"), 1),
    "encoder_repetition_penalty": 1,
    "forced_bos_token_id": None,
}


@dataclass(frozen=True)
class Texts:
    """The fields of `Generation` that do not depend on the graphs."""

    stop_tokens: tuple[int, ...] = ()
    sampling: Sampling = field(default_factory=Sampling)
    texts: Mapping[str, str] = field(default_factory=dict)


def read_texts(folder: Folder, config: Config, vocabulary: int, own: Config | None = None) -> Texts:
    """`own` stands in for the folder's generation_config.json."""
    own = own or generation_config(folder, config)
    stops = (x.indices("eos_token_id") for x in (own, config, config.section("text_config")))
    # A stop token outside the vocabulary is never generated.
    stop_tokens = dict.fromkeys(x for x in next(filter(None, stops), []) if 0 <= x < vocabulary)
    sampling = _sampling(own)
    own.refuse_unread(_HARMLESS, _NEUTRAL)
    return Texts(tuple(stop_tokens), sampling, read_tokenizer(folder))


def generation_config(folder: Folder, config: Config) -> Config:
    """As in transformers, config.json's settings count only where the folder has no others."""
    if GENERATION in folder:
        return folder.config(GENERATION)
    return Config({key: config.get(key) for key in GENERATION_SETTINGS}, config.path)


def _sampling(config: Config) -> Sampling:
    penalty = config.number("repetition_penalty", 1)
    if not config.flag("do_sample") or config.get("temperature") == 0:
        return Sampling(repetition_penalty=penalty)
    top_k = max(config.count("top_k", _USUAL_TOP_K, least=-1), 0)
    return Sampling(
        config.number("temperature", 1), top_k, min(config.number("top_p", 1), 1), penalty
    )
