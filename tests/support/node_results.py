"""Runs onnx's node tests through bundles in the emulator, and writes docs/operators.md anew.

PYTHONPATH=tests python -m support.node_results [PATTERN]     # only the tests that match
"""

import json
import re
import sys
import tempfile
from pathlib import Path

import onnx

from support import operator_manual
from support.node_tests import RESULTS, node_tests, through_bundles
from support.runner import Runner

TARGET = "gfx1151"


def main(pattern=""):
    outcomes = {}
    if pattern:
        earlier = json.loads(RESULTS.read_text(encoding="utf-8"))["outcomes"]
        outcomes = {name: outcome for outcome, names in earlier.items() for name in names}
    with tempfile.TemporaryDirectory() as folder:
        runner = Runner(TARGET, f"emu:{TARGET}", Path(folder))
        for test in node_tests():
            if re.search(pattern, test.name):
                outcomes[test.name] = test.best_outcome(through_bundles(runner, test.model))
                print(test.name, outcomes[test.name], flush=True)
    write(outcomes)


def write(outcomes):
    grouped = {}
    for name, outcome in sorted(outcomes.items()):
        grouped.setdefault(outcome, []).append(name)
    record = {"onnx": onnx.__version__, "target": TARGET, "outcomes": grouped}
    RESULTS.write_text(json.dumps(record, indent=0, sort_keys=True) + "\n", encoding="utf-8")
    operator_manual.write()


if __name__ == "__main__":
    main(*sys.argv[1:])
