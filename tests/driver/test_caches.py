"""Caches of which each run replaces some rows, in place."""

import re

import numpy as np
import onnx
import onnxruntime
import pytest

import gfxpack
import gfxpack_runtime
from gfxpack_runtime._bundle.summary import summarize
from gfxpack_runtime._core.emulator import checking
from support.graphs import assert_agree

SCATTER = """
<ir_version: 10, opset_import: ["" : 24]>
cache (float[2, 3, 40, 8] past, float[2, 3, new, 8] rows, int64[2] starts, int64[1] probe)
    => (float[2, 3, 40, 8] present, float[2, 3, 40, 8] y, float[1, 3, 40, 8] z) {{
    present = TensorScatter<mode = "{mode}">(past, rows, starts)
    y = Sub(present, past)
    z = Gather(present, probe)
}}"""
ATTENTION = """
<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
decode (float[2, new, 64] q, float[2, new, 32] k, float[2, new, 32] v,
        float[2, 2, {past}, 16] past_k, float[2, 2, {past}, 16] past_v, int32[2] last {given})
    => (float[2, new, 64] y, float[2, 2, ?, 16] present_k, float[2, 2, ?, 16] present_v) {{
    {fixed}
    y, present_k, present_v = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2>(
        q, k, v, past_k, past_v, last, total)
}}"""


@pytest.fixture
def target(first_target):
    return first_target


def build(executor, model, **options):
    """Gives how many bytes the state takes."""
    target = executor.target.name
    gfxpack.build(model, targets=[target], output=executor.path, jobs=1, **options)
    return summarize(executor.path)["targets"][target]["state_bytes"]


@pytest.mark.parametrize(
    ("mode", "new"), [("linear", 1), ("linear", (0, 36)), ("circular", (1, 36))]
)
def test_rows_are_replaced_in_place_unless_the_run_fails(executor, mode, new):
    model = onnx.parser.parse_model(SCATTER.format(mode=mode))
    cache, random = np.zeros((2, 3, 40, 8), "f"), np.random.default_rng(0)
    assert build(executor, model, dims={"new": new}, state={"past": "present"}) == cache.nbytes
    steps = [(3, [0, 5], 0), (1, [39, 1], 1), (5, [2, 2], 7), (35, [4, 0], 1), (2, [39, 38], 0)]
    with checking(), gfxpack_runtime.load(executor.path, executor.device) as loaded:
        for count, starts, probe in steps * 2:
            rows = random.normal(size=(2, 3, 1 if new == 1 else count, 8)).astype("f")
            inputs = {"rows": rows, "starts": np.int64(starts), "probe": np.int64([probe])}
            if probe > 1:
                with pytest.raises(gfxpack_runtime.Error, match="out of range"):
                    loaded.run(inputs)
                continue
            if mode == "linear" and max(starts) + rows.shape[2] > 40:
                with pytest.raises(gfxpack_runtime.Error, match="no room"):
                    loaded.run(inputs)
                continue
            past = cache.copy()
            for batch, number in np.ndindex(2, rows.shape[2]):
                cache[batch, :, (starts[batch] + number) % 40] = rows[batch, :, number]
            assert_agree(loaded.run(inputs), {"y": cache - past, "z": cache[[probe]]}, 0)


@pytest.mark.parametrize("grows", [False, True])
@pytest.mark.parametrize(("precision", "tolerance"), [(None, 1e-5), ("fp16", 3e-3)])
def test_a_batch_keeps_one_copy_of_its_keys_and_values(executor, grows, precision, tolerance):
    fixed = "total = Constant<value = int32 {24}>()"
    holes = ("length", ", int32 total", "") if grows else (24, "", fixed)
    text = ATTENTION.format(**dict(zip(("past", "given", "fixed"), holes, strict=True)))
    model, random = onnx.parser.parse_model(text), np.random.default_rng(0)
    dims = {"new": 1, **({"length": (0, 23)} if grows else {})}
    options = {"dims": dims, "state": {"past_*": "present_*"}, "precision": precision}
    cache = np.zeros((2, 2, 24, 16), "f")
    assert build(executor, model, **options) == 2 * cache.nbytes
    session = onnxruntime.InferenceSession(model.SerializeToString())
    past = dict.fromkeys(("past_k", "past_v"), cache[:, :, :0] if grows else cache)
    with checking(), gfxpack_runtime.load(executor.path, executor.device) as loaded:
        for step, last in enumerate([[0, 0], [1, 1], [2, 1], [3, 2]]):
            widths = {"q": 64, "k": 32, "v": 32}
            inputs = {x: random.normal(size=(2, 1, n)).astype("f") for x, n in widths.items()}
            inputs["last"] = np.int32(last)
            inputs |= {"total": np.array(step + 1, np.int32)} if grows else {}
            y, past["past_k"], past["past_v"] = session.run(None, inputs | past)
            assert_agree(loaded.run(inputs), {"y": y}, tolerance)


@pytest.mark.parametrize("ending", ["Identity(probe)", "NonZero(probe)"])
def test_a_cache_is_copied_if_a_run_can_fail_after_its_kernels(executor, ending):
    """An output whose shape the data decides may turn out to have too little room."""
    text = SCATTER.format(mode="linear").replace("Gather(present, probe)", ending)
    model = onnx.parser.parse_model(text.replace("float[1, 3, 40, 8] z", "int64[] z"))
    size = build(executor, model, dims={"new": 1}, state={"past": "present"})
    assert size == 2 * 3 * 40 * 8 * 4 * (2 if "NonZero" in ending else 1)


def test_a_cache_is_copied_if_another_entry_point_replaces_all_of_it(executor):
    scattering = onnx.parser.parse_model(SCATTER.format(mode="linear"))
    replacing = onnx.parser.parse_model(
        re.sub("TensorScatter.*", "Neg(past)", SCATTER.format(mode=""))
    )
    models = {"a": scattering, "b": replacing}
    size = build(executor, models, dims={"new": 1}, state={"past": "present"})
    assert size == 2 * 3 * 40 * 8 * 4 * 2


def test_sizes_that_make_the_rows_known_still_leave_a_failed_run_without_effect(executor):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 24]>
    cache (float[1, 6, 2] past, float[1, new, 2] rows, int64[1] probe)
        => (float[1, 6, 2] present, float[1, 6, 2] y) {
        present = TensorScatter(past, rows)
        y = Gather(past, probe)
    }""")
    build(executor, model, dims={"new": [2, (1, 6)]}, state={"past": "present"})
    rows = np.ones((1, 2, 2), "f")
    with checking(), gfxpack_runtime.load(executor.path, executor.device) as loaded:
        assert not loaded.run({"rows": rows, "probe": [0]})["y"].any()
        with pytest.raises(gfxpack_runtime.Error, match="out of range"):
            loaded.run({"rows": rows * 5, "probe": [3]})
        assert loaded.run({"rows": rows, "probe": [0]})["y"].sum() == 4
