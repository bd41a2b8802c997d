"""`show`, `passes`, `--trace`, `--dump`, `--disable-pass`, and `inspect`'s page and comparison."""

import re
from html.parser import HTMLParser
from pathlib import Path

import onnx
import pytest

from support.command import gfxpack, succeed
from support.models import normal, parse_model

MARKUP = '</script><img src=x onerror="alert(1)">\\N &lt; ../..'
BUILD = ("build", "m.onnx", "--target", "gfx1151", "-o")


@pytest.fixture(autouse=True)
def model(folder):
    text = """(float[32, 32] x) => (float[32, 32] y) {
        product = MatMul(x, w)
        [scale] scaled = Mul(product, s)
        active = Relu(scaled)
        [last] y = MatMul(active, x)
    }"""
    model = parse_model(text, w=normal(32, 32), s=normal(32))
    model.graph.node[0].name = MARKUP
    onnx.save(model, "m.onnx")
    return model


def test_show_prints_the_graph_after_any_stage():
    assert "mul(" in succeed("show", "m.onnx")
    assert "mul(" in succeed("show", "m.onnx", "--after", "simplify")
    assert "mul(" not in succeed("show", "m.onnx", "--after", "passes")
    assert "mul(" in succeed("show", "m.onnx", "--after", "passes", "--disable-pass", "fold_scales")
    assert "float16" not in succeed("show", "m.onnx", "--apply-pass", "simplify")
    assert "float16" in succeed("show", "m.onnx", "--apply-pass", "use_half_operands")
    launches = re.findall(
        r"^launch \d.*", succeed("show", "m.onnx", "--after", "fusion"), re.MULTILINE
    )
    assert ["'last'" in line for line in launches] == [False, True]


@pytest.mark.parametrize("stage", ["import", "fusion"])
def test_a_name_stays_inside_its_label_in_graphviz(stage):
    dot = succeed("show", "m.onnx", "--after", stage, "--dot")
    assert r"onerror=\"alert(1)\">\\N &amp;lt;" in dot
    statement = r'  (\w+ \[label="([^"\\]|\\.)*"\]|\w+ -> \w+);'
    assert all(re.fullmatch(statement, line) for line in dot.splitlines()[2:-1])


def test_passes_lists_names_that_the_flags_take():
    rows = [line.split() for line in succeed("passes").splitlines()[2:]]
    assert ["off", "relax_rounding"] in [row[:2] for row in rows]
    assert all(len(row) > 4 for row in rows)
    status, _, err = gfxpack(*BUILD, "m.gfxpack", "--disable-pass", "fold_scale")
    assert (status, "did you mean 'fold_scales'" in err) == (2, True)
    assert "does not run" in gfxpack("show", "m.onnx", "--after", "relax_rounding").err


def test_trace_and_dump_follow_the_build_and_leave_its_bytes_alone():
    succeed(*BUILD, "plain.gfxpack")
    out = succeed(*BUILD, "m.gfxpack", "--trace", "--dump", "dump")
    assert Path("m.gfxpack").read_bytes() == Path("plain.gfxpack").read_bytes()
    assert re.search(r"recognise_attention +\d+ +\d+ +none", out)
    assert not re.search(r"fold_scales +\d+ +\d+ +none", out)
    assert "mul(" in Path("dump/00-import.txt").read_text()
    (assembly,) = Path("dump/gfx1151").glob("*-last.s")
    assert "s_endpgm" in assembly.read_text()
    assert len(list(Path("dump/gfx1151").glob("*.cpp"))) == 2


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


def test_the_page_is_self_contained_and_names_stay_text():
    succeed(*BUILD, "m.gfxpack")
    succeed("inspect", "m.gfxpack", "--html", "page.html")
    page = Page("page.html")
    assert [tag for tag, _ in page.tags if tag in ("script", "img", "link")] == ["script"]
    assert not any({"src", "href", "onerror"} & set(attributes) for _, attributes in page.tags)
    assert any(text.startswith(MARKUP) for text in page.texts)
    assert sum(text.startswith("4.1 kB at 0, from launch 0") for text in page.texts) == 1
    assert sum(tag == "circle" for tag, _ in page.tags) == 2


def test_against_shows_what_changed(model):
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
