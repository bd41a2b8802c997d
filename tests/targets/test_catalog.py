import ast
import re
from pathlib import Path

import pytest

import gfxpack
from gfxpack._errors import UsageError
from gfxpack._targets import all_targets, resolve
from gfxpack._targets.catalog import data_folder


def test_each_file_describes_the_gpu_it_is_named_after():
    names = [target.name for target in all_targets()]
    assert sorted(names) == sorted(path.stem for path in data_folder().glob("*.toml"))
    assert names[:4] == ["gfx90a", "gfx942", "gfx950", "gfx1030"]


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("GFX90A", "gfx90a"),
        (" gfx1151 ", "gfx1151"),
        ("gfx942:sramecc+:xnack-", "gfx942"),
        ("SM_90", "sm_90"),
        ("MI300X", "gfx942"),
        ("AMD Instinct MI250X", "gfx90a"),
        ("Radeon 780M", "gfx1103"),
        ("AMD Radeon(TM) 8060S Graphics", "gfx1151"),
        ("rx7900xtx", "gfx1100"),
        ("Radeon RX 7900 XT", "gfx1100"),
        ("strix-halo", "gfx1151"),
    ],
)
def test_names_resolve_however_they_are_written(spelling, name):
    assert resolve(spelling).name == name


def test_no_product_name_leads_to_another_target():
    for target in all_targets():
        assert [resolve(product) for product in target.products] == [target] * len(target.products)


@pytest.mark.parametrize(
    ("typo", "hint"),
    [
        ("gfx1511", "'gfx1151'?"),
        ("gfx924", "'gfx942'?"),
        ("Radeon 7800M", "(gfx1103)?"),
        ("", "''."),
    ],
)
def test_an_unknown_name_gets_the_nearest(typo, hint):
    with pytest.raises(UsageError, match="unknown target .*" + re.escape(hint)):
        resolve(typo)


def test_a_copy_of_a_packaged_file_is_the_same_target(tmp_path):
    copy = tmp_path / "copy.toml"
    copy.write_bytes(b"\xef\xbb\xbf" + (data_folder() / "gfx942.toml").read_bytes())
    assert {resolve(copy), resolve(str(copy))} == {resolve("gfx942")}


def test_no_source_file_of_the_compiler_names_a_gpu():
    """Documentation strings may, as examples for users."""
    families = "|".join({re.escape(target.family) for target in all_targets()})
    names = re.compile(rf"gfx\d|\bsm_\d|\bMI\d{{3}}|radeon \w|\b({families})\b", re.IGNORECASE)
    package = Path(gfxpack.__file__).parent
    sources = [*package.rglob("*.py"), *package.rglob("*.hpp")]
    offenders = {
        str(path.relative_to(package)): found[0]
        for path in sources
        if (found := names.search(code_of(path)))
    }
    assert len(sources) > 20
    assert offenders == {}


def code_of(path):
    text = path.read_text()
    if path.suffix != ".py":
        return text
    tree = ast.parse(text)
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = ""
    return ast.unparse(tree)
