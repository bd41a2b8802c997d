"""From 1080p NV12 frames to final boxes: one call for each frame, and one wait.

    python examples/detect_frames.py build/camera --target gfx1151 --model yolo.onnx --video in.nv12

The model has a YOLOv8 export's output: [1, 4 + classes, anchors], with boxes as centre and size.
Without one, a small stand-in finds bright squares. Without a video, frames with such squares are
drawn. `ffmpeg -i in.mp4 -f rawvideo -pix_fmt nv12 in.nv12` makes a video.
"""

import argparse
import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

import gfxpack
import gfxpack_runtime

Array = NDArray[Any]

MOST_BOXES = 100
HEADER = '<ir_version: 10, opset_import: ["" : 20]>'

# Every row is left, top, right, bottom, score and class. The rows are padded to a fixed number:
# an output whose size the data decides would make the host wait in the middle of the run.
BOXES = f"""{HEADER} boxes
(float[1, channels, anchors] raw, float[2] frame_scale, float[2] frame_offset, float[2] frame_size)
    => (float[{MOST_BOXES}, 6] boxes, int64[1] count)
<int64[1] zero = {{0}}, int64[1] two = {{2}}, int64[1] four = {{4}}, int64[1] end = {{1000000}},
 int64[1] one = {{1}}, int64[1] most = {{{MOST_BOXES}}}, int64 last = {{2}},
 float half = {{0.5}}, float origin = {{0}}, float overlap = {{0.45}}, float least = {{0.25}}>
{{
    first = Squeeze(raw, zero)
    rows = Transpose(first)
    centres = Slice(rows, zero, two, one)
    sizes = Slice(rows, two, four, one)
    all_scores = Slice(rows, four, end, one)
    scores = ReduceMax(all_scores, one)
    best = ArgMax<axis = 1>(all_scores)
    classes = Cast<to = 1>(best)

    halves = Mul(sizes, half)
    low = Sub(centres, halves)
    high = Add(centres, halves)
    corners = Concat<axis = 1>(low, high)
    batched_corners = Unsqueeze(corners, zero)
    score_row = Transpose(scores)
    batched_scores = Unsqueeze(score_row, zero)
    picks = NonMaxSuppression(batched_corners, batched_scores, most, overlap, least)

    offset = Tile(frame_offset, two)
    scale = Tile(frame_scale, two)
    limit = Tile(frame_size, two)
    shifted = Sub(corners, offset)
    scaled = Div(shifted, scale)
    positive = Max(scaled, origin)
    in_frame = Min(positive, limit)

    table = Concat<axis = 1>(in_frame, scores, classes)
    chosen = Gather<axis = 1>(picks, last)
    found = Gather(table, chosen)
    count = Shape<end = 1>(found)
    missing = Sub(most, count)
    pads = Concat<axis = 0>(zero, zero, missing, zero)
    boxes = Pad(found, pads)
}}"""


def stand_in(side: int) -> onnx.ModelProto:
    """A detector of one class: it scores squares, an eighth of the picture wide, by brightness."""
    window, stride = side // 8, side // 16
    starts = np.arange(0, side - window + 1, stride)
    x, y = (each.ravel() + window / 2 for each in np.meshgrid(starts, starts))
    model = onnx.parser.parse_model(f"""{HEADER} squares
    (float[1, 3, {side}, {side}] images) => (float[1, 5, {len(x)}] output)
    <int64[3] row = {{1, 1, -1}}> {{
        logits = Conv<strides = [{stride}, {stride}]>(images, filters, bias)
        grid = Sigmoid(logits)
        scores = Reshape(grid, row)
        output = Concat<axis = 1>(anchors, scores)
    }}""")
    weights = {
        "filters": np.full((1, 3, window, window), 40 / (3 * window**2)),
        "bias": np.array([-32]),
        "anchors": np.array([[x, y, np.full_like(x, window), np.full_like(x, window)]]),
    }
    for name, values in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), name))
    return model


