"""A folder's tokenizer against transformers, where its other files amend tokenizer.json."""

import json
import shutil

import pytest
import transformers
from tokenizers import Tokenizer

from gfxpack._frontends.checkpoints.folder import Folder
from gfxpack._frontends.checkpoints.hub import download
from gfxpack._frontends.checkpoints.tokenizer import read_tokenizer

TEXT = "a <|im_end|>  b <tool> <end>c the <extra><|im_start|> d</s> <extra_id_3>"
LISTED = {
    "2": {"content": "<|im_end|>", "special": True, "rstrip": True},
    "49152": {"content": "<tool>", "lstrip": True},
}
AMENDMENTS = {
    "listed": {"added_tokens_decoder": LISTED, "eos_token": "<|im_end|>"},
    "named": {"eos_token": "<end>", "additional_special_tokens": ["<extra>", "the"]},
    "overridden": {"eos_token": "<end>", "unk_token": "<tool>"},
}


def assert_same_tokenizer(folder):
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    texts = read_tokenizer(Folder(folder))
    ours, ids = Tokenizer.from_str(texts["tokenizer"]), theirs.encode(TEXT)
    assert ours.encode(TEXT).ids == ids
    assert ours.decode(ids) == theirs.backend_tokenizer.decode(ids)
    assert texts["eos_token"] == theirs.eos_token


@pytest.mark.parametrize("name", AMENDMENTS)
def test_amended_tokens_are_those_of_transformers(tmp_path, name):
    shutil.copy(download("HuggingFaceTB/SmolLM2-135M-Instruct") / "tokenizer.json", tmp_path)
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", **AMENDMENTS[name]}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    if name != "named":
        (tmp_path / "special_tokens_map.json").write_text('{"eos_token": "<extra>"}')
    assert_same_tokenizer(tmp_path)


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai/whisper-tiny"])
def test_a_published_tokenizer_is_that_of_transformers(name):
    assert_same_tokenizer(download(name))
