"""A message's options, spelled as they are typed at the command.

A message marks an option by writing it as Python takes it, in one word: ``text=``,
``penalty='ridge'`` or ``dayfirst=False``. The commands' declarations say which are options.
"""

import re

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
    return (_as_flag(bare) or _WHOLE_WORDS.get(bare, bare)) + word[len(bare) :]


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
