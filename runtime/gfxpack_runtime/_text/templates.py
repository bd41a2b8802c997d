"""Rendering chat templates, which are a stranger's code.

Jinja's sandbox keeps one away from Python. Only a process of its own can bound its time and memory.
"""

import json
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gfxpack_runtime._errors import Error, UsageError
from gfxpack_runtime._text.extra import library

SECONDS, MEMORY_BYTES = 3, 512 << 20
_WALL_SECONDS = 20  # For a busy machine, and for Windows, which limits nothing else.
_OWN_CHARACTERS, _COPIES_OF_THE_INPUT = 1 << 18, 4


def render(template: str, variables: Mapping[str, Any]) -> str:
    library("jinja2")
    try:
        size = len(json.dumps(variables))
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"messages must be plain data, as JSON has it: {error}.") from None
    job = {
        "template": template,
        "variables": variables,
        "path": list(map(str, sys.path)),
        "seconds": SECONDS,
        "memory_bytes": MEMORY_BYTES,
        "characters": _OWN_CHARACTERS + _COPIES_OF_THE_INPUT * size,
    }
    result = _in_sandbox(job)
    if "failure" in result:
        raise Error(f"the bundle's chat template failed: {result['failure']!r}")
    return result["text"]


def _in_sandbox(job: Mapping[str, Any]) -> Mapping[str, str]:
    command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("sandbox.py"))]
    stopped = {"failure": f"it crashed, or took more than {SECONDS} seconds"}
    try:
        ended = subprocess.run(
            command, input=json.dumps(job).encode(), capture_output=True, timeout=_WALL_SECONDS
        )
    except subprocess.TimeoutExpired:
        return stopped
    except OSError as error:
        raise Error(f"cannot start Python to render the chat template: {error.strerror}.") from None
    return stopped if ended.returncode else json.loads(ended.stdout)
