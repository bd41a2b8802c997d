"""New bundles from old ones. A result is unsigned, since its manifest is new."""

import io
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gfxpack._bundle.storage import Storage
from gfxpack._bundle.writer import as_compiler_errors, checked_output
from gfxpack._errors import Error, UsageError
from gfxpack_runtime._bundle.container import BundleFile
from gfxpack_runtime._bundle.manifest import Record
from gfxpack_runtime._bundle.patch import write_patch
from gfxpack_runtime._bundle.repack import Repacker

StrPath = str | os.PathLike[str]
Arrays = Mapping[str, np.ndarray[Any, Any]]


@dataclass(frozen=True)
class Sample:
    """A run and its expected result, with the tolerances of `gfxpack verify`."""

    entry: str
    inputs: Arrays
    outputs: Arrays
    relative_l2: float
    rtol: float | None = None
    atol: float | None = None
    continues: bool = False
    """It starts from the state that the sample before it left."""


def merge(paths: Sequence[StrPath], output: StrPath) -> None:
    """Joins bundles of one model that were built for different targets."""
    if not paths:
        raise UsageError("there are no bundles to merge.")
    with _repacking(output) as (repacker, temporary):
        files = [BundleFile(path) for path in paths]
        first = files[0]
        owners: dict[str, BundleFile] = {}
        for file in files:
            _require_same_model(first, file)
            for target in _targets(file):
                if (owner := owners.setdefault(target, file)) is not file:
                    raise Error(
                        f"both '{owner.path}' and '{file.path}' have {target}; strip it from one."
                    )
        entries = _entries(repacker, owners)
        provenance = first.manifest["provenance"]
        differing = {
            target: file.manifest["provenance"]
            for target, file in owners.items()
            if file.manifest["provenance"] != provenance
        }
        if differing:
            provenance = provenance | {"targets": provenance.get("targets", {}) | differing}
        proven = next((file for file in files if file.manifest["samples"]), first)
        samples = [repacker.sample(proven, sample) for sample in proven.manifest["samples"]]
        changes = {"provenance": provenance, "samples": samples, "entries": entries}
        repacker.write(temporary, first.manifest | changes)


def strip(path: StrPath, targets: Sequence[str], output: StrPath) -> None:
    """Keeps only the programs for these targets, and what they use."""
    if not targets:
        raise UsageError("name at least one target to keep.")
    with _repacking(output) as (repacker, temporary):
        file = BundleFile(path)
        present = _targets(file)
        if missing := [target for target in targets if target not in present]:
            raise Error(f"'{path}' has no program for {missing[0]}, only {', '.join(present)}.")
        entries = _entries(repacker, {target: file for target in present if target in targets})
        samples = [repacker.sample(file, sample) for sample in file.manifest["samples"]]
        repacker.write(temporary, file.manifest | {"samples": samples, "entries": entries})


def embed_samples(path: StrPath, samples: Sequence[Sample], output: StrPath) -> None:
    """Replaces the samples that `gfxpack-runtime check` runs."""
    with _repacking(output) as (repacker, temporary):
        file = BundleFile(path)
        entries = _entries(repacker, dict.fromkeys(_targets(file), file))
        compress = file.manifest["alignment"] == 1
        encoded = [
            vars(sample)
            | {
                role: {name: _embed(repacker, x, compress) for name, x in arrays.items()}
                for role, arrays in (("inputs", sample.inputs), ("outputs", sample.outputs))
            }
            for sample in samples
        ]
        repacker.write(temporary, file.manifest | {"samples": encoded, "entries": entries})


def diff(old: StrPath, new: StrPath, output: StrPath) -> None:
    """Writes the patch from which `gfxpack-runtime patch` rebuilds `new`, signatures and all."""
    with as_compiler_errors():
        write_patch(old, new, output)


@contextmanager
def _repacking(output: StrPath) -> Iterator[tuple[Repacker, Path]]:
    with checked_output(output) as temporary:
        try:
            yield Repacker(), temporary
        except (LookupError, TypeError, AttributeError) as error:
            # The C core leaves the descriptive fields alone, as no run reads them.
            raise Error(f"a bundle is damaged: its manifest is malformed ({error}).") from None


def _targets(file: BundleFile) -> list[str]:
    programs = file.manifest["entries"][0]["programs"]
    return list(dict.fromkeys(program["target"] for program in programs))


def _entries(repacker: Repacker, owners: Mapping[str, BundleFile]) -> list[Record]:
    """The entry points, with each target's programs from the file that owns that target."""
    return [
        entry
        | {
            "programs": [
                repacker.program(file, program)
                for target, file in owners.items()
                for program in file.manifest["entries"][index]["programs"]
                if program["target"] == target
            ]
        }
        for index, entry in enumerate(next(iter(owners.values())).manifest["entries"])
    ]


def _require_same_model(first: BundleFile, other: BundleFile) -> None:
    def facts(manifest: Record) -> Record:
        return {
            "come from different models": manifest["provenance"].get("model_sha256"),
            "have different state": manifest["states"],
            "have different entry points, inputs, outputs or dimensions": [
                entry | {"programs": None} for entry in manifest["entries"]
            ],
        }

    theirs = facts(other.manifest)
    for difference, ours in facts(first.manifest).items():
        if ours != theirs[difference]:
            raise Error(
                f"'{first.path}' and '{other.path}' {difference}, so they cannot be merged."
            )


def _embed(repacker: Repacker, array: np.ndarray[Any, Any], compress: bool) -> Record:
    storage = Storage(io.BytesIO(), compress=compress)
    storage.add(array)
    stored = list(storage.stored_blobs())
    (numbers,) = storage.buffers
    blobs = ((asdict(storage.blobs[number]), stored[number].__bytes__) for number in numbers)
    return {"dtype": array.dtype.name, "shape": array.shape, "buffer": repacker.add(blobs)}
