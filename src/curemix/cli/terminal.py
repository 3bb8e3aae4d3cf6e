"""Text, tables and progress for a terminal. Nothing that is shown is ever read as markup.

A message marks an option by writing it as Python takes it, in one word: ``text=``,
``penalty='ridge'`` or ``dayfirst=False``. `for_command` spells it as it is typed at the command.
"""

import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

    from curemix.display import Block

_WIDEST_LINE = 100
# Each option's flag and type, by its name in Python. They are added as a command is registered.
FLAGS: dict[str, tuple[str, type]] = {}
# What is in quotes belongs to one word, so that a user's own name or cell is never respelled.
_WORD = re.compile(r"(?:(?<!\w)'[^'\n]*'|\S)+")
_WHOLE_WORDS = {
    "background=cm.LifeTable(rates).match(...)": "--life-table",
    "values='hazard'": "--life-table-values hazard",
    "values='qx'": "--life-table-values qx",
    "cm.bootstrap": "--bootstrap 200",
    "cm.CompetingEvents": "--competing",
}


def for_command(text: str) -> str:
    """Spell each option that the text names. Every other word stays as it is."""
    return _WORD.sub(lambda word: _spelled(word[0]), text)


def _spelled(word: str) -> str:
    bare = word.rstrip(".,:;")
    return (_WHOLE_WORDS.get(bare) or _as_flag(bare) or bare) + word[len(bare) :]


def _as_flag(word: str) -> str | None:
    name, equals, value = word.partition("=")
    if not equals or name not in FLAGS:
        return None
    declared, kind = FLAGS[name]
    flag, _, opposite = declared.partition("/")
    if not value:
        return flag
    if kind is bool:
        return {"True": flag, "False": opposite}.get(value)
    if value[0] == value[-1] == "'":
        return f"{flag} {value[1:-1] if value[1:-1].isalnum() else value}"
    return None


def say(message: str) -> None:
    """One line on standard error, which is never part of a result."""
    from curemix.display import printable

    print(printable(for_command(message)), file=sys.stderr)


def warn(message: str) -> None:
    say(f"Warning: {message}")


def wrote(*paths: Path | None) -> None:
    for path in filter(None, paths):
        say(f"Wrote {path}")


def show(blocks: "Iterable[Block]") -> None:
    """Print paragraphs and tables, no wider than the terminal."""
    from curemix.display import paragraph

    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else _WIDEST_LINE
    width = min(room, _WIDEST_LINE)
    for one in blocks:
        text = paragraph(for_command(one), width) if isinstance(one, str) else _table(one, width)
        print(text, end="\n\n", flush=True)


def _table(frame: "pd.DataFrame", width: int) -> str:
    """Columns that do not fit continue in a table below, and long labels fold."""
    from curemix.display import as_text, printable

    def cells(title: object, values: Iterable[object]) -> list[str]:
        return [printable(str(cell)) for cell in (title, *values)]

    shown = as_text(frame)
    index = shown.index
    labels = [cells(name or "", index.get_level_values(k)) for k, name in enumerate(index.names)]
    columns = [cells(title, values) for title, values in shown.items()]
    room = width + 2 - min(sum(map(_span, labels)), width // 2)
    groups: list[list[list[str]]] = [[]]
    for column in columns:
        if groups[-1] and sum(map(_span, [*groups[-1], column])) > room:
            groups.append([])
        groups[-1].append(column)
    return "\n\n".join(_grid(labels, group, width) for group in groups)


def _span(column: list[str]) -> int:
    return max(map(len, column)) + 2


def _grid(labels: list[list[str]], columns: list[list[str]], width: int) -> str:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, show_header=False)
    for _ in labels:
        table.add_column(overflow="fold")
    for _ in columns:
        table.add_column(justify="right", no_wrap=True)
    for row in zip(*labels, *columns, strict=True):
        table.add_row(*map(Text, row))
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
