"""A language model's speed on a real GPU, as a share of what the memory's bandwidth allows.

The models have published shapes and seeded weights. So that they build in seconds, the layers take
turns at a few sets of weights, which together are several times the size of the GPU's cache.
Each case is built and loaded in a process of its own, all at once. They are then timed in turn.
"""

import argparse
import itertools
import multiprocessing
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import gfxpack
import gfxpack_runtime
from benchmarks.checkpoints import PUBLISHED, Config, write_folder
from benchmarks.tables import print_table
from gfxpack._frontends.checkpoints.safetensors import Safetensors
from gfxpack._tools.verify.devices import find_gpu
from gfxpack._workers import usable_cores
from gfxpack_runtime import Context, Model
from gfxpack_runtime._tools.observe import Finished
from gfxpack_runtime._tools.timing import SWEEP_BYTES, time_steps

_CHUNK, _LONG, _TOKENS, _ROUNDS = 512, 8192, 40, 5
_DISTINCT_LAYERS = {"llama-3.2-1b": 8, "llama-3.1-8b": 2}
_MOST_DISAGREEMENT = 0.05
_SAMPLING: dict[str, Any] = {"temperature": 0.7, "top_k": 50, "top_p": 0.9, "seed": 1}


@dataclass(frozen=True)
class Case:
    model: str
    precision: str
    sequences: int = 1

    @property
    def config(self) -> Config:
        return PUBLISHED[self.model]

    @property
    def context(self) -> int:
        """Batches are timed only after a short prompt."""
        return _CHUNK + (_LONG if self.sequences == 1 else _CHUNK)


CASES = {
    "1b-fp16": Case("llama-3.2-1b", "fp16"),
    "1b-bf16": Case("llama-3.2-1b", "bf16"),
    "1b-int4": Case("llama-3.2-1b", "int4"),
    "8b-fp16": Case("llama-3.1-8b", "fp16"),
    "8b-int4": Case("llama-3.1-8b", "int4"),
    "1b-fp16-batch": Case("llama-3.2-1b", "fp16", 16),
    "1b-int4-batch": Case("llama-3.2-1b", "int4", 16),
}


def write_model(name: str, folder: Path) -> None:
    """A folder that has only the distinct layers, though its configuration names them all."""
    config, count = PUBLISHED[name], _DISTINCT_LAYERS[name]
    write_folder(folder, config | {"num_hidden_layers": count}, repeating=True)
    settings = folder / "config.json"
    few, whole = (f'"num_hidden_layers": {n}' for n in (count, config["num_hidden_layers"]))
    settings.write_text(settings.read_text().replace(few, whole))


def build(case: Case, folder: Path, target: str, output: Path, jobs: int) -> None:
    read = Safetensors.tensor

    def in_turn(source: Safetensors, name: str, shape: Sequence[int]) -> Any:
        count = _DISTINCT_LAYERS[case.model]
        return read(source, re.sub(r"\d+", lambda n: str(int(n[0]) % count), name, count=1), shape)

    with patch.object(Safetensors, "tensor", in_turn):
        settings: dict[str, Any] = {"precision": case.precision, "sequences": case.sequences}
        settings |= {"context": case.context, "compress": "none", "jobs": jobs}
        gfxpack.build(folder, targets=[target], output=output, **settings)


def copy_bandwidth() -> float:
    """The bytes a second that a copy of 1 GiB reads and writes."""
    import torch

    source = torch.rand(1 << 28, device="cuda")
    copy, times = torch.empty_like(source), []
    for _ in range(4 * _ROUNDS):
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        copy.copy_(source)
        stop.record()
        stop.synchronize()
        times.append(start.elapsed_time(stop) / 1e3)
    return float(2 * source.nbytes / statistics.median(times))


