"""A message's options, spelled as they are typed at the command.

A message marks an option by writing it as Python takes it, in one word: ``text=``,
``penalty='ridge'`` or ``dayfirst=False``. The commands' declarations say which are options.
"""

import re
from functools import cache
from typing import Any

from typer.main import get_command

# What is in quotes belongs to one word, so that a user's own name or cell is never respelled.
_WORD = re.compile(r"(?:(?<!\w)'[^'\n]*'|\S)+")
_FUNCTIONS = {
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
    return (_as_flag(bare) or _FUNCTIONS.get(bare, bare)) + word[len(bare) :]


def _as_flag(word: str) -> str | None:
    name, equals, value = word.partition("=")
    if not equals or (option := _options().get(name)) is None:
        return None
    flag: str = option.opts[-1]
    if not value:
        return flag
    if option.is_flag:
        return {"True": flag, "False": next(iter(option.secondary_opts), None)}.get(value)
    if value[0] == value[-1] == "'":
        return f"{flag} {value[1:-1] if value[1:-1].isalnum() else value}"
    return None


@cache
def _options() -> dict[str, Any]:
    from curemix.cli.app import app

    group: Any = get_command(app)
    declared = (one for command in group.commands.values() for one in command.params)
    return {one.name: one for one in declared if one.param_type_name == "option"}
