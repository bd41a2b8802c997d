"""Sharing memory and streams with PyTorch. This needs a GPU, and a PyTorch built for it."""

import pytest

import gfxpack_runtime
from support.bundles import RAMP, TABLE, diamond

torch = pytest.importorskip("torch")


def test_tensors_pass_both_ways_on_pytorchs_stream(write, target, device):
    if not device.startswith(("hip", "cuda")) or not torch.cuda.is_available():
        pytest.skip("PyTorch has no such device")
    with gfxpack_runtime.load(write(diamond(target)), device) as model, model.context() as context:
        x = torch.ones(1000, dtype=torch.int32, device=f"cuda:{model.device.partition(':')[2]}")
        assert context.run({"x": x})["y"].tolist() == (TABLE[1] + 1 + RAMP).tolist()

        bound, stream = context.bind({"x": x}), torch.cuda.Stream(x.device)
        y, totals = torch.from_dlpack(bound.outputs["y"]), []
        assert y.data_ptr() == bound.outputs["y"].address
        with torch.cuda.stream(stream):
            for value in range(10):
                x.fill_(value)
                bound.submit(stream.cuda_stream)
                totals.append(y.sum())
        context.wait()
        stream.synchronize()
    assert list(map(int, totals)) == [(TABLE[n] + n + RAMP).sum() for n in range(10)]
