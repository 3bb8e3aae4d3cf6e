"""Text, tables and progress for a terminal. Nothing that is shown is ever read as markup."""

import shutil
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

    from curemix.display import Block

_WIDEST = 100


def say(message: str) -> None:
    """One line on standard error, which is never part of a result."""
    from curemix.display import printable

    print(printable(message), file=sys.stderr)


def warn(message: str) -> None:
    say(f"Warning: {message}")


def heading(title: str) -> None:
    _write(f"{title}\n{'=' * len(title)}")


def show(blocks: "Iterable[Block]") -> None:
    """Print paragraphs and tables, no wider than the terminal."""
    from curemix.display import printable

    width = min(shutil.get_terminal_size().columns, _WIDEST) if sys.stdout.isatty() else _WIDEST
    for block in blocks:
        _write(
            _wrapped(printable(block), width) if isinstance(block, str) else _table(block, width)
        )


def _write(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "replace").decode(encoding), end="\n\n", flush=True)


def _wrapped(text: str, width: int) -> str:
    return "\n".join(
        textwrap.fill(
            line, width, subsequent_indent="  " * line.startswith("- "), break_on_hyphens=False
        )
        for line in text.split("\n")
    )


def _table(frame: "pd.DataFrame", width: int) -> str:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from curemix.display import as_text, printable

    def cell(value: object) -> Text:
        parts = value if isinstance(value, tuple) else (value,)
        return Text(printable("\n".join(map(str, parts))))

    table = Table(box=None, pad_edge=False, padding=(0, 1))
    for name in frame.index.names:
        table.add_column(cell(name or ""), overflow="fold")
    for title in frame.columns:
        table.add_column(cell(title), justify="right", overflow="fold")
    for label, *values in as_text(frame).itertuples(name=None):
        table.add_row(*map(cell, [*(label if frame.index.nlevels > 1 else [label]), *values]))
    lines = Console(width=width).render_lines(table, pad=False)
    return "\n".join("".join(piece.text for piece in line).rstrip() for line in lines)


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None] | None]:
    """A bar on standard error if that is a terminal. It leaves nothing behind."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    columns = (progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeElapsedColumn())
    console = Console(stderr=True)
    with progress.Progress(
        progress.SpinnerColumn(), title, *columns, console=console, transient=True
    ) as bar:
        task = bar.add_task(title, total=None)
        # Other steps follow the counted ones, so the bar is never shown as finished.
        yield lambda done, total: bar.update(task, completed=done, total=total * 1.02)
