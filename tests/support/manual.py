"""The commands and programs that the manual shows."""

import re
import shlex
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = sorted({ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("*/README.md")})


def blocks(page):
    """The language and the text of each fenced block, which may be indented in a list."""
    flags = re.MULTILINE | re.DOTALL
    found = re.findall(r"^ *```(\w*)\n(.*?)^ *```$", page.read_text("utf-8"), flags)
    return [(language, textwrap.dedent(text)) for language, text in found]


def table_commands(page):
    """Each use of `gfxpack` that a table shows with arguments."""
    rows = (line for line in page.read_text("utf-8").splitlines() if line.startswith("|"))
    return [line for row in rows for line in re.findall(r"`(gfxpack \w+ \w[^`]*)`", row)]


def anchors(page):
    """Those that GitHub gives the headings."""
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def commands_of(program, page):
    """The arguments of each use of a program in a shell block, or in a table with arguments."""
    shell = "\n".join(text for language, text in blocks(page) if language == "sh")
    lines = shell.replace("\\\n", " ").splitlines() + table_commands(page)
    commands = (re.split(r" [|>&]", line)[0] for line in lines if line.startswith(f"{program} "))
    return [shlex.split(command, comments=True)[1:] for command in commands]
