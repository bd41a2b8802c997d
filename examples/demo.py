"""From a downloaded model to an answer: build one bundle, verify it, and search sentences."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import sentence_search
import tiny_encoder
from huggingface_hub import hf_hub_download

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
TARGETS = ["gfx1151", "gfx942"]
QUERY = "How do I run a neural network on a graphics card?"
SENTENCES = [
    "Let the dough rest overnight before you bake it.",
    "GPU inference makes deep learning models much faster.",
    "I run five kilometres before breakfast.",
    "A compiler turns a neural network into machine code.",
    "The birthday card arrived two days late.",
]


def obtain_model(folder: Path) -> tuple[Path, Path]:
    """Return the paths of a model and its tokenizer."""
    print(f"Downloading {REPOSITORY}.", flush=True)
    try:
        model = hf_hub_download(REPOSITORY, "onnx/model.onnx")
        return Path(model), Path(hf_hub_download(REPOSITORY, "tokenizer.json"))
    except Exception as error:  # The hub's client has no one class for all that can go wrong.
        print(f"The download failed ({type(error).__name__}).")
        print("Going on with a small generated network, which only matches words.")
        generated, vocabulary = tiny_encoder.write(folder, [QUERY, *SENTENCES])
        return generated, vocabulary


def printed_by(*command: str) -> str:
    return subprocess.run([sys.executable, "-m", *command], capture_output=True, text=True).stdout


def supported_gpus(diagnosis: str) -> dict[str, str]:
    """The target of each AMD GPU that `gfxpack-runtime doctor` lists, by device."""
    known = {target["name"] for target in json.loads(printed_by("gfxpack", "targets", "--json"))}
    found = re.findall(r"GPU (hip:\d+): (\w+)", diagnosis)
    return {device: target for device, target in found if target in known}


def gfxpack(*arguments: str | Path) -> None:
    print(f"\n$ gfxpack {shlex.join(map(str, arguments))}", flush=True)
    if status := subprocess.call([sys.executable, "-m", "gfxpack", *arguments]):
        sys.exit(status)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    model, vocabulary = obtain_model(folder)
    bundle = folder / "encoder.gfxpack"
    gpus = supported_gpus(printed_by("gfxpack_runtime", "doctor"))
    device, target = next(iter(gpus.items()), (f"emu:{TARGETS[0]}", TARGETS[0]))
    targets = TARGETS if target in TARGETS else [*TARGETS, target]

    options = ["--target", ",".join(targets), "--precision", "fp16"]
    options += ["--dim", "batch_size=1"]
    options += ["--dim", f"sequence_length=1..{sentence_search.MAX_TOKENS}"]
    gfxpack("build", model, *options, "-o", bundle)
    gfxpack("inspect", bundle)
    gfxpack("verify", bundle, "--model", model)

    if gpus:
        print(f"\nRunning on the GPU {device} ({target}).")
    else:
        print(f"\nNo supported AMD GPU is here, so the emulator runs the {target} machine code.")
    sentence_search.search(bundle, vocabulary, QUERY, SENTENCES, device)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "build/demo"))
