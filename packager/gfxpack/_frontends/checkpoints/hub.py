"""Downloading a model from the Hugging Face Hub by its repository's name."""

from __future__ import annotations

import logging
import re
from http import HTTPStatus
from pathlib import Path

from gfxpack._errors import Error
from gfxpack._frontends.checkpoints import log_mel, safetensors, texts, tokenizer
from gfxpack._frontends.checkpoints.architectures import describe
from gfxpack._frontends.checkpoints.folder import ADAPTER, CONFIG, Folder

log = logging.getLogger(__name__)

_NAME = re.compile(r"(\w[\w.-]*)/(\w[\w.-]*)(@[\w./-]+)?", re.ASCII)
_FILE_SUFFIXES = (
    *(".onnx", ".ort", ".pb", ".tflite", ".keras", ".h5", ".pt", ".pt2", ".pth", ".bin"),
    *(".gguf", ".safetensors", ".json", ".gfxpack"),
)


def is_repository(model: object, beside: Path = Path()) -> bool:
    """`owner/name` or `owner/name@revision`, unless that looks like a path from `beside`."""
    found = _NAME.fullmatch(model) if isinstance(model, str) else None
    if found is None or found[2].lower().endswith(_FILE_SUFFIXES):
        return False
    return not (beside / found[1]).exists()


def local_path(model: str | Path, beside: Path = Path()) -> Path:
    """A path from `beside`, or else where a repository lies once it is downloaded."""
    return download(str(model)) if is_repository(model, beside) else beside / model


def download(name: str) -> Path:
    """The folder in the Hub's cache, with just the files that a build reads."""
    config = _fetch(name, CONFIG)
    if config is None:
        raise Error(f"there is no file or folder '{name}', nor such a repository with a {CONFIG}.")
    folder, commit = Folder(config.parent), config.parent.name
    describe(folder.config())  # A model that would be refused is not worth downloading.
    if _fetch(name, ADAPTER, commit):
        return folder.path
    for file in (texts.GENERATION, *tokenizer.FILES, *log_mel.FILES):
        _fetch(name, file, commit)
    for file in () if tokenizer.TOKENIZER in folder else tokenizer.OLDER_FILES:
        _fetch(name, file, commit)
    if not _fetch(name, safetensors.SINGLE, commit) and _fetch(name, safetensors.INDEX, commit):
        for shard in safetensors.shard_names(folder):
            _fetch(name, shard, commit)
    return folder.path


def _fetch(name: str, file: str, commit: str | None = None) -> Path | None:
    """None if the repository has no such file, or if the Hub is out of reach and it is not kept."""
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    repository, _, revision = name.partition("@")
    try:
        return Path(hf_hub_download(repository, file, revision=commit or revision or None))
    except errors.EntryNotFoundError as error:
        # A mirror's plain 404 is reported as if the Hub were out of reach.
        status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
        if status == HTTPStatus.NOT_FOUND or not isinstance(error, errors.LocalEntryNotFoundError):
            return None
        if commit:
            if try_to_load_from_cache(repository, file, revision=commit) is None:
                log.warning("the Hub cannot be reached to see whether '%s' has %s.", name, file)
            return None
        reason = "the Hub cannot be reached"
    except errors.GatedRepoError:
        reason = "it is gated. Accept its terms on the Hub, and run `hf auth login`"
    except errors.RepositoryNotFoundError:
        reason = "the Hub has no such public repository. For a private one, run `hf auth login`"
    except Exception as error:  # Its HTTP library, and so its errors, differ between releases.
        reason = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
    raise Error(f"there is no file or folder '{name}', and it cannot be downloaded: {reason}.")
