"""Teach the compiler an operator of your own, and run a model that uses it.

python examples/custom_operator.py [DEVICE]     # DEVICE is emu:gfx1151 by default
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

import gfxpack
import gfxpack_runtime
from gfxpack.operators import Tensor, apply, operator

MODEL = """
<ir_version: 10, opset_import: ["" : 20, "example" : 1]>
model (float[4, 32] x, float[32, 16] w, float[16] frequency) => (float[4, 16] y) {
    projected = MatMul(x, w)
    y = example.Snake<floor = 0.001>(projected, frequency)
}
"""


@operator("Snake", domain="example")
def snake(x: Tensor, frequency: Tensor, *, floor: float = 1e-9) -> Tensor:
    """A periodic activation. It fuses into the matrix product like a built-in one."""
    wave = apply("sin", x * frequency)
    return x + wave * wave / (frequency + floor)


def main(device: str = "emu:gfx1151") -> None:
    rng = np.random.default_rng(0)
    x, w, frequency = (rng.random(shape, np.float32) for shape in ((4, 32), (32, 16), 16))
    with tempfile.TemporaryDirectory() as folder:
        bundle = Path(folder) / "snake.gfxpack"
        gfxpack.build(onnx.parser.parse_model(MODEL), targets=["gfx1151"], output=bundle)
        with gfxpack_runtime.load(bundle, device) as model:
            y = model.run({"x": x, "w": w, "frequency": frequency})["y"]
    expected = x @ w + np.sin(x @ w * frequency) ** 2 / (frequency + 0.001)
    print(f"on {device}, the largest difference from NumPy is {np.abs(y - expected).max():.1e}")


if __name__ == "__main__":
    main(*sys.argv[1:])