def needed_bytes(case: Case, length: int) -> float:
    """Of the weights and the cache that one token reads. int4 has 20 bits more for each 32."""
    config = case.config
    width, layers = config["hidden_size"], config["num_hidden_layers"]
    keys = width // config["num_attention_heads"] * config["num_key_value_heads"]
    each = (4 + 20 / 32) / 8 if case.precision == "int4" else 2
    head = 1 if case.precision == "int4" and config.get("tie_word_embeddings") else each
    layer = width * (2 * width + 2 * keys + 3 * config["intermediate_size"]) * each
    return float(layers * (layer + 4 * keys * length) + config["vocab_size"] * width * head)


def _ids(count: int, seed: int = 0) -> list[int]:
    return [int(x) for x in np.random.default_rng(seed).integers(3, 100_000, count)]


def _inputs(model: Model, ids: Sequence[int], position: int, count: int = 1) -> dict[str, Any]:
    """The same tokens for each of the first `count` sequences."""
    slots, positions = np.arange(count, dtype=np.int32), np.full(count, position, np.int32)
    assert model.generation
    places = {"slots": slots, "positions": positions} if model.generation.sequences > 1 else {}
    return {"input_ids": np.array([ids] * count), **places}


def disagreement(model: Model, count: int) -> float:
    """Between the logits after a prompt in one run, and with its last tokens one at a time.

    The second is done for `count` sequences together. The two share no kernel for a product.
    """
    ids, found = _ids(_CHUNK), []
    for ends, batch in (([_CHUNK], 1), (range(_CHUNK - 3, _CHUNK + 1), count)):
        with model.context() as context:
            for start, end in itertools.pairwise([0, *ends]):
                logits = context.run(_inputs(model, ids[start:end], start, batch))["logits"]
        found.append(logits.astype(np.float64))
    errors = np.linalg.norm(found[0] - found[1], axis=-1)
    return float(errors.max() / np.linalg.norm(found[0]))


