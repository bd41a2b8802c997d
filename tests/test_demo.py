import os
import re
import subprocess
import sys
from pathlib import Path
from runpy import run_path

from gfxpack_runtime._cli import main as on_device
from support.native import MockDriver, mock_library

DEMO = Path(__file__).parents[1] / "examples" / "demo.py"


def test_without_a_network_the_demo_goes_on_with_a_generated_model(tmp_path):
    offline = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub")}
    out = subprocess.check_output([sys.executable, DEMO, tmp_path], env=offline, text=True)
    assert "The download failed" in out
    assert re.search(r"Verified \d targets", out)
    ranking = out.partition("Nearest to")[2].splitlines()[1:]
    assert "neural network" in ranking[0]
    assert len(ranking) == 5


def test_the_demo_finds_the_gpus_that_it_can_build_for(monkeypatch, capsys):
    MockDriver.with_gpus("gfx803", "gfx1201")
    on_device(["doctor", "--driver-library", str(mock_library())])
    monkeypatch.syspath_prepend(DEMO.parent)
    supported_gpus = run_path(str(DEMO))["supported_gpus"]
    assert supported_gpus(capsys.readouterr().out) == {"hip:1": "gfx1201"}
