"""A GGUF file's vocabulary as `tokenizers`' JSON, which gives the ids that llama.cpp does."""

from __future__ import annotations

import json
import logging
from enum import IntEnum
from typing import Any, NamedTuple

from gfxpack._bundle import Sampling
from gfxpack._errors import Error
from gfxpack._frontends.checkpoints.config import Config
from gfxpack._frontends.checkpoints.gguf.container import Container
from gfxpack._frontends.checkpoints.texts import Texts
from gfxpack._frontends.checkpoints.tokenizer import is_text

log = logging.getLogger(__name__)

Json = dict[str, Any]


class _Type(IntEnum):
    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4


class _PreTokenizer(NamedTuple):
    patterns: tuple[str, ...]
    """Each cuts the pieces that those before it left."""
    is_like_llama3: bool = False
    """Whether a piece that is a token needs no merges, and BOS is added by default."""


_ENDINGS = r"(?:'[sS]|'[tT]|'[rR][eE]|'[vV][eE]|'[mM]|'[lL][lL]|'[dD])"
_LEAD, _SPACES = r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
_DIGIT, _DIGITS = r"\p{N}", r"\p{N}{1,3}"
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)"


def _words(digits: str) -> str:
    return rf"{_ENDINGS}|{_LEAD}\p{{L}}+|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}"


def _cased_words(digits: str, ending: str = "") -> str:
    """llama.cpp takes a letter outside ASCII to be of both cases."""
    upper, lower = r"[^\P{L}a-z]", r"[^\P{L}A-Z]"
    words = rf"{_LEAD}{upper}*{lower}+{ending}|{_LEAD}{upper}+{lower}*{ending}"
    return rf"{words}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"


_FAMILIES = {
    ("llama3", "llama-v3", "llama-bpe", "falcon3", "pixtral"): _PreTokenizer(
        (_words(_DIGITS),), True
    ),
    ("dbrx", "smaug-bpe"): _PreTokenizer((_words(_DIGITS),)),
    ("qwen2", "deepseek-r1-qwen", "megrez", "stablelm2"): _PreTokenizer((_words(_DIGIT),)),
    ("gpt-2", "phi-2", "mpt", "olmo", "trillion"): _PreTokenizer((_GPT2,)),
    ("smollm", "starcoder", "refact", "command-r", "minerva-7b"): _PreTokenizer((_DIGIT, _GPT2)),
    ("gpt-4o", "llama4"): _PreTokenizer((_cased_words(_DIGITS, f"{_ENDINGS}?"),)),
    ("tekken",): _PreTokenizer((_cased_words(_DIGIT),), True),
}
PRE_TOKENIZERS = {name: family for names, family in _FAMILIES.items() for name in names}

_SPACE = "\u2581"
_BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
_TOKEN_NAMES = {"bos": "bos", "eos": "eos", "unknown": "unk", "padding": "pad", "mask": "mask"}
_TURN_ENDS = (
    *("<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>", "<|end|>"),
    *("<end_of_turn>", "<|return|>", "<|call|>", "<|calls|>", "<|flush|>", "<end_of_utterance>"),
    *("<EOT>", "_<EOT>", "[EOT]", "[EOS]", "<eos>", "</s>", "<turn|>", "<|tool_response>"),
    "<\uff5cend\u2581of\u2581sentence\uff5c>",
)
_HARMLESS = ("*_token_id", "token_type_count", "add_sep_token", "scores", "merges", "pre")
_MOST_SPLITTING = 1 << 27  # Deriving merges costs the sum of the tokens' squared lengths.


class _NoTokenizerError(Exception):
    """The vocabulary has no equal in `tokenizers`' JSON. The message says why."""


