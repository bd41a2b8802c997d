"""A short run of the fuzzer of models' files. tests/conformance has a longer one."""

import pytest

from support.model_fuzzing import fuzz_folder, fuzz_gguf


@pytest.mark.parametrize("name", ["long", "gpt_oss", "t5", "whisper"])
def test_a_damaged_folder_is_refused_or_computes(tmp_path, name):
    assert fuzz_folder(tmp_path, name, 50).keys() == {False, True}


def test_a_damaged_gguf_file_is_refused_or_computes(tmp_path):
    assert fuzz_gguf(tmp_path, "llama3", 60).keys() == {False, True}
