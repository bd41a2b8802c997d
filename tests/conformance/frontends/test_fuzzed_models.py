"""The readers of GGUF files and model folders, on seeded damage to each architecture."""

import pytest

from support.model_fuzzing import fuzz_folder, fuzz_gguf

DECODERS = ["llama3", "yarn", "long", "capped", "qwen3_moe", "gpt_oss"]


@pytest.mark.parametrize("name", [*DECODERS, "t5", "whisper"])
def test_a_damaged_folder_is_refused_or_computes(tmp_path, name):
    assert fuzz_folder(tmp_path, name, 200).keys() == {False, True}


@pytest.mark.parametrize("name", DECODERS)
def test_a_damaged_gguf_file_is_refused_or_computes(tmp_path, name):
    assert fuzz_gguf(tmp_path, name, 75).keys() == {False, True}
