"""What a manifest says of its build. It holds no time and no path, so that builds repeat."""

import hashlib
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import EncodeError

from gfxpack.request import Request
from gfxpack.toolchain import toolchain_version
from gfxpack_runtime import __version__


def provenance(request: Request) -> dict[str, Any]:
    """Options that cannot change the result, such as the number of jobs, are left out."""
    constants = request.constants
    return {
        "model_sha256": model_sha256(request.model),
        "options": {
            "precision": request.options.precision,
            "fast_math": request.options.fast_math,
            "dims": dict(sorted(request.dims.items())),
            "shapes": dict(sorted(request.shapes.items())),
            "constants": {name: constants[name].tolist() for name in sorted(constants)},
        },
        "versions": {"gfxpack": __version__, "toolchain": toolchain_version()},
    }


def model_sha256(model: Path | onnx.ModelProto) -> str | None:
    """The hash of the ONNX file, without external data; None for a model too big to be one."""
    if isinstance(model, Path):
        with model.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    try:
        return hashlib.sha256(model.SerializeToString(deterministic=True)).hexdigest()
    except (EncodeError, ValueError):
        return None
