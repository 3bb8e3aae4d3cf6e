"""The commands, and how each of them ends. Nothing heavy is imported until one runs."""

import atexit
import gc
import inspect
import io
import os
import shlex
import signal
import sys
import warnings
from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from dataclasses import Field, fields, is_dataclass
from functools import cache
from pathlib import Path
from pickle import PicklingError
from typing import Annotated, Any, NoReturn, cast, get_args

import typer
from typer.core import TyperCommand

import curemix
from curemix.cli.analysis import analyze, demo, extrapolate
from curemix.cli.forecasts import design, forecast
from curemix.cli.models import fit, predict
from curemix.cli.simulation import simulate, study
from curemix.cli.terminal import FLAGS, say, warn
from curemix.errors import CuremixWarning, InputError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"curemix {curemix.__version__}")
        raise typer.Exit


@app.callback()
def _start(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    """Cure models: who is cured, when the others have the event, and whether the data can tell.

    Start with: curemix demo
    """


class _Command(TyperCommand):
    """Keeps the line that was typed, and lets --json stand without a file."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta["line"] = shlex.join(["curemix", str(self.name), *args])
        following = [*args[1:], "--"]
        filled = [
            "--json=-" if word == "--json" and after.startswith("-") and after != "-" else word
            for word, after in zip(args, following, strict=False)
        ]
        return super().parse_args(ctx, filled)


def _register(command: Callable[..., None]) -> None:
    """Add a command. A parameter whose type is a dataclass stands for all of that one's flags."""
    parameters = []
    groups: dict[str, Any] = {}
    for name, one in inspect.signature(command).parameters.items():
        # A dataclass that is made as the program runs cannot be a type, so it is the default.
        group: Any = one.default if is_dataclass(one.default) else one.annotation
        if is_dataclass(group):
            groups[name] = group
            parameters += [_parameter(member.name, member.type, member) for member in fields(group)]
        else:
            parameters.append(_parameter(name, one.annotation, one.default))

    def run(**given: Any) -> None:
        warn_once = cache(warn)
        with warnings.catch_warnings(action="always", category=CuremixWarning):
            warnings.showwarning = lambda message, *_, **__: warn_once(str(message))
            try:
                for name, group in groups.items():
                    given[name] = group(**{one.name: given.pop(one.name) for one in fields(group)})
                command(**given)
                sys.stdout.flush()  # here, where a failure can still be reported
            except InputError as error:
                say(f"Error: {error}")
                raise typer.Exit(2) from None

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {one.name: one.annotation for one in parameters}
    # Without short_help, the list of commands cuts each summary off.
    summary = command.__doc__
    app.command(command.__name__, cls=_Command, help=summary, short_help=summary)(run)


def _parameter(name: str, annotation: Any, declared: Any) -> inspect.Parameter:
    """The parameter for Typer: a flag if `curemix.options.option` declared it, or else as it is."""
    parameter = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation)
    if not (isinstance(declared, Field) and declared.metadata):
        return parameter
    settings = dict(declared.metadata)
    flags = settings.pop("flags", [f"--{name.replace('_', '-')}"])
    # Whatever is not a truth, a number or a path is typed as text.
    allowed = (annotation, *get_args(annotation))
    kind: Any = next((one for one in (bool, int, float, Path) if one in allowed), str)
    if settings.pop("repeated", False):
        kind = list[kind]
    FLAGS[name] = flags[-1], kind
    flag = typer.Option(declared.default, *flags, **settings)
    return parameter.replace(annotation=kind, default=flag)


def main() -> None:
    # Python would otherwise search the libraries' objects for garbage, as they load and at exit.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # SIGTERM becomes an exception, so that a half-written file is removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # A code page such as Windows' cp1252 lacks signs that we print, and names in a user's data.
    encoding = None if sys.stdout.isatty() else "utf-8"
    cast(io.TextIOWrapper, sys.stdout).reconfigure(encoding=encoding, errors="replace")
    try:
        # On Windows, Typer would expand the ~, $ and * of a formula as if it were a file's name.
        app(prog_name="curemix", windows_expand_args=False)
    except BrokenExecutor:
        _stop("A worker was killed, perhaps for lack of memory. Try fewer workers, or --jobs 1.")
    except PicklingError:  # joblib passes large arrays to its workers in temporary files
        _stop("The data could not be passed to the workers, as when a disk is full. Try --jobs 1.")
    except OSError as error:
        _stop(f"The system reports: {error}.")


def _stop(message: str) -> NoReturn:
    """End with exit code 1, for a failure that is no mistake of the user's."""
    # Otherwise Python would try again at exit to write what a full disk has refused.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(f"Error: {message}")


for _command in (demo, analyze, extrapolate, forecast, design, fit, predict, simulate, study):
    _register(_command)
