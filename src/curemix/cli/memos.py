"""Where an analysis goes: to the terminal, a page, or JSON."""

from collections.abc import Mapping
from dataclasses import replace
from json import dumps
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

import curemix as cm
from curemix.cli.options import option
from curemix.cli.spelling import for_command
from curemix.cli.terminal import heading, show, wrote

Page = Annotated[Path | None, option("PAGE", "Write an HTML report.", "-o", "--output")]
Json = Annotated[
    Path | None, option("[FILE]", "Write the findings as JSON; to standard output if no file.")
]
Full = Annotated[bool, Option("--full", help="Print every section, not just the answer.")]
_STANDARD_OUTPUT = Path("-")


def check_outputs(
    page: Path | None,
    json: Path | None,
    *inputs: Path,
    others: Mapping[str, Path | None] | None = None,
) -> None:
    from curemix.cli import files

    own = {".html": page, ".json": None if json == _STANDARD_OUTPUT else json}
    files.check_outputs({**own, **(others or {})}, *inputs)


def deliver(
    context: Context, found: Any, source: str, page: Path | None, json: Path | None, *, full: bool
) -> None:
    from curemix.writing import atomic_path

    found = replace(found, command=context.meta["line"], source=source, _spell=for_command)
    # The files come first, so that a reader who closes the pipe early still gets them.
    if page is not None:
        cm.write_report(found, page)
    plain = json and dumps(found.to_dict(), indent=2, allow_nan=False)
    if json == _STANDARD_OUTPUT:
        print(plain, flush=True)
    else:
        if json is not None:
            with atomic_path(json) as temporary:
                temporary.write_text(f"{plain}\n", encoding="utf-8")
        show([f"{source}." if context.info_name == "demo" else f"{found.title} of {source}"])
        for section in found.sections if full else found.brief:
            heading(section.title)
            show(section.blocks)
        if not full:
            where = "see the report" if page else "write a report with -o report.html"
            show([f"For the full analysis and its checks, {where}, or give --full."])
    wrote(page, None if json == _STANDARD_OUTPUT else json)
