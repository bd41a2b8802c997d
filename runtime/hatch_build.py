"""The build hook of both distributions: compiles the native code into the wheel."""

import runpy
import shutil
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

HERE = Path(__file__).resolve().parent


class NativeBuildHook(BuildHookInterface):  # type: ignore[type-arg]
    staging: Path | None = None

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root, included = Path(self.root), build_data["force_include"]
        if self.target_name == "sdist":
            # The runtime's sdist takes what it needs from the rest of the checkout.
            for name in ("csrc", "LICENSE"):
                if not (root / name).exists():
                    included[str(root.parent / name)] = name
            return

        native = runpy.run_path(str(HERE / "build_native.py"))
        platform = native["host_platform"]()
        if version == "editable":
            native["build"](native["LIBRARIES"], native["NATIVE"], platform)
            return

        self.staging = Path(tempfile.mkdtemp(prefix="gfxpack-"))
        native["build"](native["LIBRARIES"], self.staging, platform)
        included[str(self.staging)] = "gfxpack_runtime/_native"
        for source, destination in self.config.get("data", {}).items():
            included[str(root / source)] = destination
        if not (root / "LICENSE").exists():
            build_data["extra_metadata"][str(root.parent / "LICENSE")] = "licenses/LICENSE"
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{platform.wheel_tag}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if self.staging:
            shutil.rmtree(self.staging)