def read_texts(container: Container, size: int) -> Texts:
    own, sampling = container.config("tokenizer.ggml."), _sampling(container)
    has_tokens = own.get("model") not in (None, "none", "no_vocab")
    tokens = _list(own, "tokens", (str,), size) if has_tokens else []
    tokens = [token or f"[EMPTY_{number}]" for number, token in enumerate(tokens)]
    if own.get("model") == "llama":
        own.set_defaults(unknown_token_id=0, bos_token_id=1, eos_token_id=2)
    named = {
        name: number
        for name in (*_TOKEN_NAMES, "eot", "eom")
        if type(number := own.get(f"{name}_token_id")) is int and 0 <= number < size
    }
    stops = [named[x] for x in ("eos", "eot", "eom") if x in named] + _turn_ends(tokens)
    texts: dict[str, str] = {}
    try:
        if tokens:
            tokenizer = _tokenizer(container, own, tokens, named)
            texts = {f"{y}_token": tokens[named[x]] for x, y in _TOKEN_NAMES.items() if x in named}
            texts["tokenizer"] = json.dumps(tokenizer, ensure_ascii=False, separators=(",", ":"))
    except _NoTokenizerError as error:
        log.warning("'%s' has %s, so the bundle takes only token ids.", container.path, error)
    if texts and (template := container.metadata.get("tokenizer.chat_template")):
        if not is_text(template):
            raise Error(f"the chat template in '{container.path}' is not valid text.")
        texts["chat_template"] = template
    return Texts(tuple(dict.fromkeys(stops)), sampling, texts)


def _sampling(container: Container) -> Sampling:
    """Greedy, unless the file says how to sample. The rest then has llama.cpp's defaults."""
    own = container.config("general.sampling.")
    penalty = own.number("penalty_repeat", 1)
    is_given = [key in own for key in ("temp", "top_k", "top_p")]
    own.refuse_unread(("mirostat_*", "xtc_threshold"), {})
    if not any(is_given) or own.get("temp") == 0:
        return Sampling(repetition_penalty=penalty)
    top_k = max(own.count("top_k", 40, least=-1), 0)
    return Sampling(own.number("temp", 0.8), top_k, min(own.number("top_p", 0.95), 1), penalty)


def _turn_ends(tokens: list[str]) -> list[int]:
    """A file names few of its stop tokens, and llama.cpp knows the others by their text."""
    found = {token: number for number, token in enumerate(tokens) if token in _TURN_ENDS}
    if found.keys() >= {"<|return|>", "<|call|>"} or found.keys() >= {"<|calls|>", "<|flush|>"}:
        found.pop("<|end|>", None)  # In gpt-oss and Solar it only ends one message of a turn.
    if "<|tool_response>" in found:
        found.pop("</s>", None)  # In Gemma 4 it is an HTML tag.
    return list(found.values())


def _list(own: Config, key: str, types: tuple[type, ...], length: int | None = None) -> list[Any]:
    values = own.get(key)
    if not isinstance(values, list) or any(type(x) not in types for x in values[:1]):
        own.refuse(key, f"but it must be an array of {types[0].__name__}")
    if length is not None and len(values) != length:
        own.refuse(key, f"but it must have one element for each of the {length} tokens")
    return values


def _tokenizer(container: Container, own: Config, tokens: list[str], named: dict[str, int]) -> Json:
    ids = {token: number for number, token in enumerate(tokens)}
    if len(ids) != len(tokens) or not is_text("".join(tokens)):
        raise _NoTokenizerError("tokens that are repeated or are not UTF-8")
    if own.get("model") == "gpt2":
        parts, model, adds_bos = _byte_level(own, ids)
    elif own.get("model") == "llama":
        parts, model, adds_bos = _sentencepiece(own, ids, named)
    else:
        raise _NoTokenizerError(f"the unknown tokenizer {own.get('model')!r:.60}")
    ends = {"bos": own.flag("add_bos_token", adds_bos), "eos": own.flag("add_eos_token")}
    if missing := [name for name, is_added in ends.items() if is_added and name not in named]:
        raise _NoTokenizerError(f"no {missing[0]} token to add to a text")
    first, last = ([named[name]] if is_added else [] for name, is_added in ends.items())
    added = _added_tokens(container, own, tokens)
    own.refuse_unread(_HARMLESS, {})
    return {
        "version": "1.0",
        "added_tokens": added,
        **parts,
        "post_processor": _template(tokens, first, last),
        "model": {"type": "BPE", **model, "vocab": ids},
    }


