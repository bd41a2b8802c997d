"""Results as Markdown tables."""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table


def markdown_table(headers: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    table = Table(*headers, box=box.MARKDOWN)
    for row in rows:
        table.add_row(*map(str, row))
    console = Console(width=400, markup=False, emoji=False, color_system=None)
    with console.capture() as captured:
        console.print(table)
    return f"{captured.get().strip()}\n"


def print_table(headers: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print a table as Markdown, ready for the docs."""
    print(f"\n{markdown_table(headers, rows)}", end="")