def build(model: Path, bundle: Path, target: str, width: int, height: int) -> None:
    onnx.save(onnx.parser.parse_model(BOXES), boxes := bundle.with_name("boxes.onnx"))
    gfxpack.build(
        model,
        targets=[target],
        output=bundle,
        precision="fp16",
        frame={"format": "nv12", "size": (width, height), "matrix": "bt709", "fit": "letterbox"},
        after=boxes,
    )


class Slot:
    """Room for one frame in flight. Each context has a stream of its own."""

    def __init__(self, model: gfxpack_runtime.Model, context: gfxpack_runtime.Context) -> None:
        (frame,) = model.inputs
        self._context = context
        self._frame = model.pinned(fixed(frame), frame.dtype)
        self._outputs = {x.name: model.pinned(fixed(x), x.dtype) for x in model.outputs}
        self._binding = context.bind({frame.name: self._frame}, self._outputs)

    def start(self, frame: Array) -> None:
        """Enqueues the upload and all the kernels, and returns at once."""
        self._frame[...] = frame  # A decoder could write here itself.
        self._binding.submit(self._context.stream)

    def finish(self) -> Array:
        self._context.wait()
        return np.array(self._outputs["boxes"][: self._outputs["count"][0]])


def fixed(tensor: gfxpack_runtime.TensorInfo) -> list[int]:
    return [int(size or 0) for size in tensor.shape]


def detect(model: gfxpack_runtime.Model, frames: Iterable[Array]) -> Iterator[Array]:
    """Each frame's boxes. A frame is uploaded while the GPU still works on the one before."""
    with ExitStack() as stack:
        slots = [Slot(model, stack.enter_context(model.context())) for _ in range(2)]
        busy: deque[Slot] = deque()
        for frame, slot in zip(frames, itertools.cycle(slots)):
            slot.start(frame)
            busy.append(slot)
            if len(busy) == len(slots):
                yield busy.popleft().finish()
        yield from (slot.finish() for slot in busy)


def drawn_frames(width: int, height: int, count: int) -> Iterator[Array]:
    """A white square that moves along the middle of a dark frame."""
    side = width // 8
    for number in range(count):
        frame = np.full((height * 3 // 2, width), 128, np.uint8)
        left, top = number % 8 * side, (height - side) // 2
        frame[:height] = 16
        frame[top : top + side, left : left + side] = 235
        yield frame


def holds_frames(video: Path, frame_bytes: int) -> bool:
    size = video.stat().st_size if video.is_file() else 0
    return size > 0 and size % frame_bytes == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="where to write the bundle")
    parser.add_argument("--target", default="gfx1151")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--model", type=Path)
    parser.add_argument("--video", type=Path, help="raw NV12 frames")
    parser.add_argument("--size", type=int, nargs=2, default=[1920, 1080], metavar=("W", "H"))
    arguments = parser.parse_args()
    (width, height), folder = arguments.size, arguments.folder
    if arguments.video and not holds_frames(arguments.video, width * height * 3 // 2):
        parser.error(f"{arguments.video} is no file of whole {width}x{height} NV12 frames.")

    folder.mkdir(parents=True, exist_ok=True)
    if (source := arguments.model) is None:
        onnx.save(stand_in(640), source := folder / "squares.onnx")
    build(source, bundle := folder / "detector.gfxpack", arguments.target, width, height)
    frames: Iterable[Array] = drawn_frames(width, height, 8)
    if arguments.video:
        frames = np.memmap(arguments.video, np.uint8, "r").reshape(-1, height * 3 // 2, width)
    with gfxpack_runtime.load(bundle, arguments.device) as model:
        for number, boxes in enumerate(detect(model, frames)):
            for *corners, score, kind in boxes:
                place = ", ".join(f"{x:.0f}" for x in corners)
                print(f"frame {number}: class {kind:.0f} at ({place}), score {score:.2f}")


if __name__ == "__main__":
    main()