def _byte_level(own: Config, ids: dict[str, int]) -> tuple[Json, Json, bool]:
    """The tokenizer's steps, its model's settings, and whether it starts a text by default."""
    name = own.get("pre")
    if not isinstance(name, str) or name not in PRE_TOKENIZERS:
        raise _NoTokenizerError(f"the unknown pre-tokenizer {name or 'default'!r:.60}")
    patterns, is_like_llama3 = PRE_TOKENIZERS[name]
    own.get("add_space_prefix")  # It only counts for SentencePiece.
    merges = [x.split(" ") for x in dict.fromkeys(_list(own, "merges", (str,)))]
    if not all(len(x) == 2 and x[0] in ids and x[1] in ids and x[0] + x[1] in ids for x in merges):
        raise _NoTokenizerError("merges of tokens that its vocabulary lacks")
    splits = [
        {"type": "Split", "pattern": {"Regex": x}, "behavior": "Isolated", "invert": False}
        for x in patterns
    ]
    steps = [*splits, _BYTE_LEVEL | {"use_regex": False}]
    parts = {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}, "decoder": _BYTE_LEVEL}
    return parts, {"merges": merges, "ignore_merges": is_like_llama3}, is_like_llama3


def _sentencepiece(
    own: Config, ids: dict[str, int], named: dict[str, int]
) -> tuple[Json, Json, bool]:
    """SentencePiece merges the pair with the best score, and the leftmost of equal pairs.

    The leftmost pair is the one that has grown so far, so a longer left part wins a tie.
    """
    scores = _list(own, "scores", (float, int), len(ids)) if "scores" in own else [0] * len(ids)
    if sum(len(token) ** 2 for token in ids) > _MOST_SPLITTING:
        raise _NoTokenizerError("tokens that are too long")
    ranked = sorted(
        (-scores[number], -cut, number, token[:cut], token[cut:])
        for token, number in ids.items()
        for cut in range(1, len(token))
        if token[:cut] in ids and token[cut:] in ids
    )
    normalizers: list[Json] = [{"type": "Replace", "pattern": {"String": " "}, "content": _SPACE}]
    decoders: list[Json] = [{"type": "Replace", "pattern": {"String": _SPACE}, "content": " "}]
    decoders += [{"type": "ByteFallback"}, {"type": "Fuse"}]
    if own.flag("add_space_prefix", True):
        normalizers.insert(0, {"type": "Prepend", "prepend": _SPACE})
        decoders.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    parts = {
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "decoder": {"type": "Sequence", "decoders": decoders},
    }
    unknown = list(ids)[named["unknown"]] if "unknown" in named else None
    model = {"merges": [x[3:] for x in ranked], "byte_fallback": True, "unk_token": unknown}
    return parts, model, True


def _added_tokens(container: Container, own: Config, tokens: list[str]) -> list[Json]:
    """The tokens that are matched in a text before it is split."""
    types = [_Type.NORMAL] * len(tokens)
    if "token_type" in own:
        types = list(_list(own, "token_type", (int,), len(tokens)))
    for number in _turn_ends(tokens):
        types[number] = _Type.CONTROL
    # The file cannot say which tokens swallow the spaces after them. This is llama.cpp's rule.
    name = str(container.metadata.get("general.name", "")).lower()
    strips = "phi-3" in name or "phi3" in name
    return [
        {
            "id": number,
            "content": token,
            **dict.fromkeys(("single_word", "lstrip", "normalized"), False),
            "rstrip": strips and token not in ("<unk>", "<s>", "<|endoftext|>"),
            "special": kind != _Type.USER_DEFINED,
        }
        for number, (token, kind) in enumerate(zip(tokens, types, strict=True))
        if kind in (_Type.UNKNOWN, _Type.CONTROL, _Type.USER_DEFINED)
    ]


def _template(tokens: list[str], first: list[int], last: list[int]) -> Json:
    def around(sequence: str) -> list[Json]:
        before, after = (
            [{"SpecialToken": {"id": tokens[x], "type_id": 0}} for x in each]
            for each in (first, last)
        )
        return [*before, {"Sequence": {"id": sequence, "type_id": 0}}, *after]

    return {
        "type": "TemplateProcessing",
        "single": around("A"),
        "pair": around("A") + around("B"),
        "special_tokens": {
            tokens[x]: {"id": tokens[x], "ids": [x], "tokens": [tokens[x]]} for x in first + last
        },
    }
