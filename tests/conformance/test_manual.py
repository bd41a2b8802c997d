"""The manual's pages and the examples that go with them, run as a reader would."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import onnx
import pytest
import yaml
from distributed import LocalCluster
from huggingface_hub import hf_hub_download
from PIL import Image, ImageDraw

from benchmarks.models import obtain
from examples import classify_image
from gfxpack._tools.verify.reference import Reference
from gfxpack_runtime._cli import main as on_device
from support import manual_files, rocm
from support.command import succeed
from support.manual import PAGES, ROOT, blocks, table_commands

README, TUTORIAL = ROOT / "README.md", ROOT / "docs/tutorial.md"
# tests/test_manual.py checks what it can of these without running them.
NOT_RUN = (
    *("pip ", "make ", "micromamba ", "export LD_LIBRARY_PATH"),  # They made this environment.
    "dask ",  # The fixture `scheduler` starts a cluster on this machine instead.
    "python -m benchmarks.",  # They take hours, and most need a real GPU.
    "Schedule(",  # This is an excerpt of the compiler.
)
SEARCH_PATH = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])


def runnable(script):
    # A simulated GPU's times mean nothing, so the microbenchmarks use the emulator's timeline.
    script = script.replace("-o my-gpu.toml", "-o my-gpu.toml --device emu")
    lines = script.replace("\\\n", " ").splitlines()
    return "\n".join(line for line in lines if not line.startswith(NOT_RUN))


def shell(script, folder, **variables):
    environment = {**os.environ, "PATH": SEARCH_PATH, **variables}
    subprocess.run(["sh", "-ec", runnable(script)], cwd=folder, env=environment, check=True)


def statements(page):
    """A page as Python: its blocks in order, which share their names, and then its tables."""
    for language, text in [*blocks(page), *(("sh", line) for line in table_commands(page))]:
        if language == "python" and not text.startswith(NOT_RUN):
            yield text
        elif language == "diff":
            yield "\n".join(line[1:] for line in text.splitlines() if not line.startswith("-"))
        elif language == "sh" and (script := runnable(text)):
            yield f"subprocess.run(['sh', '-exc', {script!r}], input=b'Hello\\n', check=True)"
        elif language == "toml" and (named := re.match(r"# (\S+\.toml)\n", text)):
            yield f"pathlib.Path({named[1]!r}).write_text({text!r})"


def program(page, folder):
    """The command that follows a page in `folder`."""
    start = f"import os, pathlib, subprocess\nos.chdir({str(folder)!r})"
    (folder / "page.py").write_text("\n".join([start, *statements(page)]), "utf-8")
    return sys.executable, folder / "page.py"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


@pytest.fixture
def scheduler():
    with LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None) as cluster:
        yield cluster.scheduler_address


def test_the_readme_needs_no_gpu(tmp_path):
    subprocess.run(program(README, tmp_path), env=os.environ | {"PATH": SEARCH_PATH}, check=True)
    assert (tmp_path / "chat.gfxpack").exists()


def test_the_tutorial_needs_no_gpu(tmp_path):
    subprocess.run(program(TUTORIAL, tmp_path), env=os.environ | {"PATH": SEARCH_PATH}, check=True)
    summary = json.loads(succeed("inspect", tmp_path / "minilm.gfxpack", "--json"))
    assert (summary["signatures"], summary["samples"]) == (1, 3)


@rocm.needs_rocm
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page not in (README, TUTORIAL) and any(statements(page))],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_a_page_on_a_machine_with_a_gpu(page, tmp_path, store, request):
    text = " ".join(statements(page))
    manual_files.provide(text, tmp_path, store)
    variables = {"SCHEDULER": request.getfixturevalue("scheduler")} if "SCHEDULER" in text else {}
    if "gfxpack cache" in text:  # The page clears it, and must not clear the developer's.
        variables["XDG_CACHE_HOME"] = str(tmp_path / "cache")
    gpus = "gfx902,gfx1151" if "gfx902" in text else "gfx1151"
    rocm.succeed(gpus, *program(page, tmp_path), timeout=1800, PATH=SEARCH_PATH, **variables)


@pytest.mark.parametrize(
    ("language", "compiler", "header", "given"),
    [
        ("c", "cc", "gfxpack.h", "gfxpack_context *context; gfxpack_error error; int32_t *ids;"),
        ("cpp", "c++", "gfxpack.hpp", "std::vector<int64_t> ids;"),
    ],
)
def test_the_excerpts_of_c_compile(language, compiler, header, given, tmp_path):
    (excerpt,) = (text for kind, text in blocks(ROOT / "docs/c-api.md") if kind == language)
    source = tmp_path / f"excerpt.{language}"
    includes = f"#include <stdio.h>\n#include <{header}>\n"
    source.write_text(f"{includes}{given} void function(size_t count) {{\n{excerpt}}}")
    flags = "-fsyntax-only", "-Werror", f"-I{ROOT / 'csrc/include'}"
    subprocess.run([compiler, *flags, source], check=True)


def test_the_steps_of_the_workflow(tmp_path):
    succeed("keygen", tmp_path / "private.pem", tmp_path / "public.pem")
    shutil.copy(ROOT / "examples/ci/gfxpack.toml", tmp_path)
    variables = {"GITHUB_SHA": "1a2b", "RUNNER_TEMP": str(tmp_path)}
    workflow = yaml.safe_load((ROOT / "examples/ci/bundle.yml").read_text())
    for step in workflow["jobs"]["bundle"]["steps"]:
        key = (tmp_path / "private.pem").read_text()
        shell(step.get("run", ""), tmp_path, SIGNING_KEY=key, **variables)
    bundle, public = tmp_path / "dist/encoder-fp16.gfxpack", tmp_path / "public.pem"
    assert on_device(["check", str(bundle), "--device", "emu", "--trusted-key", str(public)]) == 0
    assert json.loads(bundle.with_suffix(".json").read_text())["provenance"]["meta"] == {
        "commit": "1a2b"
    }


def test_the_image_classifier_agrees_with_the_reference(runner, tmp_path, capsys):
    picture = Image.new("RGB", (400, 300), "white")
    ImageDraw.Draw(picture).ellipse((100, 50, 300, 250), "yellow", "black", 8)
    picture.save(tmp_path / "ball.png")
    model, config = obtain("resnet50").path, hf_hub_download("microsoft/resnet-50", "config.json")
    runner.build(model, precision="fp16")
    classify_image.classify(runner.bundle, Path(config), tmp_path / "ball.png", runner.device)
    inputs = {"pixel_values": classify_image.pixels(tmp_path / "ball.png")}
    best = np.argmax(Reference(onnx.load(model), model).run(inputs)["logits"])
    label = json.loads(Path(config).read_bytes())["id2label"][str(best)]
    assert capsys.readouterr().out.splitlines()[0].endswith(label)
