"""The manual keeps up with the program. tests/conformance runs its examples."""

import argparse
import inspect
import re
import runpy
import tomllib

import pytest

import gfxpack
from gfxpack._cli.app import COMMANDS, make_app
from gfxpack._kernels.gemm import schedules
from gfxpack._tools.project import read_project
from gfxpack_runtime import _cli as runtime_cli
from support.manual import PAGES, ROOT, anchors, blocks, commands_of

BUILD_OPTIONS = (ROOT / "docs/build-options.md").read_text("utf-8")
REFERENCE = (ROOT / "docs/cli.md").read_text("utf-8") + BUILD_OPTIONS


def test_every_command_in_the_manual_parses():
    app = make_app()
    commands = [command for page in PAGES for command in commands_of("gfxpack", page)]
    assert len(commands) > 50
    for command in commands:
        app.parse_args(command, print_error=False, exit_on_error=False)


@pytest.mark.parametrize("name", [command.__name__ for command in COMMANDS])
def test_the_reference_names_every_flag(name):
    arguments = make_app()[name].assemble_argument_collection()
    flags = {each.name for each in arguments if each.name.startswith("--") and not each.children}
    assert f"gfxpack {name}" in REFERENCE
    assert flags - set(re.findall(r"--[a-z0-9-]+", REFERENCE)) == set()


@pytest.fixture
def runtime_parsers():
    parsers = argparse.ArgumentParser().add_subparsers()
    for add_command in runtime_cli.COMMANDS:
        add_command(parsers)
    return parsers.choices


def test_every_command_of_the_runtime_parses(runtime_parsers):
    commands = [command for page in PAGES for command in commands_of("gfxpack-runtime", page)]
    assert len(commands) > 15
    for name, *arguments in commands:
        runtime_parsers[name].parse_args(arguments)


def test_the_reference_names_every_flag_of_the_runtime(runtime_parsers):
    text = REFERENCE + (ROOT / "docs/generation.md").read_text("utf-8")
    named = set(re.findall(r"--[a-z0-9-]+", text))
    flags = [x.option_strings for parser in runtime_parsers.values() for x in parser._actions]
    assert [names for names in flags if names and named.isdisjoint(names)] == []


def test_no_block_escapes_the_tests_by_its_language():
    languages = {language for page in PAGES for language, _ in blocks(page)}
    assert languages <= {"sh", "python", "diff", "c", "cpp", "toml", "text"}


def test_the_commands_that_are_not_run_name_things_that_exist():
    text = "\n".join(page.read_text("utf-8") for page in PAGES)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = ",".join(re.findall(r'pip install [^\n`]*"\.\[(.*?)\]"', text)).split(",")
    assert set(extras) <= set(project["optional-dependencies"])

    targets = re.findall(r"^(\w+):", (ROOT / "Makefile").read_text("utf-8"), re.MULTILINE)
    assert set(re.findall(r"`make (\w+)`", text)) <= set(targets)

    benchmarks = {path.stem for path in ROOT.glob("benchmarks/*.py")}
    assert set(re.findall(r"python -m benchmarks\.(\w+)", text)) <= benchmarks


def test_the_schedule_that_is_shown_is_the_real_one():
    (text,) = (x for language, x in blocks(ROOT / "docs/architecture.md") if language == "python")
    shown = eval(text, dict(vars(schedules)))
    assert repr(shown) == repr(schedules.SCHEDULES["register_prefetch"])


def test_the_build_options_have_one_row_for_each_argument_of_build():
    tables = "".join(re.findall(r"\| Flag \| Keyword \|.*?\n\n", BUILD_OPTIONS, re.DOTALL))
    rows = re.findall(r"^\|[^|]*\| `(\w+)`", tables, re.MULTILINE)
    assert sorted(rows) == sorted(inspect.signature(gfxpack.build).parameters)


def test_the_index_lists_every_page():
    listed = set(re.findall(r"\]\(([\w-]+\.md)\)", (ROOT / "docs/README.md").read_text("utf-8")))
    assert listed == {page.name for page in ROOT.glob("docs/*.md")} - {"README.md"}


def test_the_picture_is_what_its_script_draws():
    script = runpy.run_path(ROOT / "docs/draw_overview.py")
    assert script["PICTURE"].read_text("utf-8") == script["draw"]()


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: str(page.relative_to(ROOT))
)
def test_every_link_leads_to_a_file_and_a_heading(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / name if name else page
        assert path.exists(), name
        assert not anchor or anchor in anchors(path), f"{name}#{anchor}"


def test_the_project_files_that_are_shown_are_valid(tmp_path):
    (text,) = (text for language, text in blocks(ROOT / "docs/ci.md") if language == "toml")
    (tmp_path / "gfxpack.toml").write_text(text)
    products = read_project(tmp_path / "gfxpack.toml", {}, {})
    assert [product.budget.get("error") for product in products] == [5e-3, 1e-4, None]
    assert len(read_project(ROOT / "examples/ci/gfxpack.toml", {}, {})) == 1
