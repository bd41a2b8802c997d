"""What docs/python.md promises is neither taken away nor added to by accident.

After a change on purpose: python tests/support/surface.py > tests/public_surface.txt
"""

import re
from pathlib import Path

import pytest

from support.manual import PAGES, ROOT
from support.surface import MODULES, SECTIONS, section

TEXT = Path(__file__).with_name("public_surface.txt").read_text("utf-8")
PROMISED = {title: lines for title, *lines in (x.strip().split("\n  ") for x in TEXT.split("\n\n"))}


def test_no_other_module_is_public():
    assert list(PROMISED) == SECTIONS


@pytest.mark.parametrize("title", PROMISED)
def test_the_names_signatures_and_flags_are_those_promised(title):
    if title == "gfxpack.torch":
        pytest.importorskip("torch")
    assert section(title) == PROMISED[title]


@pytest.mark.parametrize("module", MODULES)
def test_the_python_reference_names_every_export(module):
    table = (ROOT / "docs/python.md").read_text("utf-8").partition("\n## ")[0]
    names = {re.match(r"(?:class )?(\w+)", line)[1] for line in PROMISED[module]}
    assert names - set(re.findall(r"(\w+)`", table)) == set()


def test_the_examples_and_the_manual_import_nothing_private():
    private = re.compile(r"from gfxpack\w*(\._|\S* import (\w+, )*_[a-z])|import gfxpack\w*\._")
    files = [*PAGES, *ROOT.glob("examples/**/*.py")]
    assert [path.name for path in files if private.search(path.read_text("utf-8"))] == []
