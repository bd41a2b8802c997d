"""A folder's tokenizer, special tokens and chat template, as transformers puts them together."""

from __future__ import annotations

import importlib
import importlib.util
import json
import logging
from itertools import count
from typing import Any

from gfxpack._errors import Error
from gfxpack._frontends.checkpoints.folder import Folder, parse_table

log = logging.getLogger(__name__)

FILES = (
    TOKENIZER := "tokenizer.json",
    _TOKENIZER_CONFIG := "tokenizer_config.json",
    _SPECIAL_TOKENS := "special_tokens_map.json",
    _TEMPLATE := "chat_template.jinja",
    _PROCESSOR_TEMPLATE := "chat_template.json",
)
_VOCABULARIES = ("tokenizer.model", "spiece.model", "vocab.json", "tekken.json")
OLDER_FILES = (*_VOCABULARIES, "merges.txt", "added_tokens.json")

_TOKEN_NAMES = tuple(f"{x}_token" for x in ("bos", "eos", "unk", "sep", "pad", "cls", "mask"))
_ADDED = "added_tokens_decoder"


def read_tokenizer(folder: Folder) -> dict[str, str]:
    """The bundle's texts. A folder need not have a tokenizer."""
    settings = _settings(folder)
    template = folder.text(_TEMPLATE) if _TEMPLATE in folder else settings.get("chat_template")
    tokenizer = folder.table(TOKENIZER) if TOKENIZER in folder else _converted(folder)
    if tokenizer is None:
        return {}
    if not isinstance(tokenizer.get("model"), dict):
        raise Error(f"'{folder.path / TOKENIZER}' is not a tokenizer: it has no 'model'.")
    if settings.get("split_special_tokens"):
        raise Error(
            f"'{folder.path / _TOKENIZER_CONFIG}' sets 'split_special_tokens', which is not "
            "supported. If the model can do without, remove it."
        )
    try:
        _add_tokens(tokenizer, settings)
    except (AttributeError, LookupError, TypeError, ValueError):
        raise Error(
            f"'{folder.path}' has a malformed vocabulary, added token or special token in "
            f"{TOKENIZER}, {_TOKENIZER_CONFIG} or {_SPECIAL_TOKENS}."
        ) from None
    found = {name: _content(settings.get(name)) for name in _TOKEN_NAMES}
    found["tokenizer"] = json.dumps(tokenizer, ensure_ascii=False, separators=(",", ":"))
    found["chat_template"] = _default_template(template)
    for name, text in found.items():
        if text is not None and not is_text(text):
            raise Error(f"the {name} in '{folder.path}' is not valid text.")
    return {name: text for name, text in found.items() if text}


def _settings(folder: Folder) -> dict[str, Any]:
    """special_tokens_map.json overrides the other files, unless those list the added tokens."""
    processor, own, special = (
        folder.table(name) if name in folder else {}
        for name in (_PROCESSOR_TEMPLATE, _TOKENIZER_CONFIG, _SPECIAL_TOKENS)
    )
    tables = (processor, own) if _ADDED in own else (processor, own, special)
    return {key: x for table in tables for key, x in table.items() if x is not None}


def _add_tokens(tokenizer: dict[str, Any], settings: dict[str, Any]) -> None:
    """The settings may change tokenizer.json's added tokens, and name some that it lacks."""
    added = {token["content"]: token for token in tokenizer.get("added_tokens") or ()}
    listed = settings.get(_ADDED, {})
    wanted = {listed[n]["content"]: _flags(listed[n]) for n in sorted(listed, key=int)}
    extra = settings.get("extra_special_tokens") or settings.get("additional_special_tokens") or ()
    named = filter(None, map(settings.get, _TOKEN_NAMES))
    for token in (*named, *(extra.values() if isinstance(extra, dict) else extra)):
        if _content(token) not in added:
            own = token if isinstance(token, dict) else {}
            wanted.setdefault(_content(token), _flags(own | {"special": True}))
    if not wanted:
        return
    vocabulary = tokenizer["model"]["vocab"]
    if isinstance(vocabulary, list):  # Unigram's has a piece and its score for each id.
        vocabulary = {piece: number for number, (piece, _) in enumerate(vocabulary)}
    ids = vocabulary | {content: token["id"] for content, token in added.items()}
    unused = count(max(ids.values(), default=-1) + 1)
    for content, flags in wanted.items():
        if not isinstance(content, str):
            raise TypeError(content)
        number = ids[content] if content in ids else next(unused)
        added[content] = {"id": number, "content": content, **flags}
    tokenizer["added_tokens"] = list(added.values())


def _flags(token: dict[str, Any]) -> dict[str, bool]:
    flags = {x: bool(token.get(x)) for x in ("single_word", "lstrip", "rstrip", "special")}
    return flags | {"normalized": bool(token.get("normalized", not flags["special"]))}


def _content(token: Any) -> Any:
    return token.get("content") if isinstance(token, dict) else token


def _default_template(templates: Any) -> Any:
    """Of a list of named templates, the one that transformers takes for a chat without tools."""
    if not isinstance(templates, list) or not all(isinstance(x, dict) for x in templates):
        return templates
    return next((x.get("template") for x in templates if x.get("name") == "default"), None)


def _converted(folder: Folder) -> dict[str, Any] | None:
    """What tokenizer.json would hold, from SentencePiece's or GPT-2's files if there are any.

    Those do not say how a text is split or which tokens are added, but transformers knows.
    """
    vocabulary = next((name for name in _VOCABULARIES if name in folder), None)
    if vocabulary is None:
        return None
    for name in (x for x in OLDER_FILES if x in folder):
        folder.file(name)  # The model's hash must not depend on what is installed.
    needed = ["transformers", *(["sentencepiece"] if vocabulary.endswith(".model") else [])]
    if missing := [name for name in needed if importlib.util.find_spec(name) is None]:
        advice = f"For text, run `pip install {' '.join(missing)}` and build again"
    else:
        try:
            tokenizer = importlib.import_module("transformers").AutoTokenizer.from_pretrained(
                folder.path, local_files_only=True, trust_remote_code=False
            )
            return parse_table(tokenizer.backend_tokenizer.to_str(), "the converted tokenizer")
        except Exception as error:  # It has no base class for its errors.
            reason = str(error).strip().partition("\n")[0].rstrip(".")
            advice = f"transformers cannot convert it: {reason}"
    log.warning(
        "'%s' has %s but no tokenizer.json, so the bundle takes only token ids. %s.",
        *(folder.path, vocabulary, advice),
    )
    return None


def is_text(x: object) -> bool:
    """JSON can spell half of a surrogate pair, which UTF-8 cannot."""
    return isinstance(x, str) and x.encode(errors="replace").decode() == x
