"""Speak with a Piper voice (huggingface.co/rhasspy/piper-voices), with only the runtime.

gfxpack build VOICE.onnx --target gfx1151 -o voice.gfxpack \\
    --dim batch_size=1 --dim phonemes=1..256 --max-data-size 2048
python speech.py voice.gfxpack VOICE.onnx.json speech.wav [--phonemes IPA] [--device emu]

`espeak-ng -q --ipa TEXT` gives the phonemes of a text. The model decides how long the sound is.
"""

import argparse
import json
import wave
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import gfxpack_runtime

HELLO_WORLD = "həlˈoʊ wˈɜːld!"  # noqa: RUF001


def inputs_for(phonemes: str, voice: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
    table, settings = voice["phoneme_id_map"], voice["inference"]
    marked = ["^", *(symbol for symbol in phonemes if symbol in table), "$"]
    ids = [number for symbol in "_".join(marked) for number in table[symbol]]
    scales = [settings[name] for name in ("noise_scale", "length_scale", "noise_w")]
    return {
        "input": np.array([ids], np.int64),
        "input_lengths": np.array([len(ids)], np.int64),
        "scales": np.array(scales, np.float32),
    }


def speak(bundle: Path, settings: Path, output: Path, phonemes: str, device: str) -> None:
    voice = json.loads(settings.read_bytes())
    with gfxpack_runtime.load(bundle, device=device) as model:
        sound = model.run(inputs_for(phonemes, voice))["output"].ravel()
    rate = voice["audio"]["sample_rate"]
    with wave.open(str(output), "wb") as file:
        file.setnchannels(1)
        file.setsampwidth(2)
        file.setframerate(rate)
        file.writeframes((np.clip(sound, -1, 1) * 32767).astype(np.int16).tobytes())
    print(f"Wrote {sound.size / rate:.1f} s of speech to {output}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("settings", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--phonemes", default=HELLO_WORLD)
    parser.add_argument("--device", default="auto")
    try:
        speak(**vars(parser.parse_args()))
    except gfxpack_runtime.Error as error:
        parser.exit(1, f"error: {error}\n")
