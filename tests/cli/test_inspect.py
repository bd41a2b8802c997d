import hashlib
import json
from html.parser import HTMLParser
from pathlib import Path

import onnx

from support.command import succeed
from support.models import MARKUP, normal, parse_model

BUILD = ("build", "m.onnx", "--target", "gfx1151", "-o")


def test_inspect_prints_the_promised_json(built):
    summary = json.loads(succeed("inspect", "model.gfxpack", "--json"))
    assert summary["format_version"] == 1
    assert summary["inputs"] == [{"name": "x", "dtype": "float32", "shape": ["rows", 32]}]
    assert list(summary["targets"]) == ["gfx1151", "gfx942"]
    for target in summary["targets"].values():
        (kernel,) = target["kernels"]
        assert (target["launches"], kernel["nodes"]) == (1, ["project", "activate"])
        assert (kernel["matrix"], kernel["spills"], kernel["chosen_by"]) == (True, 0, "modelled")
        assert kernel["vgprs"] > 0
    provenance = summary["provenance"]
    assert provenance["model_sha256"] == hashlib.sha256(Path("model.onnx").read_bytes()).hexdigest()
    assert provenance["options"]["dims"] == {"rows": "1..40"}


def test_inspect_shows_names_as_plain_text():
    model = parse_model("(float[4] x) => (float[4] y) { y = Relu(x) }")
    model.graph.node[0].name = "[/bold] :smile: \x1b[2J"
    onnx.save(model, "m.onnx")
    succeed("build", "m.onnx", "--target", "Radeon 780M", "-o", "m.gfxpack")
    out = succeed("inspect", "m.gfxpack", "--kernels")
    assert "x: float32[4]" in out
    assert "gfx1103" in out
    assert r"[/bold] :smile: \x1b[2J" in out
    assert "\x1b" not in out


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


def test_the_page_is_self_contained_and_names_stay_text(two_products):
    succeed(*BUILD, "m.gfxpack")
    succeed("inspect", "m.gfxpack", "--html", "page.html")
    page = Page("page.html")
    assert [tag for tag, _ in page.tags if tag in ("script", "img", "link")] == ["script"]
    assert not any({"src", "href", "onerror"} & set(attributes) for _, attributes in page.tags)
    assert any(text.startswith(MARKUP) for text in page.texts)
    assert sum(text.startswith("4.1 kB at 0, from launch 0") for text in page.texts) == 1
    assert sum(tag == "circle" for tag, _ in page.tags) == 2


def test_against_shows_what_changed(two_products):
    model = two_products
    succeed(*BUILD, "old.gfxpack")
    against = ("inspect", "new.gfxpack", "--against", "old.gfxpack")
    succeed(*BUILD, "new.gfxpack")
    assert succeed(*against) == "The two bundles do not differ.\n"

    model.graph.initializer[1].CopyFrom(onnx.numpy_helper.from_array(normal(32, seed=3), "s"))
    onnx.save(model, "m.onnx")
    succeed(*BUILD, "new.gfxpack")
    out = succeed(*against)
    assert "new or changed: 1 of 1 weight, 4.1 kB" in out
    assert "gfx1151" not in out

    succeed(*BUILD, "new.gfxpack", "--target", "gfx942", "--precision", "fp16")
    out = succeed(*against)
    assert "+ target gfx942" in out
    assert "  on matrix cores: 0 -> 2" in out
