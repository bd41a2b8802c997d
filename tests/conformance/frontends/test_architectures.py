"""Whole architectures with seeded weights and varying sizes, as PyTorch exports them to ONNX."""

import numpy as np
import onnx
import pytest
import torch
import transformers
from torch import nn

from support.models import normal


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def export(module, inputs, axes):
    """`axes` names the varying axes of each input."""
    tensors = tuple(map(torch.from_numpy, inputs.values()))
    program = torch.onnx.export(
        module.eval(), tensors, input_names=list(inputs), dynamic_shapes=axes, verbose=False
    )
    return onnx.ModelProto.FromString(program.model_proto.SerializeToString())


def convolution(before, after, stride=1):
    layer = nn.Conv2d(before, after, 3, stride, 1, bias=False)
    nn.init.kaiming_normal_(layer.weight)
    return nn.Sequential(layer, nn.BatchNorm2d(after), nn.SiLU())


class UNet(nn.Module):
    def __init__(self, widths=(16, 32, 64)):
        super().__init__()
        steps = list(zip((3, *widths), widths, strict=False))
        self.down = nn.ModuleList(
            nn.Sequential(convolution(a, b), convolution(b, b)) for a, b in steps
        )
        self.up = nn.ModuleList(nn.ConvTranspose2d(b, a, 2, 2) for a, b in steps[:0:-1])
        self.merge = nn.ModuleList(
            nn.Sequential(convolution(2 * a, a), nn.GroupNorm(4, a)) for a, _ in steps[:0:-1]
        )
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, image):
        skips = [self.down[0](image)]
        for block in self.down[1:]:
            skips.append(block(nn.functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for up, merge in zip(self.up, self.merge, strict=True):
            skip = skips.pop()
            x = nn.functional.interpolate(up(x), skip.shape[2:], mode="bilinear")
            x = merge(torch.cat([skip, x], 1))
        return self.head(x)


class Detector(nn.Module):
    """In the manner of YOLO: a feature pyramid, a head per scale, a threshold and suppression."""

    def __init__(self, classes=3):
        super().__init__()
        self.stem = nn.Sequential(
            convolution(3, 16, 2), convolution(16, 32, 2), convolution(32, 32, 2)
        )
        self.deep, self.fuse = convolution(32, 64, 2), convolution(96, 32)
        self.heads = nn.ModuleList(nn.Conv2d(width, 4 + classes, 1) for width in (32, 64))

    def forward(self, image):
        fine = self.stem(image)
        coarse = self.deep(fine)
        fine = self.fuse(torch.cat([fine, nn.functional.interpolate(coarse, scale_factor=2)], 1))
        scales = zip(self.heads, (fine, coarse), (8, 16), strict=True)
        rows = torch.cat([self.decode(head(x)[0], stride) for head, x, stride in scales])
        rows = rows[rows[:, 4:].amax(1) > 0.55]
        boxes, scores = rows[:, :4], rows[:, 4:]
        kept = torch.onnx.ops.symbolic(
            "NonMaxSuppression",
            (boxes[None], scores.T[None], torch.tensor([10]), torch.tensor([0.3])),
            dtype=torch.int64,
            shape=(rows.shape[0], 3),
        )
        return boxes[kept[:, 2]], scores[kept[:, 2], kept[:, 1]], kept[:, 1]

    @staticmethod
    def decode(x, stride):
        grid = torch.meshgrid(torch.arange(x.shape[1]), torch.arange(x.shape[2]), indexing="ij")
        centres, reaches = (torch.stack(grid) + 0.5) * stride, x[:4].exp() * stride
        parts = [centres - reaches[:2], centres + reaches[2:], x[4:].sigmoid()]
        return torch.cat(parts).flatten(1).T


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        sizes = {"d_model": 64, "d_kv": 16, "d_ff": 128, "num_layers": 2, "num_heads": 4}
        config = transformers.T5Config(vocab_size=200, use_cache=False, **sizes)
        self.t5 = transformers.T5ForConditionalGeneration(config)

    def forward(self, source, mask, target):
        return self.t5(source, mask, decoder_input_ids=target).logits


def test_a_u_net_serves_images_of_any_size(runner):
    samples = [{"image": normal(1, 3, *size)} for size in ((40, 56), (17, 33), (64, 16))]
    model = export(UNet(), samples[0], [{2: "height", 3: "width"}])
    runner.check(model, *samples, dims={"height": (16, 64), "width": (16, 64)})


def test_a_detector_gives_the_same_boxes(runner):
    samples = [{"image": normal(1, 3, 96, 128, seed=seed)} for seed in range(2)]
    runner.check(export(Detector(), samples[0], None), *samples)
    assert all(len(x) > 3 for x in runner.run(samples[0]).values())


def test_an_encoder_decoder_serves_any_lengths(runner, tmp_path):
    def sample(source, target):
        ids = np.random.default_rng(source).integers(2, 200, (1, source + target))
        mask = (np.arange(source) < max(source - 2, 1)).astype(np.int64)[None]
        return {"source": ids[:, :source], "mask": mask, "target": ids[:, source:]}

    # By the older exporter, whose graphs of shape arithmetic most published files hold.
    axes = {"source": {1: "read"}, "mask": {1: "read"}, "target": {1: "written"}}
    tensors, model = tuple(map(torch.from_numpy, sample(9, 5).values())), tmp_path / "t5.onnx"
    torch.onnx.export(
        Translator().eval(), tensors, model, input_names=list(axes), dynamic_axes=axes, dynamo=False
    )
    samples = sample(9, 5), sample(1, 1), sample(40, 23)
    runner.check(model, *samples, dims={"read": (1, 40), "written": (1, 24)})
