"""Cross-builds the runtime's wheel for every supported platform, from any Linux machine."""

import argparse
import os
import runpy
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent


def main() -> None:
    platforms = runpy.run_path(str(HERE / "build_native.py"))["PLATFORMS"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("dist"), metavar="FOLDER")
    output = parser.parse_args().output.resolve()
    for platform in platforms:
        command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", str(output)]
        # Python's own switch for cross-builds, which the build hook sees through sysconfig.
        environment = os.environ | {"_PYTHON_HOST_PLATFORM": platform}
        if subprocess.run(command, cwd=HERE, env=environment, check=False).returncode:
            sys.exit(f"error: the wheel for {platform} could not be built.")


if __name__ == "__main__":
    main()
