"""Name what a picture shows, with only the runtime and Pillow.

gfxpack build resnet50.onnx --target gfx1151 --precision fp16 -o resnet50.gfxpack
python classify_image.py resnet50.gfxpack config.json PICTURE [--device emu]

The model is an ImageNet classifier of 1x3x224x224 pictures, and config.json is the Hugging Face
file with its labels. `python -m benchmarks.models --models resnet50` exports one.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

import gfxpack_runtime

SIDE, MARGIN = 224, 16
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def pixels(path: Path) -> NDArray[np.float32]:
    """The middle of the picture, normalised as in training."""
    with Image.open(path) as picture:
        upright = ImageOps.exif_transpose(picture).convert("RGB")
    square = ImageOps.crop(ImageOps.fit(upright, (SIDE + 2 * MARGIN,) * 2), MARGIN)
    normalised = (np.asarray(square) / 255 - MEAN) / DEVIATION
    return np.asarray(normalised.transpose(2, 0, 1)[None], np.float32)


def classify(bundle: Path, config: Path, picture: Path, device: str) -> None:
    labels = json.loads(config.read_bytes())["id2label"]
    with gfxpack_runtime.load(bundle, device=device) as model:
        (logits,) = model.run({model.inputs[0].name: pixels(picture)}).values()
    odds = np.exp(logits[0] - logits.max())
    for label in np.argsort(-odds)[:5]:
        print(f"{odds[label] / odds.sum():6.1%}  {labels[str(label)]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    for name in ("bundle", "config", "picture"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--device", default="auto")
    try:
        classify(**vars(parser.parse_args()))
    except (gfxpack_runtime.Error, OSError) as error:
        parser.exit(1, f"error: {error}\n")