def token_seconds(context: Context, length: int, count: int = 1, **sampling: Any) -> float:
    """For one token of each of `count` sequences, as a caller of `generate` sees it."""
    times = []
    for _ in range(_ROUNDS):
        prompts = (_ids(length, seed) for seed in range(count))
        replies = [
            context.generate(x, max_tokens=_TOKENS, stop_tokens=[], **sampling) for x in prompts
        ]
        moments = [time.perf_counter() for _ in zip(*replies, strict=True)][_TOKENS // 4 : -2]
        times.append((moments[-1] - moments[0]) / (len(moments) - 1))
    return statistics.median(times)


def prompt_seconds(context: Context, length: int) -> float:
    """Until the first token, when the cache holds all but the last chunk of a prompt."""
    ids, times = _ids(length), []
    for _ in range(3 + _ROUNDS):
        start = time.perf_counter()
        list(context.generate(ids, max_tokens=1, stop_tokens=[]))
        times.append(time.perf_counter() - start)
        context.truncate(length - _CHUNK)
    return statistics.median(times[3:])


def print_kernels(model: Model, tokens: int, length: int) -> None:
    """Each distinct launch of the run that brings a sequence to `length`, repeated alone."""
    ids, counts, start = _ids(length), dict[int, int](), length - tokens

    def is_new(step: Finished) -> bool:
        kernel = step.step.get("kernel", -1)
        counts[kernel] = counts.get(kernel, 0) + 1
        return counts[kernel] == 1

    before = [_inputs(model, ids[n : min(n + _CHUNK, start)], n) for n in range(0, start, _CHUNK)]
    sweep = model._allocate(SWEEP_BYTES)
    inputs = _inputs(model, ids[start:], start)
    steps = time_steps(model, inputs, entry="forward", only=is_new, sweep=sweep, before=before)
    rows = [
        (
            step.name,
            counts[step.step.get("kernel", -1)],
            f"{step.milliseconds * 1e3:.1f}",
            f"{step.bytes_moved / step.milliseconds / 1e6:.0f}",
            step.info.get("implementation", ""),
            " ".join(str(x)[:12] for x in step.info.get("config", {}).values()),
        )
        for step in steps
    ]
    print_table((f"{tokens} up to {length}", "launches", "µs", "GB/s", "as", "configuration"), rows)


@cache
def _loaded(bundle: Path, device: str) -> Model:
    """It stays loaded in its case's process, since a driver may take long to assemble kernels."""
    return gfxpack_runtime.load(bundle, device)


def prepare(name: str, folder: Path, target: str, device: str, jobs: int) -> None:
    """Build a case, load it and check its results."""
    case, start = CASES[name], time.perf_counter()
    build(case, folder / case.model, target, folder / name, jobs)
    built = time.perf_counter()
    for count in {1, min(case.sequences, 2)}:
        if not (error := disagreement(_loaded(folder / name, device), count)) < _MOST_DISAGREEMENT:
            sys.exit(f"error: {name}'s logits differ by {error:.2g} between a prompt and a token")
    seconds = f"{built - start:.0f} s, and checked it in {time.perf_counter() - built:.0f} s"
    print(f"Built {name} in {seconds}.", file=sys.stderr)


def measure(
    name: str, folder: Path, device: str, bandwidth: float, kernels: bool
) -> list[tuple[str, ...]]:
    case, model, rows = CASES[name], _loaded(folder / name, device), list[tuple[str, ...]]()

    def decoding(task: str, length: int, count: int = 1, **sampling: Any) -> None:
        seconds = token_seconds(context, length, count, **sampling)
        share = needed_bytes(case, length * count) / bandwidth / seconds
        rows.append((name, task, f"{seconds * 1e3:.3f}", f"{share:.1%}"))

    with model.context() as context:
        for count in (1, 2, 4, 8, 16) if case.sequences > 1 else ():
            decoding(f"{count} sequences after {_CHUNK}", _CHUNK, count)
        for length in (_CHUNK, _LONG) if case.sequences == 1 else ():
            seconds = prompt_seconds(context, length)
            rows.append((name, f"{_CHUNK} tokens up to {length}", f"{seconds * 1e3:.2f}", ""))
            decoding(f"a token after {length}", length)
        if case.sequences == 1:
            decoding(f"a token after {_CHUNK}, with top-k and top-p", _CHUNK, **_SAMPLING)
    print(*("  ".join(row) for row in rows), sep="\n", file=sys.stderr)
    if kernels and case.sequences == 1:
        for tokens, length in itertools.product((1, _CHUNK), (_CHUNK, _LONG)):
            print_kernels(model, tokens, length)
    return rows


def _wait_for(futures: Sequence[Future[None]]) -> None:
    for future in futures:
        future.result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--device", default="auto", help="hip[:N] or cuda[:N]")
    parser.add_argument("--kernels", action="store_true", help="also print each kernel's time")
    settings = parser.parse_args()
    device, names = find_gpu(settings.device), list(dict.fromkeys(settings.cases))
    jobs, spawn = max(usable_cores() // len(names), 3), multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        workers = {x: stack.enter_context(ProcessPoolExecutor(1, spawn)) for x in names}
        writers = {CASES[name].model: worker for name, worker in workers.items()}
        _wait_for([worker.submit(write_model, x, folder / x) for x, worker in writers.items()])
        arguments = folder, device.target, device.device, jobs
        _wait_for([worker.submit(prepare, name, *arguments) for name, worker in workers.items()])
        bandwidth, rows = copy_bandwidth(), []
        for name, worker in workers.items():
            timing = worker.submit(
                measure, name, folder, device.device, bandwidth, settings.kernels
            )
            rows += timing.result()
            worker.shutdown()
    print(f"\n{device.name}, untuned. A copy moves {bandwidth / 1e9:.0f} GB/s.")
    print_table(("case", "task", "ms", "of the limit"), rows)


if __name__ == "__main__":
    main()
